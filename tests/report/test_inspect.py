import os
import subprocess
import sys

import pytest

from mgsetup.errors import DivergenceError
from mgsetup.stages import null as null_stage
from tests.reference.gauge import plaquette
from tests.support.case import ROOT, STAGES, call, result_of, stages_from, wait_for


def states(path):
    return {s["name"]: (s["state"], s["reason"]) for s in result_of("inspect", path)["stages"]}


@pytest.mark.parametrize("kind", ["hdf5", "ildg", "nersc"])
def test_gauge_file(finished, tmp_path, kind):
    result_of("convert", finished.gauge, tmp_path / "cfg.1", "--format", kind)
    found = result_of("inspect", tmp_path / "cfg.1")
    assert (found["format"], found["dims"]) == (kind, [4, 4, 4, 8])
    assert found["plaquette"] == pytest.approx(plaquette(finished.links), abs=1e-12)


def test_set_up_shows_what_the_manifests_hold(finished):
    found = result_of("inspect", finished.folder)
    assert found["state"] == "verified"
    assert found["iterations"] == finished.manifest("verify")["diagnostics"]["iterations"]
    assert found["setup_seconds"] == pytest.approx(
        sum(finished.manifest(name)["seconds"] for name in STAGES[:-1])
    )
    text = call("inspect", finished.folder)[1]
    for name, stage in zip(STAGES, found["stages"], strict=True):
        assert (stage["name"], stage["state"]) == (name, "done")
        assert stage["bytes"] == finished.data_file(name).stat().st_size
        assert finished.directory(name).name in text
    assert "filter, effort " in text
    null = finished.manifest("null-0")
    passes = 4 * null["diagnostics"]["iterations"]
    assert found["stages"][2]["sites_per_second"] == pytest.approx(512 * passes / null["seconds"])


def test_stage_by_any_of_its_paths(finished):
    paths = finished.folder / "null-1", finished.directory("null-1"), finished.data_file("null-1")
    found, *others = (result_of("inspect", path) for path in paths)
    assert others == [found, found]
    assert found["arrays"]["vectors"]["shape"] == [4, 2, 2, 2, 4, 8]
    assert (found["seed"], found["settings"]["kappa"]) == (1, 0.13)
    text = call("inspect", paths[0])[1]
    for part in ("t, z, y, x, vector, component", found["device"], found["versions"]["numpy"]):
        assert part in text


def test_edited_file_says_why_stages_are_stale(case):
    assert result_of("inspect", case.file)["state"] == "verified"
    case.set(seed=5)
    found = states(case.file)
    assert found["null-0"] == ("stale", "seed changed from 1 to 5")
    assert [name for name in found if found[name][0] == "stale"] == stages_from("null-0")
    old = case.directory("null-0")
    case.run()
    assert result_of("inspect", old)["reason"] == "it belongs to earlier settings"
    assert result_of("inspect", old)["seed"] == 1


def test_new_gauge_content_is_noticed(case):
    os.utime(case.gauge, (1, 1))
    assert "has been modified" in result_of("inspect", case.folder)["notes"][0]
    assert states(case.file)["gauge"][0] == "done"
    case.write_gauge(case.links[::-1])
    assert states(case.file)["gauge"][0] == "stale"


def test_damage_is_named(case):
    case.data_file("coarse-0").unlink()
    found = result_of("inspect", case.folder)
    assert found["state"] == "damaged"
    assert "coarse-0.h5 is missing" in found["problem"]
    assert found["iterations"] is None
    assert states(case.folder)["null-1"][0] == "stale"


def test_during_a_run_and_after_its_failure(case, monkeypatch):
    seen = []

    def diverge(*_, **__):
        # The run publishes its status from a thread.
        wait_for(lambda: states(case.folder)["null-0"][0] == "running", 30)
        seen.append(result_of("inspect", case.folder))
        raise DivergenceError("it diverged")

    monkeypatch.setattr(null_stage, "null_space", diverge)
    case.set(seed=2).fails(1)
    assert (seen[0]["state"], seen[0]["stages"][2]["state"]) == ("running", "running")
    after = result_of("inspect", case.folder)
    assert (after["state"], after["stages"][2]["state"]) == ("failed", "failed")
    assert after["problem"].startswith("null-0: it diverged")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("absent", "no such file"),
        ("absent.toml", "cannot read"),
        (".", "not a set-up folder"),
        ("out/null-7", "no stage 'null-7'; there are gauge, ghost"),
        ("out/mgsetup.json", "not a gauge file"),
    ],
)
def test_bad_paths(finished, path, message):
    status, _, err = call("inspect", finished.file.parent / path)
    assert status == 2
    assert message in err


def test_loads_nothing_heavy(finished, ensemble):
    script = (
        "import sys; from mgsetup.cli import main\n"
        "assert not any(main(['inspect', path]) for path in sys.argv[1:])\n"
        "print({'prefect', 'numba', 'cupy', 'matplotlib', 'mpi4py', 'scipy'} & set(sys.modules))"
    )
    paths = finished.gauge, finished.file, finished.folder, finished.folder / "verify", ensemble
    command = [sys.executable, "-c", script, *paths]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "set()"
