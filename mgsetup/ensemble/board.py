"""The files by which batch jobs share an ensemble, with or without a pass to follow them.

    mgsetup.jobs/order.json     what is to be done, from the latest pass; jobs end without it
    mgsetup.jobs/job-<n>/       the script, logs and status of the jobs in one of `at_once` places
    mgsetup.jobs/turns/<name>/  made by the job that means to take this configuration next
        lock[.*]                held by the job that has taken it
        turn.json               how it stands, written under that lock
        cancel                  made by the pass, to leave it for the next pass

A pass that ends in good order has put all of it into the ledger, and leaves only the logs.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from mgsetup.ensemble.finished import Figures
from mgsetup.jobs.failure import Failure
from mgsetup.storage.documents import Document, read_quietly, write_document
from mgsetup.storage.lock import confirm_lock, is_held
from mgsetup.workspace.progress import JobStatus

BOARD_NAME = "mgsetup.jobs"


class Turn(Document):
    goal: str
    """As in the ledger. A turn with another is void."""
    batch: str
    """The `Job.id` of the batch job that took it last."""
    job: str = ""
    """That of the latest attempt."""
    changes: dict[str, Any] = {}  # noqa: RUF012
    """To its entry in the ledger."""
    news: tuple[str, ...] = ()
    spent: dict[str, int] = {}  # noqa: RUF012
    """Of its `Budget`."""
    is_over: bool = False
    """Otherwise, once its lock is free, another job goes on with it."""
    failure: Failure | None = None
    status: JobStatus | None = None

    @property
    def entry_changes(self) -> dict[str, Any]:
        figures = self.changes.get("figures")
        return self.changes | {"figures": figures and Figures.model_validate(figures)}


class Board:
    def __init__(self, output: Path) -> None:
        self.path = output / BOARD_NAME
        self.order_path, self._turns = self.path / "order.json", self.path / "turns"

    def place(self, number: int) -> Path:
        return self.path / f"job-{number}"

    def places(self) -> list[Path]:
        return sorted(self.path.glob("job-*/"))

    def names(self) -> set[str]:
        """Of the configurations that a job has taken, or means to."""
        with suppress(FileNotFoundError):
            return set(os.listdir(self._turns))  # noqa: PTH208
        return set()

    def eye(self, name: str) -> bool:
        """Whether we are the first to."""
        with suppress(FileExistsError):
            (self._turns / name).mkdir(parents=True)
            return True
        return False

    def look_away(self, name: str) -> None:
        with suppress(OSError):  # Another job has taken it.
            (self._turns / name).rmdir()

    def lock_path(self, name: str) -> Path:
        return self._turns / name / "lock"

    def is_taken(self, name: str) -> bool:
        return is_held(self.lock_path(name))

    def cancel_path(self, name: str) -> Path:
        return self._turns / name / "cancel"

    def turn(self, name: str, goal: str | None) -> Turn | None:
        """With this goal, or with any."""
        turn = read_quietly(self._turns / name / "turn.json", Turn)
        return turn if turn and goal in (None, turn.goal) else None

    def write(self, name: str, turn: Turn) -> None:
        write_document(self._turns / name / "turn.json", turn, durable=False)

    def forget(self, name: str) -> None:
        shutil.rmtree(self._turns / name, ignore_errors=True)

    def clear(self) -> None:
        """Unless another pass has taken over from us."""
        with suppress(OSError):
            confirm_lock(self.order_path)
            self.order_path.unlink(missing_ok=True)
            shutil.rmtree(self._turns)
