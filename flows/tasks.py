"""The public tasks. Each makes its stage happen, or reuses its checkpoint, and returns its figures.

What else the stage graph calls for, such as smearing or a further mass, runs as a task within.
"""

from collections.abc import Callable
from typing import Any, ParamSpec

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE

from mgsetup.jobs.session import SessionHandle, StageResult

P = ParamSpec("P")

_UNCACHED: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}


def _logged(session: SessionHandle, name: str) -> StageResult:
    stage = session.run(name)
    get_run_logger().info("%s in %.2f s: %s", stage.status, stage.seconds, stage.detail)
    for text in session.new_warnings():
        get_run_logger().warning("%s", text)
    return stage


_further = Task(_logged, name="further_stage", task_run_name="{name}", **_UNCACHED)


def _make(session: SessionHandle, kind: str, level: int = 0, label: str = "") -> StageResult:
    *further, last = session.stages_for(kind, level, label)
    for name in further:
        _further(session, name)
    return (_further if session.stands_for(kind, level, label)[1:] else _logged)(session, last)


def _stage_task(kind: str) -> Callable[[Callable[P, StageResult]], Task[P, StageResult]]:
    def run_name(parameters: dict[str, Any]) -> str:
        which = parameters.get("level", 0), parameters.get("name", "")
        try:
            first, *others = parameters["session"].stands_for(kind, *which)
        except Exception:
            return kind  # The task will fail of it. Raised here, it would leave the task pending.
        return f"{first.partition('@')[0]} all" if others else str(first)

    options = {**_UNCACHED, "task_run_name": run_name}
    return lambda function: Task(function, **options)


@_stage_task("gauge")
def load_gauge(session: SessionHandle) -> StageResult:
    return _make(session, "gauge")


@_stage_task("ghost")
def extract_ghosts(session: SessionHandle) -> StageResult:
    return _make(session, "ghost")


@_stage_task("null")
def generate_null_vectors(session: SessionHandle, level: int) -> StageResult:
    return _make(session, "null", level)


@_stage_task("transfer")
def build_transfer(session: SessionHandle, level: int) -> StageResult:
    return _make(session, "transfer", level)


@_stage_task("coarse")
def coarsen(session: SessionHandle, level: int) -> StageResult:
    """Of a list of masses, for the first in running order."""
    return _make(session, "coarse", level)


@_stage_task("verify")
def verify(session: SessionHandle) -> StageResult:
    """Completes and verifies the hierarchy of every mass."""
    return _make(session, "verify")


@_stage_task("measure")
def measure(session: SessionHandle, name: str) -> StageResult:
    """The `[[measure]]` table of this name, at every mass."""
    return _make(session, "measure", label=name)
