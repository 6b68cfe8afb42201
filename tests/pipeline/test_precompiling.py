"""Kernels are compiled ahead on request and beside a first run, which nothing of that can harm."""

import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

from mgsetup.config.file import load_setup
from mgsetup.kernels.cuda import nvrtc
from mgsetup.kernels.cuda.cache import Binaries
from mgsetup.multigrid import stretches
from mgsetup.pipeline import precompiling
from mgsetup.pipeline.opening import local_session
from tests.actions.test_mobius_setups import MOBIUS
from tests.reference.gauge import random_links
from tests.support.case import LEVELS, Case, call, result_of, wait_for

MEASURE = [
    {"name": "m", "correlators": ["mesons", "nucleon"], "smear_steps": 1, "smear_weight": 0.2}
]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MGSETUP_CACHE", str(tmp_path / "cache"))
    return Binaries(90).folder


@pytest.fixture
def quick_compiler(monkeypatch):
    monkeypatch.setattr(nvrtc, "compiled", lambda source, architecture: source[:200].encode())


@pytest.fixture
def helpers(monkeypatch):
    """Those that runs start, which take the CPU for an H100 in a roomy host."""
    started, start = [], precompiling._start_helper
    monkeypatch.setattr(precompiling, "architecture_of", lambda backend: 90)
    monkeypatch.setattr(precompiling, "NICENESS", 0)
    monkeypatch.setattr(precompiling, "own_cores", lambda comm: 2)
    monkeypatch.setattr(precompiling, "free_host_bytes", lambda: 1 << 40)
    monkeypatch.setattr(
        precompiling, "_start_helper", lambda order: started.append(start(order)) or started[-1]
    )
    return started


def compiled(case, *flags):
    return result_of("compile", case.file, "--architecture", "sm_90", *flags)


@pytest.mark.parametrize(
    "settings",
    [
        {"measure": MEASURE, "level": [{**LEVELS[0], "deflate": 4}]},
        {"action": {"kind": "hisq", "mass": 0.1}, "level": [{"block": [4] * 4, "vectors": 8}]},
        {"action": MOBIUS, "level": [{"vectors": 8}]},
    ],
)
def test_compile_rehearses_every_stage_and_writes_only_the_cache(
    case, cache, quick_compiler, settings
):
    found = compiled(case.set(**settings))
    assert (found["notes"], found["cache"]) == ([], str(cache))
    assert 40 < found["compiled"] == found["kernels"] == len(list(cache.glob("*.cubin")))
    assert not case.folder.exists()


def test_compile_takes_hisq_on_links_rounded_to_single_precision(case, quick_compiler):
    case.write_gauge(random_links((4, 4, 4, 4), 1, 0.3).astype(np.complex64))
    case.set(action={"kind": "hisq", "mass": 0.1}, level=[{"block": [4] * 4, "vectors": 8}])
    assert compiled(case)["notes"] == []


@pytest.mark.parametrize("action", [{"kind": "hisq", "mass": 0.1}, MOBIUS])
def test_compile_meets_the_polynomial_of_the_races_cg(case, quick_compiler, monkeypatch, action):
    monkeypatch.setattr(stretches, "NarrowInverse", watched := Mock(wraps=stretches.NarrowInverse))
    compiled(case.set(action=action, level=[{"block": [4] * 4, "vectors": 8}]))
    watched.assert_called_once()


def test_a_batch_job_gets_the_kernels_of_its_ranks(case, quick_compiler):
    compiled(case.set(level=LEVELS[:1]))
    assert compiled(case, "--grid", "1x1x1x2")["compiled"] > 0
    assert compiled(case.set(slurm={"gpus_per_node": 2}))["compiled"] == 0


@pytest.mark.parametrize(
    ("architecture", "message"), [("75", "architectures are 80, "), ("H100", "such as 90")]
)
def test_an_unknown_architecture_is_bad_input(case, architecture, message):
    status, _, err = call("compile", case.file, "--architecture", architecture)
    assert status == 2 and message in err


def test_the_compilers_complaint_is_passed_on():
    with pytest.raises(nvrtc.CompilerError, match="nonsense"):
        nvrtc.compiled("int x = nonsense;", 90)


def test_a_helper_fills_the_cache_and_ends_with_its_session(case, cache, helpers):
    with local_session(load_setup(case.file), "cpu"):
        [helper] = helpers
        wait_for(lambda: list(cache.glob("*.cubin")) or helper.poll() is not None)
        assert helper.poll() is None
    assert helper.poll() is not None and not list(cache.glob("*.done"))


def test_other_links_need_no_helper_once_the_cache_is_full(case, tmp_path, helpers, quick_compiler):
    compiled(case.set(level=LEVELS[:1]))
    other = Case(tmp_path / "other", level=LEVELS[:1], seed=5)
    with local_session(load_setup(other.file), "cpu"):
        assert helpers == []


@pytest.mark.parametrize("fault", ["no Python", "crash", "closed cache"])
def test_a_run_outlives_any_failure_to_compile_ahead(case, cache, helpers, monkeypatch, fault):
    if fault == "closed cache":
        cache.parents[1].touch()
    else:
        monkeypatch.setattr(sys, "executable", "false" if fault == "crash" else str(cache))
    with local_session(load_setup(case.file), "cpu") as session:
        session.run("ghost")
    np.testing.assert_array_equal(case.array("gauge", "gauge"), case.links)
    assert [type(each) for each in helpers] == [subprocess.Popen] * (fault == "crash")
