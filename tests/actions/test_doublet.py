"""The doublet and lists of mu, through the pipeline and the library."""

import numpy as np
import pytest

import mgsetup
from tests.library.hierarchies import LEVELS, LINKS, SOURCES, residuals, twin_d
from tests.reference.gauge import gaussian
from tests.reference.wilson import apply_doublet
from tests.support.case import ACTION, STAGES, call, computed, result_of
from tests.support.engine import deviation

MASSES = {"mubar": 0.25, "epsbar": 0.125}
DOUBLET = {"kind": "doublet", **ACTION, **MASSES}
PAIRS = gaussian((2, *LINKS.shape[:4], 2, 4, 3), 5)


def doublet_d(fields, links=LINKS, **changes):
    settings = {"kappa": 0.13, "csw_space": 1.0, "csw_time": 1.0, **MASSES, **changes}
    image = apply_doublet(links, np.moveaxis(fields, 0, 4), **settings)
    return np.moveaxis(image, 4, 0) / (2 * settings["kappa"])


def test_it_takes_over_one_flavours_vectors_and_works_in_every_command(case):
    levels = [LEVELS[0], {**LEVELS[1], "mu_factor": 2.0}]
    case.run(action={**ACTION, "mu": 0.125}, level=levels)
    levels[1]["deflate"] = 4
    assert computed(case.run(action=DOUBLET)) == ["coarse-0", "coarse-1", "deflate", "verify"]
    for stage in result_of("plan", case.file)["stages"]:
        if stage["name"] in (*STAGES[2:-1], "deflate"):
            assert abs(case.data_file(stage["name"]).stat().st_size - stage["bytes"]) < 5000
    assert call("verify", case.folder)[0] == 0
    for solver in ("multigrid", "krylov"):
        assert result_of("solve", case.folder, "--solver", solver)["residual"] < 1e-10
    assert "kind doublet" in call("inspect", case.folder)[1]
    assert call("report", case.folder)[0] == call("diff", case.folder, case.folder)[0] == 0
    exported = result_of("export", case.folder, case.folder / "v", "--format", "quda")
    assert any("cannot express the doublet" in line for line in exported["warnings"])

    multigrid = mgsetup.load(case.folder)
    assert [multigrid.shape(level)[4:] for level in range(3)] == [(2, 4, 3), (2, 2, 4), (2, 2, 3)]
    assert residuals(doublet_d(multigrid.invert(PAIRS).field, case.links), PAIRS).max() < 1e-10
    swapped = multigrid.restrict(PAIRS[..., ::-1, :, :])
    assert deviation(swapped, multigrid.restrict(PAIRS)[..., ::-1, :, :]) < 1e-6


def test_its_measurements_are_the_traces_of_its_propagator(case):
    table = {"name": "m", "positions": [1, 0, 2, 3], "correlators": "mesons", "save": True}
    case.run(action=DOUBLET, measure=[table])
    [saved] = case.saved("m")
    source, propagator = np.zeros((2, 24, *case.links.shape[:4], 24), complex)
    source[:, 3, 2, 0, 1], propagator[...] = np.eye(24), np.moveaxis(saved["propagator"], 4, 0)
    flavours = propagator.reshape(*propagator.shape[:5], 2, 4, 3)
    assert residuals(doublet_d(flavours, case.links), source.reshape(flavours.shape)).max() < 1e-10
    taus = {"pion": np.eye(2), "pion_tau1": [[0, 1], [1, 0]], "pion_tau3": np.diag([1, -1])}
    for name, tau in taus.items():
        trace = np.einsum("vtzyxfsc,fg,vtzyxgsc->t", flavours.conj(), tau, flavours)
        np.testing.assert_allclose(
            case.array("measure-m", name)[0, 0], np.roll(trace, -3), 0, 1e-13
        )
    status, _, refusal = call("export", case.folder, case.folder / "p", "--format", "usqcd")
    assert status == 2 and "(2, 4, 3)" in refusal


def test_one_hierarchy_serves_both_kinds_and_every_pole():
    levels = [LEVELS[0], {**LEVELS[1], "mu_factor": 2.0, "deflate": 2}]
    multigrid = mgsetup.build({"action": {**ACTION, "mu": 0.05}, "level": levels}, gauge=LINKS)
    alone, now = multigrid.invert(SOURCES[0]).iterations, {}
    for changes in (
        {"kind": "doublet", **MASSES},
        {"epsbar_twist": -0.1},
        {"epsbar_odd_twist": 0.3, "mubar_odd_shift": 0.1},
    ):
        multigrid.update(action=changes)
        now |= {name: value for name, value in changes.items() if name != "kind"}
        for dagger in (False, True):
            found = multigrid.invert(PAIRS, dagger=dagger)
            assert residuals(doublet_d(found.field, dagger=dagger, **now), PAIRS).max() < 1e-10
            assert found.iterations.max() <= alone + 2
    multigrid.update(LINKS, refresh_steps=1)
    assert deviation(multigrid.apply(PAIRS) / 0.26, doublet_d(PAIRS, **now)) < 1e-13
    field = gaussian(multigrid.shape(), 5)
    shifted = multigrid.covariant_shift(field, 3)[..., 1, :, :]
    np.testing.assert_allclose(shifted, multigrid.covariant_shift(field[..., 1, :, :], 3), 1e-13)
    multigrid.update(action={"kind": "wilson", "mu": -0.1})
    solution = multigrid.invert(SOURCES).field
    assert residuals(twin_d(solution, **ACTION, mu=-0.1), SOURCES).max() < 1e-10


def test_lists_of_masses_and_of_mu_give_every_pair_from_one_set_of_vectors(case):
    case.run(action={**ACTION, "mu": 0.05})
    more = computed(case.run(action={**ACTION, "kappa": [0.12, 0.13], "mu": [0.1, -0.05]}))
    assert {name.partition("-")[0].partition("@")[0] for name in more} == {"coarse", "verify"}
    for number, (kappa, mu) in enumerate(
        [(0.12, 0.1), (0.12, -0.05), (0.13, 0.1), (0.13, -0.05)], 1
    ):
        multigrid = mgsetup.load(case.folder, target=number)
        multigrid.update(action={"csw": 0.9})
        expected = 2 * kappa * twin_d(SOURCES, case.links, kappa=kappa, mu=mu, csw=0.9)
        assert deviation(multigrid.apply(SOURCES), expected) < 1e-13
    assert call("report", case.folder)[0] == 0
    assert "kappa 0.12 / 0.13, csw" in call("inspect", case.folder)[1]


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ({**ACTION, "mu": [0.1, 0.1]}, "same mu twice"),
        ({"mass": list(range(9)), "mu": list(range(8))}, "72 pairs"),
        ({**DOUBLET, "mu": 0.1}, "mubar"),
        ({"kind": "doublet", **ACTION, "mubar": 0.1}, "epsbar"),
        ({**ACTION, "mubar": 0.1}, 'kind = "doublet"'),
        ({**ACTION, "cF": 1.1}, 'need time_boundary = "open"'),
        ({**ACTION, "time_boundary": "open", "boundary_angles": [0, 0, 0, 1]}, "no phase"),
        ({**ACTION, "csw": 20.0, "clover_form": "exponential"}, "up to 8, not 15.6"),
    ],
)
def test_settings_that_make_no_sense_are_refused_by_cause(case, action, cause):
    assert cause in case.set(action=action).fails()
