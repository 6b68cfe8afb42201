"""Batch jobs on a real Slurm, without Prefect."""

import signal
import sys
from pathlib import Path

from mgsetup.config.file import load_setup
from mgsetup.jobs.batch_script import job_script, sbatch_options
from mgsetup.jobs.job import Job
from tests.support.campaign import AWKWARD, running
from tests.support.case import STAGES, Case, computed, finish
from tests.support.prefect_server import eventually

FAST = {"poll_seconds": 0.3}


def test_run_submits_a_job_with_its_set_up_lines(tmp_path, cluster):
    lines = ["export GREETING='a b'", 'echo "$GREETING $SLURM_NTASKS" > greeting']
    slurm = {**FAST, "partition": "p", "setup": lines, "ranks_per_node": 2, "mpi": "mpiexec"}
    slurm["setup"].append(f'PATH="{Path(sys.executable).parent}:$PATH"')
    case = Case(tmp_path / AWKWARD, slurm=slurm)
    result = case.run()
    assert (computed(result), sorted(result["grid"])) == (STAGES, [1, 1, 1, 2])
    assert (case.folder / "greeting").read_text() == "a b 2\n"
    assert not list(tmp_path.rglob("c"))
    eventually(lambda: list(cluster.jobs(case.folder).values()) == ["COMPLETED"], 60)


def test_a_gpu_job_asks_for_its_gpus_and_insists_on_them(tmp_path):
    slurm = {"account": "lqcd", "nodes": 2, "gpus_per_node": 4, "options": "--qos=long"}
    job = Job(setup=load_setup(Case(tmp_path, slurm=slurm).file))
    wanted = "--account=lqcd --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --qos=long"
    assert set(wanted.split()) < set(sbatch_options(job.setup.slurm, job))
    script = job_script(job.setup.slurm, job)
    assert "--ntasks=8" in script and '"backend":"cuda"' in script


def test_mistakes_are_named_before_any_job(tmp_path, cluster, monkeypatch):
    case = Case(tmp_path, slurm={"partition": "nowhere"})
    assert "invalid partition" in case.fails()
    assert "3 ranks cannot share" in case.set(slurm={"ranks_per_node": 3}).fails()
    assert not cluster.jobs(case.folder)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "not on PATH" in case.set(slurm={}).fails()


def test_a_queued_job_is_followed_by_one_and_replaced_for_new_settings(tmp_path, cluster):
    case = Case(tmp_path, slurm={**FAST, "partition": "closed"})

    def states():
        return list(cluster.jobs(case.folder).values())

    shell = {"SQUEUE_PARTITION": "p", "SCANCEL_PARTITION": "p", "SBATCH_ARRAY_INX": "1-3"}
    with running(*case.command, environment=shell):
        eventually(states)
        assert "another run is following" in case.fails(1)
    with running(*case.set(seed=2).command, environment=shell) as second:
        eventually(lambda: states() == ["CANCELLED", "PENDING"], 90)
        second.send_signal(signal.SIGINT)
        finish(second, 75)
    assert states() == ["CANCELLED", "CANCELLED"]
