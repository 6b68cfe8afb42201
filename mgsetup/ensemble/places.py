"""An ensemble's batch jobs, as the login node sees them: one after another in each place."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mgsetup.ensemble.board import Board
from mgsetup.jobs.attempts import FOLDER_POLL_SECONDS
from mgsetup.jobs.failure import Failure, describe
from mgsetup.jobs.job import Job
from mgsetup.jobs.slurm import SlurmLauncher, submission_path
from mgsetup.storage.documents import new_token, read_quietly

Say = Callable[[str], None]
MOST_COMMANDS = 16
"""That wait for Slurm at one time."""
_NO_WORK = Failure(kind="interrupted", message="the job found nothing to take")


class Place:
    """Its folder stands in for a set-up's, so that its jobs are found and stopped as those are."""

    def __init__(self, model: Job, folder: Path, say: Say) -> None:
        assert model.setup.slurm
        setup = model.setup.model_copy(update={"output": folder})
        self.job = model.model_copy(update={"setup": setup})
        self.is_filled = False
        self._launcher = SlurmLauncher(model.setup.slurm, say)

    def take_over(self) -> None:
        """The job that a killed pass has left, if it has our settings. Any other is ended."""
        live = self._launcher.live_job(self.job)
        self.job, self.is_filled = live or self.job, bool(live)

    def see_through(self, is_wanted: Callable[[], bool]) -> Failure:
        """Follows the job that was taken over, or a new one, and says how it ended."""
        if not self.is_filled:
            self.job.folder.path.mkdir(exist_ok=True)
            self.job = self.job.model_copy(update={"id": new_token()})
            # The last may not have left the queue yet.
            self._launcher.live_job(self.job, keep=False)
        self.is_filled, pause = False, min(self._launcher.slurm.poll_seconds, FOLDER_POLL_SECONDS)
        with self._launcher.launch(self.job) as batch:
            while is_wanted():
                # In this order, so that the last words of a job just ended are not missed.
                alive, failure, status = batch.is_alive(), self.job.failure(), batch.status()
                if status and status.done:
                    break
                if failure or not alive:
                    return failure or batch.explain_end()
                time.sleep(pause)
        return _NO_WORK


def end_job_in(folder: Path, say: Say) -> Failure | None:
    """Whatever job was submitted for this folder. Says why it may live on, if it may."""
    try:
        stored = read_quietly(submission_path(folder), Job)
        if stored and stored.setup.slurm:
            setup = stored.setup.model_copy(update={"output": folder})
            job = stored.model_copy(update={"setup": setup})
            launcher = SlurmLauncher(stored.setup.slurm, say)
            with launcher.sole_follower(job):
                launcher.live_job(job, keep=False)
                submission_path(folder).unlink()
    except Exception as error:
        return describe(error)
    return None


def end_jobs_in(folders: list[Path], say: Say) -> list[Failure | None]:
    with ThreadPoolExecutor(MOST_COMMANDS) as threads:
        return list(threads.map(lambda folder: end_job_in(folder, say), folders))


def dismiss_jobs(output: Path, say: Say) -> None:
    """Those of a killed pass, for a pass that has no work for batch jobs."""
    board = Board(output)
    if board.order_path.exists():
        for failure in filter(None, end_jobs_in(board.places(), say)):
            say(failure.message)
        board.clear()
