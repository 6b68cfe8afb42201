"""A flow's hold on a session, wherever that runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from mgsetup.config.setup import Setup
from mgsetup.errors import InputError
from mgsetup.jobs.attempts import Attempts
from mgsetup.jobs.job import Job
from mgsetup.jobs.place import launched_place
from mgsetup.jobs.worker import EVERYTHING
from mgsetup.kernels import BackendName
from mgsetup.kernels.records import Dims
from mgsetup.pipeline.sources import check_setup
from mgsetup.stages.registry import KINDS
from mgsetup.workspace.progress import JobStatus, StageStatus
from mgsetup.workspace.record import SetupRecord

begun: ContextVar[Attempts | None] = ContextVar("begun", default=None)
"""Set by one who has started the work ahead of its flow. `open_session` then joins that."""


class StageResult(StageStatus):
    figures: dict[str, Any]


class SessionHandle:
    """What `open_session` yields and the tasks take."""

    def __init__(self, attempts: Attempts) -> None:
        self.attempts, self._warned = attempts, 0

    @cached_property
    def _graph(self) -> SetupRecord:
        if self.attempts.failure and not self.attempts.status.stages:
            raise self.attempts.failure.as_error()
        return check_setup(self.attempts.job.setup).unhashed_record()

    @property
    def coarsenings(self) -> int:
        return len(self._graph.levels)

    @property
    def measurements(self) -> list[str]:
        """The names of the `[[measure]]` tables."""
        return [table.name for table in self.attempts.job.setup.measure]

    def run_ahead(self) -> None:
        """The whole set-up is wanted. From now on a task only waits for its stage."""
        self.attempts.ask(EVERYTHING)

    def new_warnings(self) -> list[str]:
        found = self.attempts.status.warnings
        new, self._warned = found[self._warned :], len(found)
        return new

    def stands_for(self, kind: str, level: int = 0, label: str = "") -> list[str]:
        """One target is in memory at a time, so the others wait for a stage that uses them all."""
        wanted = kind, level, label
        found = [s.name for s in self._graph.stages if (s.kind, s.level, s.label) == wanted]
        if not found and KINDS[kind].labels:
            raise InputError(f"no table is named {label!r}; there are {self.measurements}")
        if not found:
            raise InputError(f"level must be from 0 to {self.coarsenings - 1}, not {level!r}")
        return found[:1] if KINDS[kind].sets_up else found

    def stages_for(self, kind: str, level: int = 0, label: str = "") -> list[str]:
        """Those that nobody has asked for yet, in running order, and last the stage itself."""
        own = self.stands_for(kind, level, label)
        needed = {name for each in own for name in self._graph.steps_to(each)}
        needed -= {own[-1], *self.attempts.orders}
        return [*(stage.name for stage in self._graph.stages if stage.name in needed), own[-1]]

    def run(self, name: str) -> StageResult:
        """Returns once the stage is committed, whether it was computed or reused."""

        def is_finished(status: JobStatus) -> bool:
            return any(stage.name == name and stage.finished for stage in status.stages)

        self.attempts.ask(name)
        stages = self.attempts.wait(is_finished).stages
        [stage] = (each for each in stages if each.name == name)
        directory = self._graph.stage(name).directory
        manifest = self.attempts.job.folder.checkpoint(directory, stage.key).manifest()
        figures = manifest.diagnostics if manifest else {}
        if "failure" in figures or (stage is stages[-1] and all(each.finished for each in stages)):
            self.attempts.wait()
        return StageResult(**dict(stage), figures=figures)


@contextmanager
def open_session(
    setup: Setup, backend: BackendName = "auto", grid: Dims | None = None
) -> Iterator[SessionHandle]:
    """Starts a worker, ranks or a batch job that runs the stages which tasks ask for.

    Leaving the block early keeps what is finished, and a later run makes the rest.
    """
    if attempts := begun.get():
        yield SessionHandle(attempts)
        return
    if launched_place().size > 1:
        raise InputError("a session starts its own ranks: run the flow once, and give it a grid")
    try:
        job = Job(setup=setup, backend=backend, grid=grid)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{first['loc'][0]}: {first['msg']}") from None
    with Attempts(job) as attempts:
        yield SessionHandle(attempts)
