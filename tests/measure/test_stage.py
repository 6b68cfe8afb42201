"""What a measurement computes again, what it keeps, and what it refuses."""

import json
import shutil

import numpy as np
import pytest

import mgsetup
from mgsetup.config.file import load_setup
from mgsetup.errors import StoppedError
from mgsetup.pipeline.opening import run_setup
from mgsetup.stages import measuring
from tests.reference.gauge import gaussian, random_links
from tests.support.case import BACKEND, call, computed, finish, flip_bit, result_of, start

HIERARCHY = ["gauge", "ghost", "null-0", "transfer-0", "coarse-0", "verify"]
TABLE = {"name": "m", "count": 2}


@pytest.fixture
def solves(monkeypatch):
    """The κ of each propagator that is solved for."""
    seen, solve = [], measuring.propagator_of

    def counted(cycle, normalisation, *arguments):
        seen.append(normalisation / 2)
        return solve(cycle, normalisation, *arguments)

    monkeypatch.setattr(measuring, "propagator_of", counted)
    return seen


def tables(**changes):
    return [{**TABLE, **changes}]


def test_only_what_is_new_is_computed(case, solves):
    assert computed(case.run(measure=tables())) == [*HIERARCHY, "measure-m"]
    first = case.array("measure-m", "gamma5")
    assert first.shape == (2, 1, 4) and 0 < case.array("measure-m", "residual").max() <= 1e-10
    assert computed(case.run()) == [] and len(solves) == 2

    assert computed(case.run(measure=tables(count=3))) == ["measure-m"] and len(solves) == 3
    np.testing.assert_array_equal(case.array("measure-m", "gamma5")[:2], first)
    more = [{"name": "other", "correlators": "Nucleon"}, *tables(count=3)]
    assert computed(case.run(measure=more)) == ["measure-other"] and len(solves) == 4

    solves.clear()
    lighter = computed(case.run(action={"kappa": [0.12, 0.11]}))
    assert "null-0" in lighter and "measure-m@2" not in lighter and solves == [0.12] * 4
    np.testing.assert_array_equal(case.array("measure-m@2", "gamma5")[:2], first)


@pytest.mark.parametrize("change", [{"seed": 5}, {"effort": 2}, {"level": [{"vectors": 2}]}])
def test_new_vectors_leave_results_alone(case, change):
    case.run(measure=tables())
    assert computed(case.run(**change)) == HIERARCHY[2:]


@pytest.mark.parametrize(
    "change",
    [
        {"tolerance": 1e-11},
        {"source": "wall"},
        {"momenta": [1, 0, 0]},
        {"twist_angle": 0.5},
        {"smear": "sink", "smear_steps": 1, "smear_weight": 0.1},
        {"smear": "source", "smear_steps": 1, "smear_weight": 0.1},
    ],
)
def test_what_changes_a_result_is_in_its_key(case, solves, change):
    case.run(measure=tables())
    assert computed(case.run(measure=tables(**change))) == ["measure-m"] and len(solves) == 4


def test_another_seed_solves_at_the_positions_that_are_new(case, solves):
    positions = set()
    for seed in 1, 2, 3:
        case.run(measure=tables(seed=seed))
        positions |= set(map(tuple, case.array("measure-m", "position")))
    assert len(solves) == len(positions) > 2


def test_other_links_or_another_action_are_measured_anew(case):
    case.run(measure=tables(count=8))
    positions = case.array("measure-m", "position")
    assert len(np.unique(positions, axis=0)) == 8
    smeared = {"kappa": 0.11, "stout_steps": 1, "stout_weight": 0.1}
    assert "measure-m" in computed(case.run(action=smeared))
    np.testing.assert_array_equal(case.array("measure-m", "position"), positions)
    case.write_gauge(random_links((4, 2, 2, 4), 2, 0.3))
    assert "measure-m" in computed(case.run())
    assert (case.array("measure-m", "position") != positions).any()


def test_a_stopped_measurement_goes_on_with_the_next_source(case, solves):
    case.run(measure=tables(count=3), output="straight")
    expected = case.data_file("measure-m").read_bytes()
    solves.clear()
    with pytest.raises(StoppedError, match="after 2 of 3 sources"):
        run_setup(
            load_setup(case.set(output="out").file), BACKEND, should_stop=lambda: len(solves) > 1
        )
    assert "2 of 3 sources are stored" in call("plan", case.file)[1]
    assert computed(case.run()) == ["measure-m"] and len(solves) == 3
    assert case.data_file("measure-m").read_bytes() == expected


def test_an_unconverged_solve_is_a_failure_and_no_number(case, monkeypatch):
    case.run()
    monkeypatch.setattr("mgsetup.multigrid.solve.MOST_ITERATIONS", 1)
    assert "measure-m: at kappa = 0.11, mu = 0, the solve stopped" in case.set(
        measure=tables()
    ).fails(1)
    assert not list(case.folder.glob("measure-m/*/*"))


@pytest.mark.parametrize(("ending", "again"), [("", 0), ("-source", 0), ("-propagator", 1)])
def test_damage_is_found_and_costs_no_other_stage(case, solves, ending, again):
    case.run(measure=tables(save=True), action={"kappa": [0.11, 0.1]})
    expected = case.array("measure-m", "gamma5")
    flip_bit(sorted(case.folder.glob(f"measure-m/{'?' * 16}{ending}/*.h5"))[0])
    status, _, message = call("verify", case.folder)
    assert status == 1 and "fails its checksum" in message
    assert len(computed(case.run())) == 1 and len(solves) == 4 + again
    np.testing.assert_array_equal(case.array("measure-m", "gamma5"), expected)
    assert call("verify", case.folder)[0] == 0


def test_saved_propagators_spare_solves_and_clean_keeps_results(case, solves):
    case.run(measure=tables())
    written = case.run(measure=tables(save=True))["stages"][-1]["bytes"]
    assert written > sum(each["propagator"].nbytes for each in case.saved("m"))
    assert len(solves) == 4 and len(case.saved("m")) == 2
    planned = result_of("plan", case.file)["stages"][-1]["bytes"]
    kept = (path for path in case.folder.glob("measure-m/*/*") if "-" in path.parent.name)
    assert planned == pytest.approx(sum(path.stat().st_size for path in kept), rel=0.1)
    case.run(measure=tables(save=True, correlators=["nucleon"]))
    assert len(solves) == 4
    nucleon = case.array("measure-m", "nucleon")
    assert result_of("clean", case.folder)["bytes"] and len(case.saved("m")) == 2

    case.run(measure=tables(correlators=["nucleon"]))
    status, out, _ = call("clean", case.folder)
    assert status == 0 and "results of earlier settings" in out and case.saved("m") == []
    assert computed(case.run(measure=tables())) == ["measure-m"] and len(solves) == 4
    status, _, message = call("clean", case.folder, "--drop", "measure")
    assert status == 2 and "never dropped" in message
    call("clean", case.folder, "--force")
    assert len(list(case.folder.glob("measure-m/*"))) == 3
    case.run(measure=tables(correlators=["nucleon"]))
    np.testing.assert_array_equal(case.array("measure-m", "nucleon"), nucleon)


def test_an_unfinished_measurement_leaves_the_hierarchy_usable(case, monkeypatch):
    case.run()
    with monkeypatch.context() as patch:
        patch.setattr("mgsetup.multigrid.solve.MOST_ITERATIONS", 1)
        case.set(measure=tables()).fails(1)
    assert call("solve", case.folder)[0] == call("clean", case.folder, "--drop", "coarse")[0] == 0
    assert computed(case.run()) == ["coarse-0", "measure-m"]


def test_results_alone_store_no_field(case, solves):
    case.run(measure=tables(), output="all", action={"kappa": [0.11, 0.1], "mu": 0.1})
    expected = case.array("measure-m@2", "gamma5")
    case.run(output="out", checkpoints="results", checkpoint_seconds=0)
    assert {path.name for path in case.folder.rglob("*.h5")} == {"verify.h5", "measure-m.h5"}
    np.testing.assert_allclose(case.array("measure-m@2", "gamma5"), expected, rtol=1e-8)
    assert result_of("plan", case.file)["disk_bytes"] < 200_000
    assert computed(case.run()) == [] and call("verify", case.folder)[0] == 0

    solves.clear()
    assert set(HIERARCHY) < set(computed(case.run(measure=tables(count=3)))) and len(solves) == 2
    assert mgsetup.build(case.file, backend=BACKEND).kappa == 0.11 and len(solves) == 2
    status, _, message = call("solve", case.folder)
    assert status and "run --restore" in message
    assert "measure-m" not in computed(result_of(*case.command, "--restore"))
    assert call("solve", case.folder)[0] == call("verify", case.folder)[0] == 0
    assert computed(case.run()) == [] and case.data_file("null-0").exists()


def test_ranks_draw_the_same_sources_and_store_the_same(case):
    noise = {"name": "noise", "source": "noise", "count": 2, "save": True, "momenta": [1, 0, 0]}
    smeared = {"smear_steps": 2, "smear_weight": 0.3, "stout_steps": 1, "stout_weight": 0.1}
    file = {"name": "file", "source": "file", "file": "source.h5", "positions": [0, 0, 0, 3]}
    case.write_source(gaussian((2, 4, 2, 2, 4, 4, 3), 3))
    case.set(
        measure=[*tables(correlators="baryons", **smeared), noise, file], checkpoints="results"
    )
    wanted = [("m", "nucleon"), ("m", "position"), ("noise", "gamma5"), ("file", "gamma5")]

    def stored():
        saved = sorted(case.saved("noise"), key=lambda each: each["source"].tobytes())
        arrays = [each[name] for each in saved for name in ("source", "propagator")]
        return arrays + [case.array(f"measure-{table}", name) for table, name in wanted]

    case.run()
    expected = stored()
    finish(start(*case.set(output="ranks").command, "--grid", "2x1x1x2"))
    for found, alone in zip(stored(), expected, strict=True):
        np.testing.assert_allclose(found, alone, rtol=0, atol=1e-8 * abs(alone).max())
    assert computed(case.run()) == []


def test_short_memory_solves_in_batches(case, monkeypatch):
    case.run(measure=[{"name": "m"}], output="roomy")
    expected, folder = case.array("measure-m", "gamma5"), case.folder
    monkeypatch.setattr("mgsetup.measure.propagator.sources_that_fit", lambda cycle: 6)
    case.run(output="out")
    np.testing.assert_allclose(case.array("measure-m", "gamma5"), expected, rtol=1e-8)
    monkeypatch.setattr("mgsetup.measure.pion.sources_that_fit", lambda cycle: 2)
    status, out, note = call("solve", folder, "--source", "point", "--json")
    assert status == 0 and "only the pion" in note
    np.testing.assert_allclose(json.loads(out)["pion"], expected[0, 0].real, rtol=1e-8)


def test_a_source_file_counts_by_its_content(case, solves):
    case.write_source(values := gaussian((4, 2, 2, 4, 4, 3), 3))
    case.run(measure=[{"name": "m", "source": "file", "file": "source.h5"}])
    once = case.array("measure-m", "gamma5")
    case.write_source(2 * values)
    assert computed(case.run()) == ["measure-m"]
    np.testing.assert_allclose(case.array("measure-m", "gamma5"), 4 * once, rtol=1e-8)
    case.file.with_name("source.h5").unlink()
    assert computed(case.run()) == []
    assert "source.h5 does not exist" in case.set(action={"kappa": [0.11, 0.1]}).fails()


@pytest.mark.parametrize(
    ("values", "table", "cause"),
    [
        (np.ones((4, 2, 2, 4, 12)), {}, "must have the shape (4, 2, 2, 4, 4, 3)"),
        (np.ones((25, 4, 2, 2, 4, 4, 3)), {}, "1 to 24 vectors"),
        (np.ones((4, 2, 2, 4, 4, 3), "S1"), {}, "real or complex"),
        (np.zeros((4, 2, 2, 4, 4, 3)), {}, "zero or not finite"),
        (np.full((4, 2, 2, 4, 4, 3), np.nan), {}, "zero or not finite"),
        (
            np.ones((4, 4, 2, 2, 4, 4, 3)),
            {"correlators": "gammaX"},
            "a source vector for each spin",
        ),
        (np.ones(1), {"file": "gauge.h5"}, "no dataset named 'source'"),
        (np.ones(1), {"file": "setup.toml"}, "cannot be read"),
        (np.ones(1), {"file": "absent.h5"}, "absent.h5"),
    ],
)
def test_a_bad_source_file_is_refused_by_cause(case, values, table, cause):
    case.write_source(values)
    assert (
        cause
        in case.set(measure=[{"name": "m", "source": "file", "file": "source.h5", **table}]).fails()
    )


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"name": "../m"}, "only letters, digits"),
        ({"name": "FIRST"}, "an earlier table has this name"),
        ({"positions": [[0, 2, 0, 0]]}, "[0, 2, 0, 0] lies outside the 4x2x2x4 lattice"),
        ({"positions": [[0, 0, 0]]}, "[x, y, z, t]"),
        ({"positions": [[0, 0, 0, 0]] * 2}, "the same position twice"),
        ({"positions": [0, 0, 0, 0], "count": 1}, "not both"),
        ({"count": 1025}, "1024"),
        ({"count": 5, "source": "wall"}, "room for 4 wall sources"),
        ({"momenta": [[0.5, 0, 0]]}, "momenta[0][0]"),
        ({"momentum": [1, 0, 0]}, "did you mean 'momenta'"),
        ({"correlators": ["rho"]}, "no correlator 'rho'; there are gamma5"),
        ({"correlators": []}, "nothing to store"),
        ({"correlators": ["nucleon"], "source": "noise"}, "cannot come from a noise source"),
        ({"correlators": ["mesons"], "source": "noise", "dilution": "time"}, 'add "spin"'),
        ({"dilution": ["spin"]}, 'needs source = "noise"'),
        ({"source": "file"}, "needs a file"),
        ({"smear_steps": 4}, "go together"),
        ({"stout_steps": 4, "stout_weight": 0.1}, "give smear_steps"),
        ({"antiquark": 2}, "from 1 to 1"),
        ({"function": "mine"}, "mine.py:measure"),
        ({"function": "absent.py:measure"}, "absent.py does not exist"),
    ],
)
def test_a_bad_table_is_refused_before_any_work(case, table, cause):
    assert cause in case.set(measure=[{"name": "first"}, {"name": "m", **table}]).fails()
    assert not case.folder.exists()


def test_results_need_a_folder(case):
    with pytest.raises(mgsetup.InputError, match="need an output folder"):
        mgsetup.build({"action": {"kappa": 0.1}, "measure": tables()}, gauge=case.links)


def test_a_folder_with_results_can_be_moved_and_scanned(case, tmp_path):
    case.run(measure=tables())
    shutil.move(case.folder, moved := tmp_path / "moved")
    assert computed(result_of("run", moved, "--no-prefect")) == []
    best = result_of("scan", case.file, "--blocks", "2x1x1x2", "--vectors", 4, "--efforts", 0)[
        "best"
    ]
    assert load_setup(best).measure == load_setup(case.file).measure


def test_another_action_has_a_pion(case):
    import tests.actions.laplacian  # noqa: F401

    action, level = {"kind": "laplacian", "hopping": 0.9}, {"block": [2, 2, 2, 2], "vectors": 4}
    case.run(action=action, level=[level], measure=[{"name": "m", "positions": [1, 0, 1, 2]}])
    expected = result_of("solve", case.folder, "--source", "point", "--position", "1,0,1,2")["pion"]
    np.testing.assert_allclose(case.array("measure-m", "pion")[0, 0], expected, rtol=1e-9)


@pytest.mark.parametrize("checkpoints", ["all", "results"])
def test_no_saved_propagator_is_solved_for_twice(case, solves, checkpoints):
    kaon = {**TABLE, "antiquark": 2, "save": True, "smear_steps": 1, "smear_weight": 0.3}
    case.run(action={"kappa": [0.11, 0.09]}, measure=[kaon], checkpoints=checkpoints)
    assert sorted(solves) == pytest.approx([0.09, 0.09, 0.11, 0.11])
    case.run(measure=[kaon, kaon | {"name": "copy"}, kaon | {"name": "unsaved", "save": False}])
    assert len(solves) == 4 and len(case.saved("copy")) == 4
    for name in ("copy", "unsaved", "copy@2", "unsaved@2"):
        original = "measure-m" + name[-2:] * ("@" in name)
        np.testing.assert_array_equal(
            *(case.array(n, "gamma5") for n in (f"measure-{name}", original))
        )
    assert result_of("verify", case.folder)["ok"]
