"""Flows on a real Prefect server, whose jobs run on a real Slurm."""

from tests.cluster.server import eventually
from tests.ensemble.campaign import GATE, running
from tests.pipeline.case import Case, finish, flip_bit, start

TWO_RANKS = {"poll_seconds": 0.3, "ranks_per_node": 2, "mpi": "pmi2"}


def test_a_killed_orchestrator_re_attaches_and_a_cancelled_job_resumes(campaign, cluster, server):
    campaign.add(1, 2)
    flip_bit(campaign.gauge(1), -1001)
    campaign.hold(2)
    campaign.set(slurm=TWO_RANKS)
    folder = campaign.folder(2)
    with running(*campaign.command, environment=server.environment):
        campaign.await_visit(2)
        [killed] = eventually(lambda: server.setups(folder))
        eventually(lambda: server.tasks(killed).get("null-1") == "RUNNING")
        eventually(lambda: campaign.states()["cfg_1"] == "failed")
    [(number, state)] = cluster.jobs(folder).items()
    assert state == "RUNNING"
    assert not [name for name in campaign.visits(2)[0] if name.startswith("PREFECT")]

    with running(*campaign.command, environment=server.environment) as second:
        eventually(
            lambda: len(server.setups(folder)) == 2 and server.tasks(server.setups(folder)[1])
        )
        assert list(cluster.jobs(folder)) == [number]
        cluster("scancel", number)
        campaign.await_visit(2, 2)
        campaign.release(2)
        out, _ = finish(second, 1)
    assert f"cfg_2: re-attached to Slurm job {number}" in out
    assert "cfg_2: resubmission 1 of 10: stopped in null-1" in out
    assert out.splitlines()[-1] == "1 of 2 done (1 new), 1 failed: cfg_1"
    assert campaign.last_job(2)["coarse-0"] == "reused"
    assert len(cluster.jobs(campaign.folder(1))) == 1

    passes, setups = server.passes(campaign), server.setups(folder)
    assert [run["state_type"] for run in passes] == ["CRASHED", "FAILED"]
    assert [run["state_type"] for run in setups] == ["CRASHED", "COMPLETED"]
    assert server.tasks(killed)["null-1"] == "CRASHED"
    server.await_all_stages(setups[1])
    assert setups[1]["parent_task_run_id"] in [
        t["id"] for t in server.of_run("task_runs", passes[1])
    ]
    [corrupt] = server.setups(campaign.folder(1))
    assert corrupt["state_type"] == "FAILED" and "unitar" in corrupt["state"]["message"]
    for run, words in ((passes[1], "unitar"), (setups[1], "coarse-1")):
        artifacts = server.artifacts(run)
        assert artifacts["progress"] == 100 and words in artifacts["markdown"]


def test_cancelling_a_flow_cancels_its_jobs(campaign, cluster, server):
    campaign.add(1, 2, 3)
    campaign.hold(1, 2, 3)
    campaign.set(slurm={"poll_seconds": 0.3}).policy(at_once=2)

    def live(number):
        return {"PENDING", "RUNNING"} & set(cluster.jobs(campaign.folder(number)).values())

    with running(*campaign.command, environment=server.environment) as process:
        campaign.await_visit(1)
        campaign.await_visit(2)
        assert not cluster.jobs(campaign.folder(3))
        server.set_state(server.setups(campaign.folder(1))[0], "CANCELLED")
        campaign.await_visit(3)
        assert live(2) and not live(1)
        server.set_state(server.passes(campaign)[0], "CANCELLING")
        finish(process, 75)
    assert not live(2) and not live(3)
    assert set(campaign.states().values()) == {"partial"}
    runs = server.passes(campaign) + [server.setups(campaign.folder(n))[0] for n in (1, 2, 3)]
    assert {run["state_type"] for run in runs} == {"CANCELLED"}


def test_a_single_batch_run_shows_every_stage(tmp_path, cluster, server):
    case = Case(tmp_path, slurm={"poll_seconds": 0.3})
    out, _ = finish(start("run", case.file, environment=server.environment, python_path=GATE))
    assert "submitted as Slurm job" in out and "9 stages computed" in out
    [run] = server.setups(case.folder)
    server.await_all_stages(run)
