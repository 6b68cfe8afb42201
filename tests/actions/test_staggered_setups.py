"""Staggered fermions through the whole product, and their fall-back to CG."""

import itertools
from pathlib import Path
from unittest.mock import Mock, create_autospec

import numpy as np
import pytest

import mgsetup
from mgsetup.config.file import load_setup, validated
from mgsetup.config.levels import full_levels
from mgsetup.config.setup import Setup
from mgsetup.errors import ComputationError, DivergenceError, InputError, StoppedError
from mgsetup.multigrid import race
from mgsetup.multigrid.cycle import KCycle
from mgsetup.pipeline.opening import run_setup
from mgsetup.pipeline.session import Session
from mgsetup.solvers.multishift import ShiftedCG
from mgsetup.storage.formats.milc_settings import milc_parameters, milc_warnings
from mgsetup.storage.formats.quda_settings import QudaLevel
from tests.reference import staggered
from tests.reference.gauge import gaussian, random_links
from tests.support.case import BACKEND, Case, call, computed, result_of
from tests.support.engine import deviation

HISQ = {"kind": "hisq", "mass": 0.05}
LEVELS = [{"block": [4, 4, 4, 4], "vectors": 16, "max_iterations": 24}]
DIMS = (4, 4, 4, 4)
LINKS = random_links(DIMS, 1, 0.3)
SOURCES = gaussian((2, *DIMS, 3), 1)


@pytest.fixture
def hisq(case):
    case.write_gauge(LINKS)
    return case.set(action=HISQ, level=LEVELS)


@pytest.fixture
def hours(monkeypatch):
    """Sets the hours that the race's solves take, by the solver and the mass."""

    def choose(of_multigrid):
        def timed(solver, *arguments):
            taken = of_multigrid(solver.operator.mass) if isinstance(solver, KCycle) else 1.0
            return real(solver, *arguments)._replace(seconds=3600 * taken)

        monkeypatch.setattr(race, "_timed", timed)

    real = race._timed
    return choose


def assert_solves(found, links=LINKS, dagger=False, **action):
    signs = 1 - 2 * (np.indices(DIMS).sum(axis=0)[..., None] % 2) * dagger
    for x, source in zip(found.field, SOURCES, strict=True):
        image = signs * staggered.apply_d(links, signs * x, **HISQ | action)
        assert deviation(image, source) < 1e-10


def test_each_mass_is_solved_the_faster_way(hisq, hours):
    hours(lambda mass: 0.5 if mass < 0.1 else 2.0)
    hisq.set(action=HISQ | {"mass": [0.5, 0.05]}, measure=[{"name": "m"}])
    status, out, _ = call(*hisq.command)
    assert status == 0 and "verify: solves fall back to CG, since multigrid is slower" in out
    assert "verify@2: solves" not in out
    heavy, light = (result_of("solve", hisq.folder, "--target", n) for n in (1, 2))
    assert (heavy["solver"], light["solver"]) == ("krylov", "multigrid")
    assert heavy["coarsest_iterations"] == 0 < light["coarsest_iterations"]
    assert result_of("solve", hisq.folder, "--solver", "multigrid")["coarsest_iterations"] > 0
    baseline = result_of("solve", hisq.folder, "--solver", "krylov", "--target", 2)
    assert baseline["iterations"] > 3 * light["iterations"]
    assert hisq.array("measure-m@2", "iterations") < 2 * light["iterations"]
    assert "fall back to CG" in result_of("verify", hisq.folder)["notes"][0]
    assert "iterations of CG" in call("inspect", hisq.folder)[1]
    assert computed(hisq.run()) == []
    assert computed(hisq.run(action=HISQ | {"mass": [0.5, 0.05], "naik_epsilon": 0.0})) == []
    charm = {"mass": 0.5, "naik_epsilon": -0.1}
    assert computed(hisq.run(action=HISQ | charm, measure=None))[:2] == ["fat", "ghost"]


def test_a_field_too_rough_for_multigrid_is_solved_by_cg(hisq):
    hisq.write_gauge(random_links(DIMS, 1, 9.0))
    status, out, _ = call(*hisq.set(action=HISQ | {"mass": 0.01}).command)
    assert status == 0 and "fall back to CG, since multigrid fails" in out
    found = result_of("solve", hisq.folder, "--source", "point")
    assert found["solver"] == "krylov" and found["residual"] <= 1e-10


@pytest.mark.parametrize(
    ("step", "stage"),
    [
        ("stages.null.null_space", "null-0"),
        ("workspace.fields.build_transfer", "transfer-0"),
        ("workspace.fields.coarsen", "coarse-0"),
        ("workspace.fields.lowest_modes", "deflate"),
    ],
)
def test_a_numerical_error_in_any_stage_leaves_cg_to_solve(hisq, monkeypatch, step, stage):
    hisq.set(action=HISQ | {"mass": 0.5}, level=[{**LEVELS[0], "deflate": 4}])
    with monkeypatch.context() as broken:
        broken.setattr(f"mgsetup.{step}", Mock(side_effect=DivergenceError("it broke down")))
        status, out, _ = call(*hisq.set(measure=[{"name": "m"}]).command)
    cause = f"multigrid fails: {stage}: it broke down"
    assert status == 0 and f"solves fall back to CG, since {cause}" in out
    assert hisq.array("measure-m", "residual") <= 1e-10
    assert computed(hisq.run()) == [] and cause in result_of("verify", hisq.folder)["notes"][0]
    assert result_of("solve", hisq.folder)["solver"] == "krylov"
    status, _, err = call("solve", hisq.folder, "--solver", "multigrid")
    assert status == 1 and f"{stage}: it broke down" in err
    solver = mgsetup.load(hisq.folder, backend=BACKEND)
    assert_solves(found := solver.invert(SOURCES, dagger=True), dagger=True, mass=0.5)
    assert deviation(solver.apply(found.field, dagger=True), SOURCES) < 1e-10


def test_a_folder_without_vectors_still_serves(hisq, monkeypatch, tmp_path):
    with monkeypatch.context() as broken:
        broken.setattr("mgsetup.stages.null.null_space", Mock(side_effect=DivergenceError("NaN")))
        hisq.run(action=HISQ | {"mass": 0.5})
        assert "null-0: NaN" in Case(tmp_path / "wilson", DIMS, level=LEVELS).fails(1)
    first, (status, _, err) = hisq.folder, call("export", hisq.folder, tmp_path / "v")
    assert status == 1 and "no vectors to export" in err and not list(tmp_path.glob("v*"))
    assert "null-0 of A was given up" in call("diff", first, first)[1]
    solver = mgsetup.load(first, backend=BACKEND)
    with pytest.warns(UserWarning, match="not refreshed: null-0: NaN"):
        solver.update(action={"mass": 0.6}, refresh_steps=2)
    with pytest.warns(UserWarning, match="solving by CG, since multigrid fails: null-0"):
        assert_solves(solver.invert(SOURCES), mass=0.6)
    status, out, _ = call(*hisq.set(output="next", vectors={"start_from": str(first)}).command)
    assert status == 0 and "null-0 starts from noise" in out
    assert hisq.array("null-0", "vectors").any()


def test_the_library(hours, monkeypatch):
    hours(lambda mass: 0.5 if mass < 0.1 else 2.0)
    levels = [{**LEVELS[0], "deflate": 4}]
    solver = mgsetup.build({"action": HISQ, "level": levels}, gauge=LINKS, backend=BACKEND)
    assert (solver.shape(), solver.kappa) == ((*DIMS, 3), None)
    for name, dagger in itertools.product(("auto", "krylov"), (False, True)):
        assert_solves(found := solver.invert(SOURCES, solver=name, dagger=dagger), dagger=dagger)
        assert (found.iterations.max() > 30) == (name == "krylov")
    shifted = np.einsum("...ab,...b->...a", LINKS[..., 0, :, :], np.roll(SOURCES[0], -1, 3))
    assert deviation(solver.covariant_shift(SOURCES[0], 0), shifted) < 1e-14

    changes = {"kind": "asqtad", "u0": 0.9, "mass": 0.3}
    solver.update(action=changes)
    with pytest.warns(UserWarning, match="solving by CG, since multigrid is slower"):
        assert_solves(solver.invert(SOURCES), **changes)
    with monkeypatch.context() as settled:
        settled.setattr(race, "_timed", Mock(side_effect=AssertionError("it races again")))
        for action in (HISQ, changes):
            solver.update(action=action)
            assert_solves(solver.invert(SOURCES), **action)
    solver.update(refresh_steps=1)
    with pytest.warns(UserWarning, match="multigrid is slower"):
        solver.invert(SOURCES[0], tolerance=0.1)
    phased = LINKS.copy()
    for mu, flips in enumerate(np.cumsum(np.indices(DIMS)[[0, 3, 2]], axis=0)):
        phased[..., mu, :, :] *= (-1) ** flips[..., None, None]
    for given in (solver.update, lambda links: mgsetup.build({"action": HISQ}, gauge=links)):
        with pytest.raises(InputError, match="links seem to hold the staggered phases"):
            given(phased)
    with pytest.raises(InputError, match="change the operator's shape"):
        solver.update(action={"kind": "staggered"})
    solver.update(links := random_links(DIMS, 2, 0.3), action=HISQ, refresh_steps=20)
    assert_solves(found := solver.invert(SOURCES), links)
    assert found.iterations.max() < 30

    monkeypatch.setattr(KCycle, "__call__", lambda self, residual: residual)
    monkeypatch.setattr(KCycle, "patience", 0)
    with pytest.raises(ComputationError, match="the solve stopped"):
        solver.invert(SOURCES, solver="multigrid")
    with pytest.warns(UserWarning, match="solving by CG, since multigrid fails"):
        assert_solves(solver.invert(SOURCES), links)


def test_a_verdict_outlasts_its_fields_and_a_later_failure_is_reported(hisq, hours, monkeypatch):
    hours(lambda mass: 0.5)
    hisq.run()
    result_of("clean", hisq.folder, "--drop", "verify")
    with monkeypatch.context() as settled:
        settled.setattr(race, "_timed", Mock(side_effect=AssertionError("it races again")))
        assert result_of("solve", hisq.folder)["solver"] == "multigrid"
    hisq.run(measure=[{"name": "m"}])
    monkeypatch.setattr(KCycle, "__call__", Mock(side_effect=DivergenceError("NaN")))
    status, out, _ = call(*hisq.set(measure=[{"name": "m", "count": 1}]).command)
    assert status == 0 and "warning: solving by CG, since multigrid fails: NaN" in out


def test_a_scan_judges_multigrid_alone_and_keeps_the_deflation(hisq, hours, monkeypatch):
    hours(lambda mass: 2.0)
    tried = "--blocks", "4x4x4x4", "--vectors", 16, "--efforts", 1
    best = hisq.set(level=None, max_iterations=24).file.with_name("best.toml")
    found = result_of("scan", hisq.file, *tried, "-o", best)
    [trial] = found["ranking"]
    assert "fall back to CG, since multigrid is slower" in found["warnings"][0]
    assert trial["iterations"] < 30 and load_setup(best).level[-1].deflate == 4
    monkeypatch.setattr(KCycle, "__call__", Mock(side_effect=DivergenceError("NaN")))
    status, _, err = call("scan", hisq.file, *tried)
    assert status == 1 and "multigrid fails: NaN" in err


def test_a_list_of_masses_shares_one_krylov_space(hisq, monkeypatch):
    shared = Mock(wraps=ShiftedCG)
    monkeypatch.setattr("mgsetup.actions.staggered.masses.ShiftedCG", shared)
    point = {"positions": [[0, 0, 0, 0], [1, 0, 0, 0]], "antiquark": 1, "save": True}
    wall = {"source": "wall", "correlators": ["pion5", "rhox"]}
    tables = [{"name": "point", **point}, {"name": "wall", **wall}]
    together = [each | {"solver": "krylov"} for each in tables]
    action = HISQ | {"mass": [0.33, 0.3, 0.36, 0.39]}
    with monkeypatch.context() as watched:
        stored = create_autospec(Session.store_part, side_effect=Session.store_part)
        watched.setattr(Session, "store_part", stored)
        hisq.run(action=action, measure=together, checkpoints="results")
    keys = [each.args[2] for each in stored.call_args_list]
    assert shared.call_count == 3 and len(set(keys)) == len(keys) == 4 * (2 + 2 + 1)
    stages = [f"measure-{each['name']}{at}" for each in tables for at in ("", "@2", "@3", "@4")]
    found = [hisq.array(stage, "pion5") for stage in stages]
    hisq.run(output="apart", measure=tables, checkpoints="all")
    for stage, values in zip(stages, found, strict=True):
        assert deviation(values, hisq.array(stage, "pion5")) < 1e-9

    command = "solve", hisq.folder, "--source", "point", "--target", "all"
    assert "target 0 is not among 1 to 4" in call("solve", hisq.folder, "--target", 0)[2]
    apart = result_of(*command)["targets"]
    assert shared.call_count == 3
    at_once = result_of(*command, "--solver", "krylov")["targets"]
    assert shared.call_count == 4 and [each["mass"] for each in at_once] == action["mass"]
    for ours, theirs in zip(at_once, apart, strict=True):
        assert ours.keys() >= {"seconds", "correlators"} and ours["residual"] <= 1e-10
        np.testing.assert_allclose(ours["pion"], theirs["pion"], 1e-8)


def test_a_stopped_run_continues_to_the_same_vectors(hisq, tmp_path):
    whole = Case(tmp_path / "whole", DIMS, action=HISQ, level=LEVELS)
    whole.run()
    asked = itertools.count()
    with pytest.raises(StoppedError, match="in null-0"):
        run_setup(load_setup(hisq.file), BACKEND, should_stop=lambda: next(asked) > 10)
    assert computed(hisq.run())[0] == "null-0"
    np.testing.assert_array_equal(*(each.array("null-0", "vectors") for each in (hisq, whole)))


def test_export_writes_qudas_vectors_and_milcs_parameters(hisq, tmp_path):
    levels = [*LEVELS, {"block": [1, 1, 1, 1], "vectors": 8, "max_iterations": 4, "deflate": 2}]
    hisq.run(action=HISQ | {"mass": 2.0}, level=levels)
    assert "path with a space" in call("export", hisq.folder, tmp_path / "a b")[2]
    refusal = call("export", hisq.folder, tmp_path / "v", "--format", "ddalphaamg")
    assert refusal[0] == 2 and "only QUDA takes" in refusal[2]
    found = result_of("export", hisq.folder, prefix := tmp_path / "v")
    fine, coarse, parameters = map(Path, found["files"])
    assert (fine.name, coarse.name) == ("v_level_1_nvec_16", "v_level_2_nvec_8")
    assert b"QUDA_FNs1Nc3_" in fine.read_bytes() and b"QUDA_FNs2Nc16_" in coarse.read_bytes()
    assert found["settings"]["MILC"].endswith(f"MGparams {parameters}")
    assert parameters.read_text().splitlines() == [
        *("mg_levels 4", "optimized_kd true"),
        *("nvec 1 16", "geo_block_size 1 4 4 4 4", f"mg_vec_infile 1 {prefix}"),
        *("coarse_solver 1 gcr", "coarse_solver_maxiter 1 4"),
        *("nvec 2 8", "geo_block_size 2 1 1 1 1", f"mg_vec_infile 2 {prefix}"),
        *("coarse_solver 2 gcr", "coarse_solver_maxiter 2 4"),
        *("nvec 3 0", "coarse_solver 3 ca-gcr"),
        *("coarse_solver_maxiter 3 16", "coarse_solver_ca_basis_size 3 16"),
    ]
    assert any("fewer vectors on level 1 (8)" in each for each in found["warnings"])
    assert any("2 deflated modes are not exported" in each for each in found["warnings"])
    vectors = hisq.array("null-0", "vectors")
    hisq.run(output="again", level=[{**LEVELS[0], "quda_file": str(fine)}])
    np.testing.assert_array_equal(hisq.array("null-0", "vectors"), vectors)


@pytest.mark.parametrize("coarsenings", [1, 3, 4])
def test_only_qudas_coarsest_level_is_given_a_solver_without_a_preconditioner(coarsenings):
    levels, prefix = [QudaLevel((2, 2, 2, 2), 96)] * coarsenings, Path("/v")
    lines = milc_parameters(prefix, levels).decode().splitlines()
    solvers = [line.split()[1:] for line in lines if line.startswith("coarse_solver ")]
    above = [[str(number), "gcr"] for number in range(1, coarsenings + 1)]
    assert solvers == [*above, [str(coarsenings + 1), "ca-gcr"]]
    too_many = ["a stock QUDA build takes 5 levels, and these are 6"] * (coarsenings == 4)
    assert milc_warnings(prefix, (64,) * 4, (1,) * 4, levels) == too_many


def test_the_local_mesons(hisq):
    position, momenta = (1, 0, 2, 3), [[0, 0, 0], [1, 0, 0]]
    shared = {"positions": [position], "momenta": momenta, "correlators": "mesons"}
    shared["solver"] = "krylov"
    tables = [{"name": name, "source": name, **shared} for name in ("point", "wall")]
    tables += [{**shared, "name": "noise", "source": "noise", "dilution": [], "save": True}]
    hisq.run(action=HISQ | {"mass": 0.4}, measure=tables)
    size, (t, *_, x) = 3 * 4**4, np.indices(DIMS)
    units = np.moveaxis(np.eye(size, dtype=complex).reshape(*DIMS, 3, size), -1, 4)
    matrix = staggered.apply_d(LINKS, units, "hisq", 0.4).swapaxes(-1, -2).reshape(size, size)
    inverse, point = np.linalg.inv(matrix), np.zeros(DIMS)
    point[position[::-1]] = 1
    sources = {
        "point": point[..., None, None] * np.eye(3),
        "wall": (t == position[3])[..., None, None] * np.eye(3),
        "noise": hisq.saved("noise")[0]["source"].swapaxes(-1, -2),
    }
    names = ["pion5", "pion05", *(f"rho{axis}{zero}" for axis in "xyz" for zero in ("", "0"))]
    for (table, source), name, n in itertools.product(sources.items(), names, (0, 1)):
        wave = np.exp(2j * np.pi * n * (x - position[0]) / 4)
        vertex = (staggered.local_sign(name, DIMS, position) * wave)[..., None, None]
        quark, antiquark = (
            (inverse @ each.reshape(size, -1)).reshape(source.shape)
            for each in (vertex * source, source)
        )
        expected = (vertex.conj() * quark * antiquark.conj()).reshape(4, -1).sum(axis=1)
        found = hisq.array(f"measure-{table}", name)[0, n]
        assert deviation(found, np.roll(expected, -position[3])) < 1e-8, (table, name, n)


@pytest.mark.parametrize(
    ("dims", "levels"),
    [
        ((32, 32, 32, 64), [((4, 4, 4, 4), 64, 0), ((2, 2, 2, 2), 96, 512)]),
        ((2, 10, 12, 20), [((2, 10, 6, 4), 64, 4)]),
    ],
)
def test_the_automatic_levels(dims, levels):
    found = full_levels(validated(Setup, {"action": HISQ}), dims)
    assert [(level.block, level.vectors, level.deflate) for level in found] == levels


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"dims": (4, 4, 3, 4)}, "need even extents, and the lattice is 4x4x3x4"),
        ({"level": [{"block": [4, 4, 2, 4]}]}, "4x4x2x4 block is too small for long links"),
        ({"dims": (6, 4, 4, 4), "level": [{"block": [3, 4, 4, 4]}]}, "needs even sides"),
        ({"action": HISQ | {"csw": 1.0}}, 'action.csw.*it needs kind = "wilson"'),
        ({"action": HISQ | {"stout_steps": 1}}, 'stout_steps.*it needs kind = "wilson"'),
        ({"action": HISQ | {"u0": 0.9}}, 'it needs kind = "asqtad"'),
        ({"action": HISQ | {"kind": "asqtad"}}, "u0 is missing"),
        ({"action": HISQ | {"mass": -0.1}}, "mass.*greater than 0"),
        ({"action": HISQ | {"mass": [0.1, 0.1]}}, "same mass twice"),
        ({"level": [{"mu_factor": 2.0}]}, "unknown key.*mu_factor"),
        ({"links": 12}, "links = 12 is for Wilson fermions"),
        ({"measure": [{"name": "m", "smear_steps": 2, "smear_weight": 0.1}]}, "mix.*tastes"),
        ({"measure": [{"name": "m", "correlators": "nucleon"}]}, "there are pion5"),
    ],
)
def test_bad_input_is_refused_by_cause(settings, cause):
    links = random_links(settings.get("dims", DIMS), 1, 0.3)
    with pytest.raises(InputError, match=cause):
        mgsetup.build({"action": HISQ, **settings}, gauge=links, backend=BACKEND)
