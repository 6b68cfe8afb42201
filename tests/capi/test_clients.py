"""C programs on real ranks. They check their own state, and the slow twin their solutions."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from mgsetup.storage.formats.write import write_gauge
from tests.library.hierarchies import DIMS, LINKS, OTHER_LINKS, SOURCES, residuals
from tests.reference.gauge import plaquette
from tests.reference.wilson import (
    GAMMA,
    GAMMA5,
    apply_term,
    hop,
    hopping_links,
    parity_mask,
    site_term,
)
from tests.support.engine import deviation

ANGLES = (0.3, 0, -0.2, 1)
ODD = parity_mask(DIMS[::-1], 1)[..., None, None]
SETUP = f"""
action = {{kappa = 0.12, csw = 1.3, mu = 0.05, boundary_angles = {list(ANGLES)}}}
level = [{{block = [2, 2, 2, 2], vectors = 8}}]
"""
TERMS = {
    id(links): site_term(links, kappa=1, csw_space=1.3, csw_time=1.3) - np.eye(12)
    for links in (LINKS, OTHER_LINKS)
}
"""The clover term over κ, which takes the twin far longer than a hop."""


def printed(done, name):
    return float(re.search(rf"{name} (\S+)", done.stdout)[1])


def solved(apply, sources):
    """By Richardson's iteration, for operators near 1."""
    x = sources
    while residuals(image := apply(x), sources).max() > 1e-13:
        x = x + sources - image
    return x


def untwisted_m(fields, links, kappa, angles=ANGLES, spread=False):
    psi = np.moveaxis(fields, 0, 4)
    hopped = hop(hopping_links(links, angles=angles, spread=spread), psi)
    return np.moveaxis(psi + kappa * (apply_term(TERMS[id(links)], psi) - hopped), 4, 0)


def milc_m(fields, links=LINKS, kappa=0.12, mu=0.05):
    return GAMMA5 @ untwisted_m(GAMMA5 @ fields, links, kappa) + 2j * kappa * mu * GAMMA5 @ fields


def schur(apply, fields):
    """On odd sites, of an operator whose even-even part is near 1."""
    image = apply(fields * ODD)
    even = solved(lambda each: apply(each) * ~ODD, image * ~ODD)
    return (image - apply(even)) * ODD


@pytest.fixture
def on_gpu(real_backend, monkeypatch):
    """libDDalphaAMG takes any GPU that it sees."""
    if real_backend.name == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return real_backend.name == "cuda"


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_native_client_that_is_a_plug_in(program, on_gpu, ranks):
    phased = (hopping_links(links, angles=ANGLES) for links in (LINKS, OTHER_LINKS))
    program.write(phased_links=next(phased), other_phased_links=next(phased))
    (program.folder / "setup.toml").write_text(SETUP)
    program.compile(
        "native_client.c", "-lmgsetup", "-shared", "-fPIC", *["-DON_GPU", "-ldl"] * on_gpu
    )
    loader = [Path(__file__).with_name("loader.c"), "-ldl", "-o", program.folder / "loader"]
    subprocess.run(["cc", *loader], check=True)
    done = program.run(ranks, "./loader", "./client")
    assert (done.stdout.count("all is well"), done.stderr) == (ranks, "")

    found = residuals(milc_m(program.read("first", "second")), SOURCES[:2])
    assert found.max() <= 1e-10
    assert printed(done, "residual") == pytest.approx(found[1], rel=1e-3)
    changed = {"links": OTHER_LINKS, "kappa": 1 / 8.5}
    adjoint = GAMMA5 @ milc_m(GAMMA5 @ program.read("dagger"), mu=0.1, **changed)
    assert residuals(adjoint, SOURCES[:1]) <= 1e-10
    odd = program.read("odd")
    assert np.all(odd[0][~ODD[..., 0, 0]] == 7 + 7j)
    image = schur(lambda each: milc_m(each, mu=-0.1, **changed), odd)
    assert residuals(image, SOURCES[:1] * ODD) <= 1e-9


def tmlqcd_d(fields, links, mu, odd_shift=0.0, angles=ANGLES, spread=True):
    """In tmLQCD's basis, whose γ5 is ours and whose other γμ are γy γμ γy."""
    untwisted = GAMMA[1] @ untwisted_m(GAMMA[1] @ fields, links, 0.12, angles, spread) / 0.24
    return untwisted + 1j * (mu + odd_shift * ODD) * (GAMMA5 @ fields)


def doublet_d(fields, shift):
    plain = [tmlqcd_d(fields[[n]], OTHER_LINKS, mu) for n, mu in enumerate((0.15, -0.15))]
    return np.concatenate(plain) - 0.1 * fields[::-1] + 1j * shift * (GAMMA5 @ fields[::-1])


def squared_schur(apply, mirror, fields):
    """G S(+) G S(−), where S is the Schur complement of `apply(fields, sign)`."""
    for sign in (-1, 1):
        fields = mirror(schur(lambda each, sign=sign: 0.24 * apply(each, sign), fields) / 0.24)
    return fields


@pytest.mark.parametrize("ranks", [1, 2])
def test_tmlqcds_order_of_calls(program, real_backend, on_gpu, ranks):
    program.write(links=LINKS, other_links=OTHER_LINKS)
    write_gauge(program.folder / "links.ildg", "ildg", DIMS, [LINKS], plaquette(LINKS))
    program.compile("tmlqcd_client.c", "-lDDalphaAMG")
    done = program.run(ranks)
    assert done.stdout.count("all is well") == ranks
    device = real_backend.description if on_gpu else "CPU, 1 thread"
    causes = [f"set up 2 levels on {device}", "kappa"] * 2
    causes += ["not unitary", "set_configuration has not"]
    lines = sorted(done.stderr.splitlines())
    assert len(lines) == len(causes), lines
    assert all(cause in done.stderr for cause in causes)
    assert printed(done, "plaquette") == pytest.approx(3 * plaquette(LINKS), abs=1e-13)

    source = SOURCES[:1]
    found = residuals(tmlqcd_d(program.read("heat_bath"), LINKS, 0.05, 0.4), source)
    assert printed(done, "residual") == pytest.approx(found[0], rel=1e-3)
    assert found <= 1e-9
    force = squared_schur(
        lambda each, sign: tmlqcd_d(each, OTHER_LINKS, 0.05 * sign, 0.4 * sign),
        lambda each: GAMMA5 @ each,
        program.read("force"),
    )
    assert residuals(force, source * ODD) <= 2e-9
    half = GAMMA5 @ tmlqcd_d(program.read("squared"), OTHER_LINKS, -0.05)
    assert residuals(GAMMA5 @ tmlqcd_d(half, OTHER_LINKS, 0.05), source) <= 1e-9
    assert residuals(tmlqcd_d(program.read("next_trajectory"), LINKS, -0.05), source) <= 1e-9
    image = tmlqcd_d(source, LINKS, -0.05, 0.1, angles=(0, 0, 0, 1), spread=False)
    assert deviation(program.read("applied"), image) < 1e-13

    for name, shift in (("doublet", 0.07 * ODD), ("shifted", np.where(ODD, -0.3, 0.2))):
        image = doublet_d(program.read(f"{name}0", f"{name}1"), shift)
        assert residuals(image[None], SOURCES[None, :2]) <= 1e-9
        force = squared_schur(
            lambda each, sign, shift=shift: doublet_d(each, sign * shift),
            lambda each: GAMMA5 @ each[::-1],
            program.read(f"{name}_force0", f"{name}_force1"),
        )
        assert residuals(force[None], SOURCES[None, :2] * ODD) <= 2e-9


def test_the_example_in_the_docs_runs(program):
    page = (Path(__file__).parents[2] / "docs/c-library.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```c\n(.*?)```", page, re.DOTALL)
    (source := program.folder / "example.c").write_text(example)
    environment = os.environ | {"PKG_CONFIG_PATH": str(program.prefix / "lib/pkgconfig")}
    asking = ["pkg-config", "--cflags", "--libs", "mgsetup"]
    flags = subprocess.check_output(asking, env=environment, text=True, errors="surrogateescape")
    program.compile(source, *shlex.split(flags))
    # On unit links, a constant field is an eigenvector of D, with the mass as its eigenvalue.
    assert float(program.run(1).stdout) == pytest.approx(1 / 0.5, rel=1e-6)
