"""Runs candidates one after another in one scratch folder, where keys find the shared stages."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mgsetup.errors import ComputationError, InputError
from mgsetup.kernels.protocol import Backend
from mgsetup.multigrid.solve import random_source, solve
from mgsetup.parallel.comm import Communicator
from mgsetup.pipeline.cleaning import clean_folder
from mgsetup.pipeline.opening import run_setup
from mgsetup.pipeline.quality import multigrid_iterations
from mgsetup.pipeline.session import Session
from mgsetup.scan.candidates import Candidate
from mgsetup.stages.verify import fallback_note
from mgsetup.storage.folder import Folder
from mgsetup.workspace.progress import WARNING, Listener, Reporter


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    problem: str = ""
    """Why it did not fit or failed. If so, it has no figures."""
    setup_seconds: float = 0.0
    """Computing all its stages but verify, shared or not."""
    solve_seconds: float = 0.0
    """One solve at each mass."""
    iterations: int = 0
    shared: tuple[str, ...] = ()
    fallbacks: tuple[str, ...] = ()
    """A note for each mass at which CG wins."""

    def cost(self, solves: int) -> float:
        return self.setup_seconds + solves * self.solve_seconds


def ranked(trials: Iterable[Trial], solves: int) -> list[Trial]:
    return sorted((t for t in trials if not t.problem), key=lambda trial: trial.cost(solves))


@contextmanager
def scratch_folder(parent: Path, comm: Communicator) -> Iterator[Path]:
    """Collective."""
    with ExitStack() as leaving:
        name = ""
        if comm.rank == 0:
            parent.mkdir(parents=True, exist_ok=True)
            name = leaving.enter_context(TemporaryDirectory(prefix="mgsetup-scan-", dir=parent))
        yield Path(comm.allgather(name)[0]).absolute()


def _second_solve_seconds(session: Session, target: int, tolerance: float) -> float:
    """The verifying solve is the first of its shape, and also pays for allocating its memory."""
    work = session.work
    cycle = work.cycle(target)
    source, before = random_source(cycle.hierarchy.operators[0]), work.stopwatch.seconds()
    solve(cycle, source, tolerance)
    return work.stopwatch.seconds() - before


def _measured(candidate: Candidate, session: Session) -> Trial:
    setup_seconds, solve_seconds, iterations, fallbacks = 0.0, 0.0, 0, list[str]()
    for stage in reversed(session.work.record.stages):
        found = session.provenance[stage.name]
        if stage.kind == "verify":
            # After a race, the plain figures may be CG's, which are no candidate's own.
            figures = found.diagnostics
            if not (count := multigrid_iterations(figures)):
                return Trial(candidate, figures["fallback"])
            again = _second_solve_seconds(session, stage.target, figures["tolerance"])
            solve_seconds += min(again, figures.get("multigrid_seconds", figures["solve_seconds"]))
            iterations = max(iterations, count)
            if reason := figures.get("fallback"):
                fallbacks.insert(0, fallback_note(stage.name, reason).removeprefix(WARNING))
        else:
            setup_seconds += found.seconds
    shared = tuple(each.name for each in session.reporter.status.stages if each.status == "reused")
    return Trial(candidate, "", setup_seconds, solve_seconds, iterations, shared, tuple(fallbacks))


def run_trial(
    candidate: Candidate,
    scratch: Path,
    backend: Backend,
    comm: Communicator,
    listener: Listener,
    should_stop: Callable[[], bool],
) -> Trial:
    """Collective. Afterwards `scratch` holds this candidate's stages alone, for the next."""
    if candidate.misfit:
        return Trial(candidate, candidate.misfit)
    # The last hierarchy must be gone before the free memory is measured.
    gc.collect()
    setup = candidate.setup.model_copy(
        update={"output": scratch, "measure": (), "checkpoints": "all"}
    )
    reporter = Reporter("", listener)
    try:
        session = run_setup(setup, backend, comm, reporter=reporter, should_stop=should_stop)
        trial = _measured(candidate, session)
    except (InputError, ComputationError) as error:
        if any(s.name == "gauge" and s.status == "running" for s in reporter.status.stages):
            raise  # A bad field is no fault of this candidate's.
        trial = Trial(candidate, str(error))
    if comm.rank == 0 and reporter.status.stages:
        clean_folder(Folder(scratch), force=True)
    comm.allgather(None)
    return trial
