"""How a pass keeps an ensemble's jobs in the queue of a mock, where none ever runs."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from mgsetup.ensemble.batch_job import BoardDesk
from mgsetup.ensemble.board import Board
from mgsetup.ensemble.passes import Pass
from mgsetup.ensemble.settings import load_ensemble
from mgsetup.jobs import slurm as launcher
from mgsetup.jobs.attempts import Attempts
from mgsetup.jobs.job import Job
from mgsetup.jobs.launchers import Worker
from mgsetup.storage.documents import read_document
from tests.support.case import BACKEND, wait_for
from tests.support.mock_slurm import MockSlurm

FAST = {"poll_seconds": 0.1, "save_seconds": 1}
BAD = {"state": "failed", "message": "bad", "final": True}


@pytest.fixture
def slurm(monkeypatch, campaign):
    monkeypatch.setattr(subprocess, "run", mock := MockSlurm())
    monkeypatch.setattr(launcher, "SAVING_SECONDS", 0.1)
    campaign.add(1, 2, 3)
    campaign.set(slurm=FAST).policy(at_once=2)
    return mock


@contextmanager
def leaving_jobs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launcher._BatchJob, "end", lambda *arguments: None)
        patch.setattr(Board, "clear", lambda self: None)
        yield


@contextmanager
def passing(campaign, jobs, killed=False, **options):
    """Yields once the pass follows so many jobs. One that is `killed` leaves them behind."""
    stop, said = threading.Event(), []
    options |= {"say": said.append, "should_stop": stop.is_set}
    plain = Pass(load_ensemble(campaign.file), BACKEND, **options)
    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(plain.run)
        try:
            wait_for(lambda: sum(s.startswith(("submitted", "re-att")) for s in said) >= jobs, 30)
            yield outcome
        finally:
            with leaving_jobs() if killed else pytest.MonkeyPatch.context():
                stop.set()
                outcome.result()


def desk_in(campaign, place):
    """That of the job in this place, as if it had begun."""
    job = read_document(launcher.submission_path(Board(campaign.output).place(place)), Job)
    return closing(BoardDesk(job, threading.Event()))


def test_jobs_are_taken_over_replaced_and_thinned_out(campaign, slurm, monkeypatch):
    for name in ("SQUEUE_PARTITION", "SCANCEL_PARTITION", "SBATCH_ARRAY_INX"):
        monkeypatch.setenv(name, "1,2")
    campaign.set(slurm=FAST | {"options": ["-Meast"]})
    for retries in (1, 2):
        with passing(campaign.policy(at_once=2, retries=retries), 2, killed=True):
            assert (slurm.submitted, [each[0] for each in slurm.active()]) == (2, ["east"] * 2)
    with passing(campaign.policy(at_once=1), 1, killed=True):
        assert (slurm.submitted, len(slurm.active())) == (2, 1)
    with passing(campaign.set(slurm=FAST).policy(at_once=9), 3):
        assert (slurm.submitted, [each[0] for each in slurm.active()]) == (5, ["home"] * 3)
    assert slurm.active() == []


def test_a_pass_with_no_work_for_them_ends_the_jobs_of_a_killed_one(campaign, slurm):
    with passing(campaign, 2, killed=True):
        pass
    for number in (1, 2, 3):
        campaign.gauge(number).unlink()
    campaign.run()
    assert slurm.active() == []


def test_no_job_is_queued_for_bad_input_or_beside_a_configurations_own(campaign, slurm):
    campaign.gauge(1).write_text("no gauge field, but long enough")
    ensemble = load_ensemble(campaign.file)
    queued, followed = (Job(setup=ensemble.setup(f"cfg_{n}", campaign.gauge(n))) for n in (2, 3))
    with leaving_jobs(), Attempts(queued):
        pass
    with Attempts(followed), passing(campaign, 1):
        assert [each.state for each in slurm.records] == ["CANCELLED", "PENDING", "PENDING"]
        assert list(campaign.states().values()) == ["failed", "waiting", "waiting"]
        assert "another run is following" in campaign.members()["cfg_3"].message


def test_a_refused_submission_is_tried_again_by_the_next_pass(campaign, slurm):
    slurm.deaf = {"sbatch"}
    assert "sbatch: error" in campaign.run(status=1)["configurations"][2]["message"]
    slurm.deaf = set()
    with passing(campaign, 2):
        assert set(campaign.states().values()) == {"waiting"}


def test_jobs_that_never_begin_are_resubmitted_within_the_limit(campaign, slurm):
    with passing(campaign.set(slurm=FAST | {"resubmissions": 1}).policy(at_once=1), 1) as outcome:
        for count in (1, 2):
            wait_for(lambda count=count: len(slurm.records) == count, 30)
            slurm.records[-1].state = "CANCELLED"
        assert "gave up after 2 attempts" in outcome.result(30).failed[0].message


def test_a_silent_controller_costs_no_job_its_work(campaign, slurm):
    with passing(campaign, 2, killed=True):
        pass
    slurm.deaf = {"squeue"}
    campaign.run(status=1)
    assert slurm.submitted == 2
    with desk_in(campaign, 1) as desk:
        assert desk.take().name == "cfg_1"


def test_each_configuration_is_taken_once_and_a_failure_outlasts_the_pass(campaign, slurm):
    campaign.add(*range(4, 41))
    with passing(campaign.policy(at_once=4), 4, killed=True):
        pass

    def work(place):
        with desk_in(campaign, place) as desk:
            for task in iter(desk.take, None):
                desk.upcoming()
                desk.conclude(task, BAD)
                yield task.name

    with ThreadPoolExecutor(4) as threads:
        taken = [name for each in threads.map(list, map(work, (1, 2, 3, 4))) for name in each]
    assert sorted(taken) == sorted(campaign.states())
    assert set(campaign.states().values()) == {"failed"}
    with passing(campaign, 4, retry_failed=True), desk_in(campaign, 1) as desk:
        assert (desk.take().name, desk.upcoming().name) == ("cfg_1", "cfg_2")


def test_a_configuration_that_stops_every_job_is_given_up_alone(campaign, slurm):
    ensemble = load_ensemble(campaign.set(slurm=FAST | {"resubmissions": 1}).file)
    with passing(campaign, 2):
        for last in (False, False, True):
            with desk_in(campaign, 1) as desk:
                task = desk.take()
                job = Job(setup=ensemble.setup(task.name, task.gauge))
                attempts = Attempts(job, retries=0, worker=Worker())
                desk.follow(task, attempts)
                assert (task.name, bool(attempts.failure)) == ("cfg_1", last)
                # Slurm's warning, and then its SIGKILL.
                desk._stop.set()
                attempts.stoppers[0]()
        assert attempts.failure.message == "gave up after 2 attempts: its job was stopped"
