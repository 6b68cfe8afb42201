"""A worker that is told what to do."""

from contextlib import closing

import psutil
import pytest

from mgsetup.config.file import load_setup
from mgsetup.errors import InputError
from mgsetup.jobs.attempts import Attempts
from mgsetup.jobs.failure import JobFailedError
from mgsetup.jobs.job import Job
from mgsetup.jobs.launchers import Worker
from mgsetup.jobs.session import open_session
from mgsetup.jobs.spawning import spare_worker
from mgsetup.jobs.worker import EVERYTHING
from tests.support.case import BACKEND, ENDLESS, computed, has_ended, stages_from, wait_for


@pytest.mark.parametrize("ranks", [1, 2])
def test_one_worker_opens_one_session_after_another(case, ranks):
    processes = set()
    with closing(Worker(ranks)) as worker:
        for seed in (1, 2, 3):
            setup = load_setup(case.set(seed=seed, output=f"seed-{seed}").file)
            job = Job(setup=setup, backend=BACKEND, grid=(1, 1, 1, ranks), upcoming=case.gauge)
            with Attempts(job, worker=worker) as attempts:
                attempts.ask(EVERYTHING)
                processes.add(psutil.Process(attempts.wait().pid))
    [process] = processes
    wait_for(lambda: has_ended(process), 20)
    assert computed(case.run(seed=2, output="seed-2")) == []
    assert (case.array("gauge", "gauge") == case.links).all()


def _new_children(earlier):
    return set(psutil.Process().children()) - earlier


def test_a_spare_worker_takes_the_first_job_or_is_ended(case):
    earlier = set(psutil.Process().children())
    with spare_worker():
        assert _new_children(earlier)
    assert not _new_children(earlier)
    with spare_worker():
        [spare] = _new_children(earlier)
        with open_session(load_setup(case.file), BACKEND) as session:
            session.run("gauge")
            assert session.attempts.status.pid == spare.pid


def test_a_session_makes_only_what_is_asked_for(case):
    with open_session(load_setup(case.file), BACKEND) as session:
        assert session.run("null-0").figures["iterations"] > 0
        with pytest.raises(InputError, match="level must be from 0 to 1"):
            session.stages_for("null", 2)
    assert computed(case.run()) == stages_from("transfer-0")


def test_an_abandoned_job_saves_its_work_and_a_killed_one_is_named(case):
    setup = load_setup(case.set(**ENDLESS).file)
    with pytest.raises(KeyboardInterrupt), open_session(setup, BACKEND) as session:
        session.run_ahead()
        wait_for(lambda: case.is_in("null-0"))
        raise KeyboardInterrupt
    assert session.attempts.job.failure().exit_status == 75
    assert list(case.folder.glob("null-0/*partial*/manifest.json"))

    with open_session(setup, BACKEND) as session:
        psutil.Process(session.attempts.wait(lambda status: bool(status.stages)).pid).kill()
        with pytest.raises(JobFailedError, match="ended by signal 9"):
            session.run("verify")


def test_a_session_knows_that_it_is_done_after_another_run_has_used_the_folder(case):
    case.run()
    with open_session(load_setup(case.file), BACKEND) as session:
        wait_for(lambda: (status := session.attempts.job.status()) and status.done)
        case.run()
        assert session.run("verify").status == "reused"


def test_debugging_shows_the_workers_traceback(case, monkeypatch, capfd):
    monkeypatch.setenv("MGSETUP_DEBUG", "1")
    case.write_gauge(0.9 * case.links)
    with pytest.raises(InputError), open_session(load_setup(case.file), BACKEND) as session:
        session.run("gauge")
    assert "in checked_gauge" in capfd.readouterr().err
