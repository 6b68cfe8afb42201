"""Domain-wall fermions through the whole product."""

import itertools
from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest

import mgsetup
from mgsetup.config.file import load_setup, validated
from mgsetup.config.levels import full_levels
from mgsetup.config.setup import Setup
from mgsetup.errors import InputError, NoResourcesError, StoppedError
from mgsetup.multigrid.nullspace import null_space
from mgsetup.pipeline.memory import memory_plan
from mgsetup.pipeline.opening import run_setup
from mgsetup.scan.candidates import QudaRules, candidates_of
from mgsetup.stages.registry import stage_graph
from mgsetup.workspace.progress import Reporter
from mgsetup.workspace.record import SetupRecord
from tests.actions.examples import OMEGA
from tests.capi import test_calls as capi
from tests.reference import mobius
from tests.reference.gauge import gaussian, random_links
from tests.support.case import BACKEND, Case, call, computed, result_of, toml
from tests.support.engine import deviation

SETTINGS = {"mass": 0.1, "m5": 1.8, "ls": 4, "b": 1.5, "c": 0.5}
MOBIUS = {"kind": "mobius", **SETTINGS}
LEVELS = [{"vectors": 8, "max_iterations": 24, "deflate": 2}]
DIMS = (2, 2, 2, 4)
LINKS = random_links(DIMS, 1, 0.3)
SOURCES = gaussian((2, *DIMS[::-1], 4, 3), 1)

pytestmark = pytest.mark.filterwarnings("ignore:.*(solving by|fall back to) CG")


@cache
def propagator(mass):
    return mobius.Twin(**SETTINGS | {"mass": mass, "omega": OMEGA}).propagator(LINKS)


@pytest.fixture
def walls(case):
    case.write_gauge(LINKS)
    return case.set(action=MOBIUS, level=LEVELS)


def test_the_library_takes_and_gives_quark_fields():
    settings = {"action": MOBIUS | {"omega": OMEGA, "mass": 0.3}, "level": LEVELS}
    solver = mgsetup.build(settings, gauge=LINKS, backend=BACKEND)
    solver.update(action={"mass": 0.1}, refresh_steps=4)
    assert (solver.shape(), solver.kappa) == (SOURCES.shape[1:], None)
    for name, dagger in itertools.product(("multigrid", "krylov"), (False, True)):
        matrix = propagator(0.1).conj() if dagger else propagator(0.1).T
        found = solver.invert(SOURCES, solver=name, dagger=dagger)
        assert deviation(found.field, SOURCES.reshape(2, -1) @ matrix) < 1e-9
        again = solver.invert(
            SOURCES, solver=name, dagger=dagger, guess=found.field, tolerance=1e-8
        )
        assert not again.iterations.any() and deviation(again.field, found.field) < 1e-8
    for call_on_level_0 in solver.apply, solver.restrict, solver.prolong, solver.cycle:
        with pytest.raises(InputError, match="has a fifth dimension"):
            call_on_level_0(SOURCES)
    with pytest.raises(InputError, match="change the operator's shape"):
        solver.update(action={"ls": 2, "omega": [1.0, 0.5]})


def test_the_ward_identity_and_saved_propagators(walls, tmp_path, monkeypatch):
    """Σ_t (m pion + midpoint) = tr S(0, 0)."""
    monkeypatch.setattr("mgsetup.measure.propagator.sources_that_fit", lambda solver: 6)
    table = {"name": "m", "save": True, "correlators": ["nucleon"], "solver": "multigrid"}
    walls.run(measure=[table])
    monkeypatch.delattr("mgsetup.stages.measuring.propagator_of")
    assert computed(walls.run(measure=[table | {"correlators": "residual_mass"}])) == ["measure-m"]
    names = "gamma5", "midpoint", "residual_mass"
    pion, midpoint, mass = (walls.array("measure-m", name)[0, 0] for name in names)
    trace = np.trace(walls.saved("m")[0]["propagator"][0, 0, 0, 0])
    assert (0.1 * pion + midpoint).sum() == pytest.approx(trace, rel=1e-8)
    np.testing.assert_allclose(mass, midpoint / pion)

    solved = result_of("solve", walls.folder, "--source", "point")
    for name, expected in zip(("pion", *names[1:]), (pion, midpoint, mass), strict=True):
        np.testing.assert_allclose(solved[name], expected, rtol=1e-7)
    assert "residual_mass" in call("solve", walls.folder, "--source", "point")[1]
    assert len(result_of("export", walls.folder, tmp_path / "p", "--format", "usqcd")["files"]) == 1
    assert call("report", walls.folder)[0] == 0
    assert "midpoint / gamma5" in (walls.folder / "report.html").read_text()


def probing(reporter):
    return any(
        (stage.name, stage.status) == ("coarse-0@2", "running") for stage in reporter.status.stages
    )


def test_a_stopped_run_continues_to_the_same_vectors(walls, tmp_path, monkeypatch):
    whole = Case(tmp_path / "whole", DIMS, action=MOBIUS, level=LEVELS, batch=4)
    whole.run()
    asked = itertools.count()
    with pytest.raises(StoppedError, match="in null-0"):
        run_setup(
            load_setup(walls.set(batch=4).file), BACKEND, should_stop=lambda: next(asked) > 34
        )
    assert computed(walls.run())[0] == "null-0"
    np.testing.assert_array_equal(*(each.vectors() for each in (walls, whole)))
    odd = np.indices(DIMS[::-1]).sum(axis=0) % 2 == 1
    assert list(walls.manifest("null-0")["arrays"]) == ["vectors_even"]
    assert not walls.vectors()[odd].any() and walls.vectors()[~odd].all()
    with pytest.raises(StoppedError, match="in coarse-0@2"):
        setup = load_setup(walls.set(action=MOBIUS | {"mass": [0.1, 0.5]}).file)
        run_setup(
            setup, BACKEND, reporter=(seen := Reporter("")), should_stop=lambda: probing(seen)
        )
    assert computed(walls.run()) == ["coarse-0@2", "deflate@2", "verify@2"]
    # However many iterations fresh vectors took, they spare a set-up for comparison.
    monkeypatch.setattr("mgsetup.pipeline.quality.MANY_ITERATIONS", 2)
    monkeypatch.setattr("mgsetup.stages.null.null_space", relaxing := Mock(wraps=null_space))
    walls.run(output="next", action=MOBIUS, vectors={"start_from": str(whole.folder)})
    assert relaxing.call_count == 1
    assert "spans within a block" in call("diff", walls.folder, whole.folder)[1]
    assert call("verify", walls.folder)[0] == 0
    assert len(result_of("clean", whole.folder, "--drop", "gauge")["items"]) == 1


def test_a_scan_has_no_advice_for_quda(walls):
    setup = load_setup(walls.file)
    assert {each.objections for each in candidates_of(setup)} == {()}
    with pytest.raises(InputError, match="QUDA takes no vectors"):
        candidates_of(setup, rules=QudaRules(binding=True))


def test_the_c_library_fills_the_memory_that_there_is(monkeypatch):
    """Vectors take half a field, and the program's fields lack the fifth dimension."""
    monkeypatch.setattr("mgsetup.library.updating.null_space", relaxing := Mock(wraps=null_space))
    for module in ("library.updating", "capi.solver"):
        monkeypatch.setattr(f"mgsetup.{module}.fields_that_fit", lambda operator: 30)
    text = toml({"action": MOBIUS | {"omega": OMEGA}, "level": LEVELS}).encode()
    solver = capi.created(setup_text=text, backend=capi.native.BACKENDS.index(BACKEND))
    capi.succeed("native.set_links", solver, np.ascontiguousarray(LINKS), 0)
    for refresh_steps in (0, 2):
        capi.succeed("native.setup", solver, refresh_steps)
    assert relaxing.call_args.kwargs["batch"] == 6
    assert capi.native._handles[solver].solver.sources_that_fit() == 2
    assert capi.solve(solver, found := np.zeros_like(SOURCES), SOURCES)[0] == capi.OK
    assert deviation(found, SOURCES.reshape(2, -1) @ propagator(0.1).T) < 1e-9
    capi.succeed("native.destroy", solver)


def test_the_library_benchmark_takes_its_set_up_file(walls):
    found = result_of("bench", "--setup", walls.file, "--parts", "library", "--backend", BACKEND)
    assert "invert, dagger" in [figure["name"] for figure in found["figures"]]


def record_for(dims, **settings):
    setup = validated(Setup, {"action": MOBIUS | settings})
    levels = tuple(full_levels(setup, dims))
    stages = tuple(stage_graph(setup, dims, levels, {"gauge": ""}))
    return SetupRecord(setup=setup, dims=dims, levels=levels, sources={}, stages=stages)


@pytest.mark.parametrize(
    ("dims", "level"),
    [((24, 24, 24, 48), ((4, 4, 4, 4), 64, 162)), ((2, 10, 18, 22), ((2, 5, 6, 11), 64, 4))],
)
def test_the_automatic_level(dims, level):
    assert [(n.block, n.vectors, n.deflate) for n in record_for(dims).levels] == [level]


def test_what_cannot_fit_is_refused_before_any_work():
    vectors = 24**3 * 48 // 2 * 12 * 12 * 8 * 64
    plan = memory_plan(record_for((24, 24, 24, 48), ls=12), (1, 1, 1, 1), True, 80e9)
    assert 1.5 * vectors < plan.peak_bytes < 80e9
    with pytest.raises(NoResourcesError, match="use more GPUs"):
        memory_plan(record_for((24, 24, 24, 48), ls=32), (1, 1, 1, 1), True, 80e9)


SMEARED = {"name": "m", "correlators": "midpoint", "smear_steps": 2, "smear_weight": 0.1}


@pytest.mark.parametrize(
    ("changes", "settings", "cause"),
    [
        ({"ls": 5}, {}, "ls must be even, not 5"),
        ({"ls": 34}, {}, "ls.*32"),
        ({"m5": -1.8}, {}, "m5.*greater than 0"),
        ({"c": None}, {}, "b and c go together"),
        ({"c": 2.0}, {}, "c must not exceed b"),
        ({"mass": [0.1, 1.5]}, {}, "at most 1, not 1.5"),
        ({"mass": [0.1, 0.1]}, {}, "same mass twice"),
        ({"omega": [1, 1]}, {}, "omega needs ls = 4 entries, not 2"),
        ({"omega": [1, 1, 1, [1, 0.1]]}, {}, "needs its conjugate"),
        ({"omega": [1, 1, 1, -1]}, {}, "real part"),
        ({"omega": [1, 1, 1, "1+2j"]}, {}, r"\[real part, imaginary part\]"),
        ({"Ls": 4, "ls": None}, {}, "did you mean 'ls'"),
        ({"csw": 1.0}, {}, 'it needs kind = "wilson"'),
        ({}, {"dims": (2, 3, 2, 4)}, "need even extents"),
        ({}, {"level": [{"block": [2, 2, 2, 2]}]}, "2x2x2x2 block is too small"),
        ({}, {"level": [{}, {}]}, "take one"),
        ({}, {"level": [{"quda_file": "v"}]}, "QUDA has no domain-wall vectors"),
        ({}, {"method": "bicgstab"}, "BiCGStab does not converge"),
        ({}, {"method": "cg", "level": [{"method": "bicgstab"}]}, "BiCGStab does not converge"),
        ({}, {"links": 12}, "links = 12 is for Wilson fermions"),
        ({}, {"measure": [SMEARED]}, "midpoint has a local sink"),
    ],
)
def test_bad_input_is_refused_by_cause(changes, settings, cause):
    action = {key: value for key, value in (MOBIUS | changes).items() if value is not None}
    links = random_links(settings.get("dims", DIMS), 1, 0.3)
    with pytest.raises(InputError, match=cause):
        mgsetup.build({"action": action, **settings}, gauge=links, backend=BACKEND)
