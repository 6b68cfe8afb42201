"""The coarsest lattice's modes, against dense algebra and through the whole product."""

import shutil

import numpy as np
import pytest

import mgsetup
from mgsetup.actions.wilson.operator import SHAPE
from mgsetup.lattice.field import matrices_from_slabs
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.halo import Halo
from mgsetup.lattice.stencil import NEAREST
from mgsetup.multigrid import deflation
from mgsetup.operators.coarse import coarse_operator
from mgsetup.operators.even_odd import EvenOdd
from tests.reference.gauge import gaussian, random_links
from tests.reference.wilson import apply_m
from tests.support.case import BACKEND, Case, call, computed, finish, result_of, start
from tests.support.engine import deviation

ACTION = {"kappa": 0.131, "mu": 0.001, "time_boundary": "periodic"}
"""Nearly critical on `LINKS`."""
LINKS = random_links((4, 4, 4, 8), 1, 0.2)
LEVEL = {"block": [2, 2, 2, 2], "vectors": 6}


def coarsest(backend, cut):
    lattice = Lattice((2, 2, 2, 2), backend, forced_partition=(False, False, False, cut))
    links, site = (gaussian((2, 2, 2, 2, slots, 8, 8), slots) / 4 for slots in (8, 1))
    matrices = (
        matrices_from_slabs(lattice, [each.astype(np.complex64)], each.shape[4], 8)
        for each in (links, 0.1 * site + np.eye(8))
    )
    return coarse_operator(Halo(lattice, NEAREST), SHAPE.coarsened(4), 0.2, *matrices)


def dense(backend, space, function):
    unit = np.eye(len(space.sites) * space.components, dtype=np.complex64)
    return backend.to_host(space.mapped(function, backend.to_device(unit))).T.astype(complex)


def test_modes_and_guess_match_dense_algebra(backend):
    operator = coarsest(backend, cut=True)
    system, found = EvenOdd(operator.at("mixed")), deflation.lowest_modes(operator, 6, 1)
    space, modes = found.modes.space, backend.to_host(found.modes.rows).T
    matrix = dense(backend, space, system.apply_symmetric)
    assert found.converged == 6
    np.testing.assert_allclose(found.singular_values, np.linalg.svdvals(matrix)[:-7:-1], 1e-2)
    np.testing.assert_allclose(modes.conj().T @ modes, np.eye(6), atol=1e-5)

    sources = gaussian((3, len(matrix)), 2).astype(np.complex64)
    guess = deflation.Deflation(system, found.modes)(space.field(backend.to_device(sources)))
    best = modes @ np.linalg.lstsq(matrix @ modes, sources.T)[0]
    assert deviation(backend.to_host(space.rows(guess)).T, best) < 1e-4


def test_a_low_spectral_bound_is_raised(real_backend, monkeypatch):
    operator = coarsest(real_backend, cut=False)
    right, bound = deflation.lowest_modes(operator, 4, 1), deflation.normal_bound(operator, 1)
    monkeypatch.setattr(deflation, "normal_bound", lambda *_: 0.7 * bound)
    found = deflation.lowest_modes(operator, 4, 1)
    np.testing.assert_allclose(found.singular_values, right.singular_values, 1e-2)


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    """A folder that was given its modes afterwards, and its solve without them."""
    case = Case(tmp_path_factory.mktemp("deflated"), action=ACTION, level=[LEVEL])
    case.write_gauge(LINKS)
    case.run()
    plain = result_of("solve", case.folder)
    plain["yardstick"] = result_of("solve", case.folder, "--cycle", "yardstick")
    assert computed(case.run(level=[LEVEL | {"deflate": 96}])) == ["deflate"]
    return case, plain


@pytest.fixture
def case(solved, tmp_path):
    case = Case(tmp_path, **solved[0].settings)
    shutil.copytree(solved[0].file.parent, tmp_path, dirs_exist_ok=True)
    return case


def counts(result):
    return result["iterations"], result["coarsest_iterations"]


def test_deflation_halves_the_coarsest_iterations_and_leaves_the_yardstick(solved):
    case, plain = solved
    found = result_of("solve", case.folder)
    assert found["residual"] < 1e-10 and found["iterations"] <= plain["iterations"]
    assert 2 * found["coarsest_iterations"] <= plain["coarsest_iterations"]
    judged = result_of("solve", case.folder, "--cycle", "yardstick")
    assert counts(judged) == counts(plain["yardstick"])
    stage = next(s for s in result_of("plan", case.file)["stages"] if s["name"] == "deflate")
    assert stage["bytes"] == pytest.approx(case.array("deflate", "modes").nbytes, 0.05)


def test_ranks_find_the_same_modes_and_one_rank_uses_them(solved, case):
    values = case.manifest("deflate")["diagnostics"]["singular_values"]
    shutil.rmtree(case.directory("deflate"))
    finish(start(*case.set(measure=[{"name": "m"}]).command, "--grid", "1x1x1x2"))
    np.testing.assert_allclose(
        case.manifest("deflate")["diagnostics"]["singular_values"], values, 1e-2
    )
    assert case.array("measure-m", "residual").max() < 1e-10
    assert 2 * result_of("solve", case.folder)["coarsest_iterations"] <= counts(solved[1])[1]


def test_dropped_modes_are_found_again_and_the_report_plots_them(case):
    before = result_of("solve", case.folder)
    result_of("clean", case.folder, "--drop", "deflate")
    assert not case.data_file("deflate").exists()
    assert counts(result_of("solve", case.folder)) == counts(before)
    assert call("report", case.folder, "-o", page := case.file.with_name("page.html"))[0] == 0
    assert 'alt="Plot: The deflated modes"' in page.read_text()


def test_updates_keep_the_modes_until_the_vectors_change(solved, monkeypatch):
    searches, search = [], deflation.lowest_modes
    monkeypatch.setattr(
        "mgsetup.workspace.fields.lowest_modes", lambda *a: searches.append(1) or search(*a)
    )
    multigrid = mgsetup.load(solved[0].folder, backend=BACKEND)
    source = gaussian(multigrid.shape(), 3)
    for steps in (0, 0, 4):
        multigrid.update(action={"mu": 0.002 + steps / 1000}, refresh_steps=steps)
        x = multigrid.invert(source).field[..., None, :, :]
        image = apply_m(LINKS, x, kappa=0.131, mu=0.002 + steps / 1000, angles=(0, 0, 0, 0))
        assert deviation(image[..., 0, :, :] / 0.262, source) < 1e-10
        assert multigrid.invert(source, dagger=True).residual < 1e-10
        assert len(searches) == bool(steps)


def test_each_mass_has_its_own_modes(case):
    made = computed(case.run(action=ACTION | {"kappa": [0.131, 0.12]}))
    assert made == ["coarse-0@2", "deflate@2", "verify@2"]
    light, heavy = (case.manifest(name)["diagnostics"] for name in ("deflate", "deflate@2"))
    assert 2 * light["singular_values"][0] < heavy["singular_values"][0]


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        ([LEVEL | {"deflate": 8}, {"block": [1, 1, 1, 2]}], "give it in the last [[level]]"),
        ([LEVEL | {"deflate": 97}], "it takes at most 96"),
    ],
)
def test_modes_that_cannot_be_had_are_refused(tmp_path, levels, message):
    assert message in Case(tmp_path, level=levels).fails()
