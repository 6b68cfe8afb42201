"""An ensemble's batch jobs on a real Slurm, without Prefect."""

import json
import os
import signal

from tests.support.campaign import running
from tests.support.case import finish, flip_bit, wait_for
from tests.support.prefect_server import eventually

FAST = {"poll_seconds": 0.3}


def test_one_job_outlives_its_pass_a_bad_file_and_a_crash(campaign, cluster):
    campaign.add(1, 2, 3, 4, 5)
    flip_bit(campaign.gauge(2), -1001)
    campaign.crash(3, 1)
    campaign.hold(1, 5)
    campaign.set(slurm=FAST).policy(at_once=1, retries=1)
    with running(*campaign.command, "--no-prefect"):
        campaign.await_visit(1)
    campaign.release(1)
    campaign.await_visit(5)
    expected = ["done", "failed", "done", "done", "running"]
    wait_for(lambda: list(campaign.states().values()) == expected, 30)

    campaign.add(6)
    with running(*campaign.command, "--no-prefect", "--json") as second:
        wait_for(lambda: "cfg_6" in (campaign.output / "mgsetup.jobs/order.json").read_text())
        campaign.release(5)
        out, err = finish(second, 1)
    [number] = cluster.jobs(campaign.output)
    assert f"re-attached to Slurm job {number}" in err
    result = json.loads(out)
    assert (result["computed"], result["failed"]) == (["cfg_5", "cfg_6"], ["cfg_2"])
    members = campaign.members()
    assert [each.attempts for each in members.values()] == [1, 1, 2, 1, 1, 1]
    assert "unitar" in members["cfg_2"].message
    assert len({campaign.visits(n)[-1]["pid"] for n in (3, 4, 5, 6)}) == 1
    assert [path.name for path in (campaign.output / "mgsetup.jobs").iterdir()] == ["job-1"]


def test_two_jobs_share_the_work_and_one_that_dies_costs_an_attempt(campaign, cluster):
    campaign.add(1, 2, 3, 4)
    campaign.hold(1)
    campaign.set(slurm=FAST).policy(at_once=2, retries=0)
    with running(*campaign.command, "--no-prefect", "--json") as process:
        campaign.await_visit(1)
        wait_for(lambda: list(campaign.states().values()).count("done") == 3)
        assert len(cluster.jobs(campaign.output)) == 2
        eventually(lambda: "COMPLETED" in cluster.jobs(campaign.output).values())
        statuses = campaign.output.glob("mgsetup.jobs/job-*/mgsetup.status.json")
        [pid] = (s["pid"] for s in (json.loads(p.read_text()) for p in statuses) if not s["done"])
        os.kill(pid, signal.SIGKILL)
        out, _ = finish(process, 1)
    assert json.loads(out)["failed"] == ["cfg_1"]
    assert campaign.members()["cfg_1"].message == "its job ended without a word"
    assert [len(campaign.visits(n)) for n in (1, 2, 3, 4)] == [1, 1, 1, 1]


def test_a_time_out_ends_one_attempt_and_not_the_job(campaign, cluster):
    campaign.add(1)
    campaign.hold(1)
    campaign.set(slurm=FAST).policy(retries=1, timeout_minutes=0.002).run(status=1)
    assert campaign.members()["cfg_1"].message.startswith("gave up after 2 attempts: timed out")
    assert len(cluster.jobs(campaign.output)) == 1


def test_a_job_that_dies_before_any_work_is_retried_and_its_log_shown(campaign, cluster):
    campaign.add(1, 2)
    campaign.set(slurm={**FAST, "setup": ["no-such-module"]})
    assert campaign.policy(retries=1, at_once=1).run(status=1)["failed"] == ["cfg_1", "cfg_2"]
    assert "no-such-module: command not found" in campaign.members()["cfg_1"].message
    assert list(cluster.jobs(campaign.output).values()) == ["FAILED", "FAILED"]


def test_a_running_job_is_replaced_for_new_settings_and_stopped_with_its_pass(campaign, cluster):
    campaign.add(1)
    campaign.hold(1)
    with running(*campaign.set(slurm=FAST).command, "--no-prefect"):
        campaign.await_visit(1)
    with running(*campaign.set(seed=2).command, "--no-prefect") as second:
        campaign.await_visit(1, 2)
        assert list(cluster.jobs(campaign.output).values()) == ["FAILED", "RUNNING"]
        second.send_signal(signal.SIGTERM)
        finish(second, 75)
    assert campaign.states() == {"cfg_1": "partial"}
    eventually(lambda: list(cluster.jobs(campaign.output).values()) == ["FAILED", "FAILED"], 30)


def test_a_job_near_its_time_limit_saves_and_is_replaced(campaign, cluster):
    """Slurm looks at time limits every 30 s, and this job is due at the first look."""
    campaign.add(1)
    campaign.hold(1)
    campaign.set(slurm={**FAST, "time": "0:10:00", "save_seconds": 599}).policy(retries=0)
    with running(*campaign.command, "--no-prefect", "--json") as process:
        campaign.await_visit(1, 2)
        campaign.release(1)
        out, err = finish(process)
    assert " of 10: stopped in null-1" in err
    assert json.loads(out)["computed"] == ["cfg_1"]
    assert campaign.last_job(1)["coarse-0"] == "reused"
    assert len({visit["SLURM_JOB_ID"] for visit in campaign.visits(1)}) > 1
    assert "TIMEOUT" not in cluster.jobs(campaign.output).values()
