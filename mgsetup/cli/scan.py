"""Tries blocks, vector counts and efforts for one level, ranks them by set-up time plus N solves,
and writes the best as a set-up file. The set-up's own folder is left alone."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.cli.progress import progress_bars
from mgsetup.cli.ranks import announced_backend, on_ranks
from mgsetup.cli.run import setup_at
from mgsetup.errors import ComputationError, InputError, StoppedError
from mgsetup.jobs.signals import stop_signals
from mgsetup.multigrid.settings import MOST_LEVELS, MOST_VECTORS
from mgsetup.parallel.comm import Communicator
from mgsetup.parallel.grid import spell
from mgsetup.report.units import counted, seconds_text
from mgsetup.scan.best import write_setup
from mgsetup.scan.candidates import Candidate, QudaRules, candidates_of
from mgsetup.scan.trials import Trial, ranked, run_trial, scratch_folder
from mgsetup.storage.formats.output import make_room
from mgsetup.workspace.progress import JobStatus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add(parser, "setup")
    for flag, kind, shown, others in (
        ("--blocks", arguments.extents, "XxYxZxT", "those of about half and twice its volume"),
        ("--vectors", arguments.between(1, MOST_VECTORS), "N", "about a third fewer and more"),
        ("--efforts", arguments.between(-4.0, 6.0), "E", "one less and more"),
    ):
        several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "type": kind}
        parser.add_argument(flag, **several, metavar=shown, help=f"default: its own, and {others}")
    arguments.add_number(parser, "--level", 0, (0, MOST_LEVELS - 1), "the level to vary")
    arguments.add_number(parser, "--solves", 12, (0, 10**9), "solves per set-up, at each mass")
    parser.add_argument("--client", choices=["quda"], help="try only what this solver can load")
    parser.add_argument(
        "--client-grid",
        **arguments.EXTENTS,
        default=(1, 1, 1, 1),
        help="the ranks that will load the vectors (default: 1x1x1x1)",
    )
    arguments.add_path(parser, "-o --output", "FILE", "default: NAME-best.toml beside SETUP")
    arguments.add(parser, "--force")
    arguments.add_path(parser, "--scratch", "DIR", "default: beside the set-up's folder")
    arguments.add(parser, "--backend", "--json")


def _facts(trial: Trial, solves: int) -> dict[str, Any]:
    facts = {name: getattr(trial.candidate, name) for name in ("block", "vectors", "effort")}
    if trial.problem:
        return facts | {"reason": trial.problem}
    names = ("setup_seconds", "solve_seconds", "iterations", "shared")
    return facts | {name: getattr(trial, name) for name in names} | {"cost": trial.cost(solves)}


def _print_ranking(ranking: Sequence[Trial], solves: int, output: Output) -> None:
    rows = [
        [
            *(rank, spell(t.candidate.block), t.candidate.vectors, f"{t.candidate.effort:g}"),
            t.iterations,
            *map(seconds_text, (t.setup_seconds, t.solve_seconds, t.cost(solves))),
        ]
        for rank, t in enumerate(ranking, 1)
    ]
    header = ["rank", "block", "vectors", "effort", "iterations", "set-up", "one solve"]
    if rows:
        output.line()
        output.table([*header, f"set-up + {counted(solves, 'solve')}"], rows)


def _try_all(
    candidates: Sequence[Candidate], attempt: Callable[..., Trial], output: Output
) -> list[Trial]:
    """Returns fewer trials than candidates if a signal stops it."""
    trials: list[Trial] = []
    with progress_bars(output) as (bar, line):

        def show(status: JobStatus) -> None:
            for stage in status.stages:
                if stage.status == "running":
                    done = (len(trials) + 0.5) / len(candidates)
                    bar("scan", done, f"{stage.name} {stage.detail}")

        for number, candidate in enumerate(candidates, 1):
            try:
                trials.append(trial := attempt(candidate, listener=show))
            except StoppedError:
                break
            result = f"{trial.iterations} iterations, set-up {seconds_text(trial.setup_seconds)}"
            result = f"skipped: {trial.problem}" if trial.problem else result
            line(f"{number}/{len(candidates)} {candidate}: {result}")
    return trials


def _scan(args: argparse.Namespace, comm: Communicator, output: Output) -> None:
    setup = setup_at(args.setup)
    assert setup.output
    folder, given = setup.output.resolve(), args.setup.resolve()
    file = args.output or given.with_name(f"{given.name.removesuffix('.toml')}-best.toml")
    rules = QudaRules(args.client_grid, binding=args.client == "quda")
    candidates = candidates_of(setup, args.level, args.blocks, args.vectors, args.efforts, rules)
    if all(each.misfit for each in candidates):
        reasons = dict.fromkeys(each.misfit for each in candidates)
        raise InputError(f"no candidate fits: {'; '.join(reasons)}")
    make_room(file, args.force, [given, *setup.input_files])
    backend = announced_backend(args.backend, output, comm.local_rank)
    output.line(f"{counted(len(candidates), 'candidate')} on {backend.description}")
    if setup.slurm and comm.size == 1:
        output.line("a scan computes here and submits no job; start it with srun to use a cluster")
    with stop_signals() as stop, scratch_folder(args.scratch or folder.parent, comm) as scratch:
        attempt = partial(
            run_trial, scratch=scratch, backend=backend, comm=comm, should_stop=stop.is_set
        )
        trials = _try_all(candidates, attempt, output)
    ranking = ranked(trials, args.solves)
    _print_ranking(ranking, args.solves, output)
    if len(trials) < len(candidates):
        raise ComputationError(
            f"stopped after {counted(len(trials), 'candidate')}; no file written"
        )
    if not ranking:
        raise ComputationError(f"no candidate succeeded; the last: {trials[-1].problem}")
    best = ranking[0].candidate
    if comm.rank == 0:
        comment = (
            f"The fastest of {len(ranking)} for set-up plus {counted(args.solves, 'solve')} "
            f"on {backend.description}."
        )
        chosen = best.setup.model_copy(update={"output": Path(f"{folder}-best")})
        write_setup(chosen, file, comment, args.force)
    output.line(f"\nwrote {file}: {best}")
    warnings = [*ranking[0].fallbacks, *best.objections]
    for warning in warnings:
        output.line(f"warning: {warning}")
    if best.objections:
        output.line("to export for QUDA, scan with --client quda")
    output.result(
        best=file,
        level=args.level,
        solves=args.solves,
        ranking=[_facts(trial, args.solves) for trial in ranking],
        skipped=[_facts(trial, args.solves) for trial in trials if trial.problem],
        warnings=warnings,
    )


def run(args: argparse.Namespace) -> int:
    return on_ranks(args, partial(_scan, args))
