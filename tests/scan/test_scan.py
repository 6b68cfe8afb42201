import os
import signal
import tomllib
from itertools import product

import pytest

from mgsetup.config.file import load_setup, validated
from mgsetup.config.setup import Setup
from mgsetup.scan import trials
from mgsetup.scan.best import setup_text
from mgsetup.scan.candidates import QudaRules, candidates_of
from tests.support.case import BACKEND, LEVELS, Case, call, contents, result_of

ONE = "--blocks", "2x2x2x2", "--vectors", 4, "--efforts", 0, "--backend", BACKEND


def test_scan_shares_ranks_and_writes_a_file_that_runs(case, tmp_path, monkeypatch):
    outcomes, run_setup = [], trials.run_setup

    def recording(*args, **kwargs):
        outcomes.append(run_setup(*args, **kwargs))
        return outcomes[-1]

    monkeypatch.setattr(trials, "run_setup", recording)
    before, best = contents(tmp_path), tmp_path / "some 'where' else" / "best.toml"
    found = result_of(
        *("scan", case.file, "--blocks", "2x2x2x2", "3x2x2x2", "4x2x2x2", "--vectors", 4, 6),
        *("--efforts", 0, "--solves", 7, "--backend", BACKEND, "-o", best),
    )
    assert contents(tmp_path) == before | {str(best.relative_to(tmp_path)): None}
    assert [each["block"] for each in found["skipped"]] == [[3, 2, 2, 2]] * 2
    assert "x can be 1, 2, 4" in found["skipped"][0]["reason"]

    ranking = found["ranking"]
    assert "QUDA" in found["warnings"][0]
    costs = [each["setup_seconds"] + 7 * each["solve_seconds"] for each in ranking]
    assert [each["cost"] for each in ranking] == costs == sorted(costs)
    [sharing] = [e for e in ranking if (e["block"][0], e["vectors"]) == (4, 4)]
    assert sharing["shared"] == ["gauge", "ghost", "null-0"]
    first, second = (each.provenance for each in outcomes[:2])
    own = sum(second[name].seconds for name in second if name not in (*sharing["shared"], "verify"))
    shared = sum(first[name].seconds for name in sharing["shared"])
    assert sharing["setup_seconds"] == pytest.approx(own + shared)

    moved = best.rename(tmp_path / "moved.toml")
    output = result_of("run", moved, "--no-prefect")["output"]
    made = result_of("inspect", output)
    assert output != str(case.folder)
    assert made["iterations"] == ranking[0]["iterations"]
    for name in ("block", "vectors"):
        assert made["levels"][0][name] == ranking[0][name]


def test_refuses_before_any_work(finished, tmp_path, monkeypatch):
    monkeypatch.delattr(trials, "run_setup")
    mine = tmp_path / "mine.toml"
    mine.write_text("mine")
    for more, message in [
        (["-o", mine], "--force"),
        (["--blocks", "3x3x3x3"], "no candidate fits"),
        (["--client", "quda", "--vectors", 4], "takes 6, 24 or 32 vectors, not level 0's 4"),
        (["--client-grid", "3x1x1x1"], "the client's grid 3x1x1x1 does not fit"),
        (["--level", 2], "level 2 has no vectors"),
        (["--vectors", *range(1, 129), "--efforts", 0, 1, 2, 3], "at most 1000"),
    ]:
        status, _, err = call("scan", finished.file, *more)
        assert status == 2
        assert message in err
    assert mine.read_text() == "mine"


def test_bad_field_ends_the_scan_as_bad_input(tmp_path):
    case = Case(tmp_path)
    case.write_gauge(2 * case.links)
    status, _, err = call("scan", case.file, *ONE)
    assert status == 2
    assert "unitary" in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gauge.h5", "setup.toml"]


def test_signal_keeps_the_ranking_and_removes_the_scratch(tmp_path, monkeypatch):
    case, clean = Case(tmp_path), trials.clean_folder

    def clean_and_signal(folder, **options):
        clean(folder, **options)
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(trials, "clean_folder", clean_and_signal)
    status, out, err = call("scan", case.file, *ONE, "--efforts", 1)
    assert status == 1
    assert "stopped after 1 candidate;" in err
    assert "rank" in out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gauge.h5", "setup.toml"]


def test_defaults_surround_the_set_up_and_fit(tmp_path):
    found = candidates_of(load_setup(Case(tmp_path, (8, 8, 8, 16), level=None).file))
    assert len(found) == 27
    assert not any(each.misfit for each in found)
    assert {each.block for each in found} == {(2, 4, 4, 4), (4, 4, 4, 4), (4, 4, 4, 8)}
    assert {each.vectors for each in found} == {16, 24, 32}
    assert {each.effort for each in found} == {0, 1, 2}


@pytest.mark.parametrize(
    ("grid", "blocks"),
    [
        ((1, 1, 1, 1), {(2, 4, 4, 4), (4, 4, 4, 4), (4, 4, 4, 8)}),
        ((1, 1, 2, 1), {(4, 4, 2, 4), (4, 4, 2, 8)}),
    ],
)
def test_for_quda_the_defaults_keep_to_its_rules_on_its_grid(grid, blocks, tmp_path):
    setup = load_setup(Case(tmp_path, (8, 8, 8, 16), level=[{"block": [4] * 4}]).file)
    found = candidates_of(setup, efforts=[0], rules=QudaRules(grid, binding=True))
    fitting = {(each.block, each.vectors) for each in found if not each.misfit}
    assert fitting == set(product(blocks, (6, 24, 32)))


def test_a_winner_that_quda_cannot_take_is_named_or_left_out(case):
    scan = "scan", case.set(level=LEVELS[:1]).file, *ONE, "--force"
    status, out, _ = call(*scan)
    assert status == 0
    assert "warning: a stock QUDA build takes 6, 24 or 32 vectors, not level 0's 4" in out
    assert "--client quda" in out
    found = result_of(*scan, "--vectors", 6, "--client", "quda")
    assert [[each["vectors"] for each in found[part]] for part in ("ranking", "skipped")] == [
        [6],
        [4],
    ]
    assert found["warnings"] == []


def test_coarse_level_varies_alone(finished):
    setup = load_setup(finished.file)
    found = candidates_of(setup, 1)
    assert {each.setup.level[0] for each in found} == {setup.level[0]}
    assert {each.setup.level[1].vectors for each in found} == {2, 4, 6}


@pytest.mark.parametrize(
    "action",
    [
        {"mass": -0.5, "mu": 1e-5, "stout_steps": 0, "stout_weight": 0.1},
        {"kappa": [0.13, 0.131], "boundary_angles": [0, 0, 0.5, 1], "parity": "odd"},
    ],
)
def test_written_file_keeps_every_setting(action):
    settings = {
        "gauge": '/a "b" \\ \t\x1bü 𝄞/cfg.h5',
        "links": 12,
        "action": action,
        "vectors": {"kappa": 0.132},
        "slurm": {"time": "2:00:00", "setup": ["module load 'a'\nb"]},
        "level": [{"block": [2, 2, 2, 4], "effort": 0.5}, {"tolerance": 1e-7, "mu_factor": 3}],
    }
    setup = validated(Setup, settings)
    assert validated(Setup, tomllib.loads(setup_text(setup))) == setup
