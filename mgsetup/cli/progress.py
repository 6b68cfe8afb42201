"""Shows progress: bars on a terminal, plain lines in a log."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mgsetup.cli.output import Output
from mgsetup.jobs.failure import printable
from mgsetup.report.units import size_text
from mgsetup.workspace.progress import JobStatus, Listener, StageStatus

LOG_SECONDS = 10.0

Bar = Callable[[str, float, str], None]
"""(name, fraction, detail). A fraction of 1 removes the bar."""


@contextmanager
def progress_bars(output: Output) -> Iterator[tuple[Bar, Callable[[str], None]]]:
    """Yields a function that sets a bar, and one that prints a lasting line."""
    # Open MPI gives its ranks a terminal even when their output goes to a log.
    if output.silent or not output.stream.isatty() or "OMPI_COMM_WORLD_SIZE" in os.environ:
        logged = time.monotonic()

        def log(name: str, fraction: float, detail: str) -> None:
            nonlocal logged
            if 0 < fraction < 1 and time.monotonic() - logged > LOG_SECONDS:
                logged = time.monotonic()
                output.line(f"{name}: {fraction:.0%}, {detail}")

        yield log, output.line
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn

    console = Console(file=output.stream, markup=False, highlight=False, emoji=False)
    name_column = TextColumn("{task.description:<12}", markup=False)
    detail_column = TextColumn("{task.fields[detail]}", markup=False)
    columns = SpinnerColumn(), name_column, BarColumn(), detail_column
    tasks: dict[str, TaskID] = {}
    # Rich would pull JSON and errors out of their own pipes and onto the terminal.
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        redirect_stderr=sys.stderr.isatty(),
    ) as bars:

        def draw(name: str, fraction: float, detail: str) -> None:
            if fraction < 1:
                if name not in tasks:
                    tasks[name] = bars.add_task(name, total=1, detail="")
                bars.update(tasks[name], completed=fraction, detail=detail)
            elif name in tasks:
                bars.remove_task(tasks.pop(name))

        yield draw, lambda text: console.print(printable(text, output.stream), soft_wrap=True)


def stage_line(stage: StageStatus, width: int) -> str:
    seconds = f"{stage.seconds:.2f} s" if stage.status == "computed" else ""
    beside = {
        "compiling": stage.compile_seconds,
        "loading": stage.load_seconds,
        "writing": stage.write_seconds,
    }
    extra = ", ".join(f"{name} {value:.1f} s" for name, value in beside.items() if value >= 0.05)
    line = f"{stage.name:<{width}} {stage.status:<8} {seconds:>9} {size_text(stage.bytes):>8}"
    return f"{line}  {stage.detail}" + (f" (+ {extra})" if extra else "")


@contextmanager
def job_display(output: Output) -> Iterator[Listener]:
    """A listener that prints each note and each finished stage once."""
    shown: set[str] = set()
    with progress_bars(output) as (bar, line):

        def once(key: str, text: str) -> None:
            if key not in shown:
                shown.add(key)
                line(text)

        def show(status: JobStatus) -> None:
            if status.stages:
                grid = "x".join(map(str, status.grid))
                once("", f"running on {status.device}" + (f", grid {grid}" * (grid != "1x1x1x1")))
            for note in status.notes:
                once(note, note)
            width = max([12, *(len(stage.name) for stage in status.stages)])
            for stage in status.stages:
                if stage.finished:
                    bar(stage.name, 1, "")
                    once(stage.name, stage_line(stage, width))
                elif stage.status != "pending":
                    shown.discard(stage.name)  # Poor vectors are made again.
                    detail = "writing" if stage.status == "writing" else stage.detail
                    bar(stage.name, min(stage.fraction, 0.99), detail)

        yield show
