"""Measured correlators against MILC's and against the slow twin."""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from mgsetup.config.file import load_setup
from mgsetup.kernels.cuda.backend import CudaBackend
from mgsetup.kernels.cuda.stand_in import StandInBackend
from mgsetup.pipeline.opening import run_setup
from mgsetup.pipeline.rehearsal import rehearse
from tests.conftest import backend_named
from tests.reference import hadrons as twin
from tests.reference import smearing
from tests.reference.gauge import gaussian, random_links
from tests.reference.wilson import hopping_links
from tests.support.case import Case, finish, result_of, start

DATA = Path(os.environ.get("MGSETUP_TEST_DATA", ""))
ROWS = json.loads((DATA / "hadrons.json").read_text()) if (DATA / "hadrons.json").exists() else []
DIMS, SHAPE = (4, 2, 2, 4), (4, 2, 2, 4)
LINKS = random_links(DIMS, 1, 0.3)
LEVELS = [{"block": [2, 1, 1, 2], "vectors": 4}]
POSITION, MOMENTA = [3, 1, 0, 2], [[1, 0, 0], [0, 0, 0], [-1, 1, 0]]
AXES = ["X", "Y", "Z", "T"]
MESONS = ["identity", "gamma5", *(f"gamma{a}{five}" for a in AXES for five in ("", "gamma5"))]
MESONS += [f"gamma{a}gamma{b}" for n, a in enumerate(AXES) for b in AXES[n + 1 :]]
NUCLEONS = ["nucleon", "nucleon_negative"]
POINT = twin.unit_sources(twin.point_profile(SHAPE, POSITION))
CROSSED = np.array([1, 1, -1, -1])


@cache
def inverse(kappa=0.12, mu=0.0, angles=(0, 0, 0, 1)):
    return twin.Inverse(LINKS, kappa=kappa, mu=mu, csw_space=1.1, csw_time=1.1, angles=angles)


def measured(path, action=(), **table):
    table = {"name": "m", "positions": [POSITION], "momenta": MOMENTA, "tolerance": 1e-13, **table}
    action = {"kappa": 0.12, "csw": 1.1, **dict(action)}
    return Case(path, DIMS, level=LEVELS, action=action, measure=[table])


def assert_projects_to(found, values, factors=1):
    expected = [twin.projected(values, POSITION, momentum) * factors for momentum in MOMENTA]
    np.testing.assert_allclose(found[0], expected, rtol=0, atol=1e-11 * np.abs(expected).max())


def assert_equals_row(row, found):
    for label, pairs in row["correlators"].items():
        np.testing.assert_allclose(
            found(label), np.array(pairs) @ [1, 1j], rtol=1e-9, err_msg=label
        )


@pytest.mark.parametrize("number", range(4))
def test_milc_agrees(case, number):
    if not ROWS:
        pytest.skip("MGSETUP_TEST_DATA is not set")
    row, momenta = ROWS[number], [[0, 0, 0], [1, 0, 0], [0, 1, -1]]
    position = row["source"]["position"]
    table = {"name": "m", "positions": [position], "momenta": momenta, "tolerance": 1e-14}
    table["correlators"] = ["mesons", "baryons"]
    case.set(gauge=str(DATA / row["file"]), action=row["action"], level=None, measure=[table])

    def stored(label):
        name, _, momentum = label.partition("@")
        return case.array("measure-m", name)[
            0, momenta.index(json.loads(f"[{momentum or '0,0,0'}]"))
        ]

    case.run()
    assert_equals_row(row, stored)
    assert case.array("measure-m", "residual") <= 1e-14
    if any(position):
        flags = "--source", "point", "--position", ",".join(map(str, position)), "--tol", 1e-14
        result = result_of("solve", case.folder, *flags)
        assert_equals_row(row, lambda label: np.array(result["correlators"][label]) @ [1, 1j])
        np.testing.assert_allclose(result["pion"], stored("gamma5").real, rtol=1e-12)
        case.set(output="ranks", level=[{"block": [2, 2, 2, 2], "vectors": 8}])
        finish(start(*case.command, "--grid", "2x1x1x2"))
        assert_equals_row(row, stored)


@pytest.mark.parametrize(("mu", "twist"), [(0.0, 0.0), (0.3, 0.0), (-0.3, 0.4)])
def test_every_channel_of_a_point_source(tmp_path, mu, twist):
    case = measured(tmp_path, {"mu": mu}, correlators=["mesons", "baryons"], twist_angle=twist)
    case.run()
    angle = np.copysign(np.pi * twist, mu)
    up = twin.rotated(twin.as_matrix(inverse(mu=mu)(POINT)), angle)
    down = twin.rotated(twin.as_matrix(inverse(mu=-mu)(POINT)), -angle)
    back = twin.rotated(twin.way_back(inverse(mu=-mu), POINT), -angle)
    assert set(MESONS) < set(case.manifest("measure-m")["arrays"]) and len(set(MESONS)) == 16
    for name in MESONS:
        assert_projects_to(case.array("measure-m", name), twin.meson(name, up, back))
    for name in NUCLEONS:
        assert_projects_to(case.array("measure-m", name), twin.nucleon(name, up, down), CROSSED)


def test_mesons_of_two_masses(tmp_path):
    action = {"kappa": [0.12, 0.1], "mu": 0.3}
    case = measured(tmp_path, action, correlators=["gammaTgamma5", "nucleon"], antiquark=2)
    case.run()
    back = twin.way_back(inverse(0.1, -0.3), POINT)
    for stage, kappa in (("measure-m", 0.12), ("measure-m@2", 0.1)):
        up, down = (twin.as_matrix(inverse(kappa, mu)(POINT)) for mu in (0.3, -0.3))
        assert_projects_to(case.array(stage, "gammaTgamma5"), twin.meson("gammaTgamma5", up, back))
        assert_projects_to(case.array(stage, "nucleon"), twin.nucleon("nucleon", up, down), CROSSED)


def test_each_quark_is_twisted_by_the_sign_of_its_own_mu(tmp_path):
    table = {"correlators": "mesons", "antiquark": 2, "twist_angle": 0.4}
    case = measured(tmp_path, {"mu": [0.3, -0.3]}, **table)
    case.run()
    up = twin.rotated(twin.as_matrix(inverse(mu=0.3)(POINT)), 0.4 * np.pi)
    back = twin.rotated(twin.way_back(inverse(mu=0.3), POINT), 0.4 * np.pi)
    for name in MESONS:
        assert_projects_to(case.array("measure-m", name), twin.meson(name, up, back))
    noise = table | {"name": "m", "correlators": "gamma5", "source": "noise", "dilution": "time"}
    assert "needs spin dilution" in case.set(measure=[noise]).fails()


def test_the_place_of_the_boundary_does_not_matter(tmp_path):
    """Spread phases are a gauge transformation of those on the last slice."""
    table = {"correlators": ["gammaX", "nucleon"], "smear_steps": 2, "smear_weight": 0.3}
    angles, cases = [0.3, -0.6, 0.0, 0.7], []
    for spread in (False, True):
        action = {"boundary_angles": angles, "boundary_spread": spread}
        cases.append(measured(tmp_path / str(spread), action, **table))
    moved = measured(
        tmp_path / "moved", {"boundary_angles": angles}, positions=[0, 0, 0, 0], **table
    )
    moved.write_gauge(np.roll(LINKS, np.negative(POSITION[::-1]), (0, 1, 2, 3)))
    for case in (*cases, moved):
        case.run()
    for case in cases:
        for name in table["correlators"]:
            expected = moved.array("measure-m", name)
            np.testing.assert_allclose(case.array("measure-m", name), expected, rtol=1e-9)


@pytest.mark.parametrize("end", ["source", "sink", "both"])
def test_smearing(tmp_path, end):
    table = {"smear": end, "smear_steps": 3, "smear_weight": 0.4, "save": end == "both"}
    table |= {"stout_steps": 2, "stout_weight": 0.1, "correlators": ["gammaY", "nucleon"]}
    case = measured(tmp_path, **table)
    case.run()
    links = hopping_links(smearing.spatial_stout(LINKS, 2, 0.1))

    def smeared(field, at):
        return smearing.smear(links, field, 3, 0.4) if end in (at, "both") else field

    source = smeared(POINT, "source")
    quark = twin.as_matrix(smeared(inverse()(source), "sink"))
    back = twin.as_matrix(smeared(inverse()(source, dagger=True), "sink")).conj()
    assert_projects_to(case.array("measure-m", "gammaY"), twin.meson("gammaY", quark, back))
    nucleon = twin.nucleon("nucleon", quark, quark)
    assert_projects_to(case.array("measure-m", "nucleon"), nucleon, CROSSED)
    if end == "both":
        [saved] = case.saved("m")
        np.testing.assert_allclose(
            saved["propagator"], inverse()(source).reshape(*SHAPE, 12, 12), atol=1e-12
        )
        np.testing.assert_allclose(
            saved["source"], source[2:3].reshape(1, *SHAPE[1:], 12, 12), atol=1e-14
        )


def test_a_wall_gives_its_momentum_to_one_quark(tmp_path):
    case = measured(tmp_path, source="wall", correlators=["gammaZ", "nucleon"])
    case.run()
    wall = np.zeros(SHAPE)
    wall[POSITION[3]] = 1
    resting = twin.as_matrix(inverse()(twin.unit_sources(wall)))
    back = twin.way_back(inverse(), twin.unit_sources(wall))
    for column, momentum in enumerate(MOMENTA):
        moving = twin.as_matrix(
            inverse()(twin.unit_sources(wall * twin.wave(SHAPE, POSITION, momentum)))
        )
        for name, values, factors in [
            ("gammaZ", twin.meson("gammaZ", moving, back), 1),
            ("nucleon", twin.nucleon("nucleon", resting, moving), CROSSED),
        ]:
            expected = twin.projected(values, POSITION, momentum) * factors
            np.testing.assert_allclose(
                case.array("measure-m", name)[0, column], expected, rtol=1e-9
            )


@pytest.mark.parametrize(
    ("noise", "dilution", "vectors"),
    [
        ("z2", [], 1),
        ("z4", ["time", "spin"], 4),
        ("z2", ["colour", "time"], 3),
        ("z4", ["spin", "colour"], 12),
    ],
)
def test_noise(tmp_path, noise, dilution, vectors):
    spins = 4 if "spin" in dilution else 1
    name = "gammaXgammaT" if spins > 1 else "gamma5"
    table = {"noise": noise, "dilution": dilution, "correlators": [name], "save": True}
    case = measured(tmp_path, source="noise", **table)
    case.run()
    [saved] = case.saved("m")
    stored = saved["source"].reshape(-1, *SHAPE[1:], vectors, 4, 3)
    assert len(stored) == (1 if "time" in dilution else 4)
    whole = stored.sum(axis=4)
    roots = [1, -1] if noise == "z2" else np.exp(1j * np.pi * np.array([1, 3, 5, 7]) / 4)
    counts = [np.isclose(whole, root).sum() for root in roots]
    assert sum(counts) == whole.size and min(counts) > 0.5 * whole.size / len(roots)
    assert (np.count_nonzero(stored, axis=4) == 1).all()
    assert (whole == whole[..., :1, :]).all() == (spins > 1)

    source = np.zeros((*SHAPE, vectors, 4, 3), complex)
    source[POSITION[3] if "time" in dilution else slice(None)] = stored
    for column, momentum in enumerate(MOMENTA):
        moving = inverse()(source * twin.wave(SHAPE, POSITION, momentum)[..., None, None, None])
        if spins > 1:
            values = twin.meson(name, twin.as_matrix(moving), twin.way_back(inverse(), source))
        else:
            values = (moving * inverse()(source).conj()).sum(axis=(4, 5, 6))
        expected = twin.projected(values, POSITION, momentum)
        np.testing.assert_allclose(case.array("measure-m", name)[0, column], expected, rtol=1e-9)


def test_noise_averages_to_the_sum_over_points(tmp_path):
    table = {"source": "noise", "positions": [POSITION] * 48, "correlators": ["gammaX"]}
    case = measured(tmp_path, **table, momenta=[1, 0, 0], tolerance=1e-5)
    case.run()
    hits, exact = case.array("measure-m", "gammaX")[:, 0].real, 0
    for z, y, x in np.ndindex(SHAPE[1:]):
        source = twin.unit_sources(twin.point_profile(SHAPE, place := [x, y, z, POSITION[3]]))
        values = twin.meson(
            "gammaX", twin.as_matrix(inverse()(source)), twin.way_back(inverse(), source)
        )
        exact += twin.projected(values, place, [1, 0, 0]).real
    errors = hits.std(axis=0) / np.sqrt(len(hits))
    assert (abs(hits.mean(axis=0) - exact) < 4 * errors).all() and (errors < 0.1 * abs(exact))[
        :2
    ].all()


@pytest.mark.parametrize("vectors", [None, 12])
def test_a_source_from_a_file(tmp_path, vectors):
    source = gaussian((*SHAPE, vectors or 1, 4, 3), 5)
    name = "gammaT" if vectors else "gamma5"
    case = measured(tmp_path, source="file", file="source.h5", correlators=[name])
    case.write_source(np.moveaxis(source, 4, 0) if vectors else source[..., 0, :, :])
    case.run()
    solutions = inverse()(source)
    values = (abs(solutions) ** 2).sum(axis=(4, 5, 6))
    if vectors:
        quark = twin.as_matrix(solutions)
        back = np.einsum("ij,...jakb,kl->...ialb", twin.GAMMA5, quark.conj(), twin.GAMMA5)
        values = twin.meson(name, quark, back)
    assert_projects_to(case.array("measure-m", name), values)


def test_the_cuda_sources_measure_the_same(tmp_path):
    """On the emulated back end, which is too slow for the tolerance that the twin needs."""
    table = {"source": "noise", "correlators": ["gamma5"], "dilution": ["time"], "save": True}
    table |= {"smear_steps": 1, "smear_weight": 0.3, "momenta": MOMENTA[:1], "tolerance": 1e-6}
    case = measured(tmp_path, {"kappa": 0.05}, **table).set(max_iterations=3, checkpoints="results")
    case.run()
    expected = case.array("measure-m", "gamma5")
    emulated, foreseen = CudaBackend(backend_named("emulated").device), set()
    session = run_setup(load_setup(case.set(output="emulated").file), emulated)
    np.testing.assert_allclose(
        case.array("measure-m", "gamma5"), expected, atol=1e-5 * abs(expected).max()
    )
    # This is the only whole run of the CUDA back end without a GPU, so it also judges a rehearsal.
    stand_in = StandInBackend(foreseen.add, 1 << 32, 0.0)
    rehearse(session.work.record, (1, 1, 1, 1), session.memory, stand_in)
    used = {source for source, _ in emulated.launch._functions}
    assert len(used & foreseen) > 0.9 * len(used)
