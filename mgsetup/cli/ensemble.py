"""Sets up every configuration that an ensemble file matches and that is not done yet."""

import argparse
from dataclasses import asdict

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.cli.progress import progress_bars
from mgsetup.ensemble.passes import Pass
from mgsetup.ensemble.settings import load_ensemble
from mgsetup.flows import quieten_prefect
from mgsetup.jobs.signals import stop_signals


def add_ensemble(parser: argparse.ArgumentParser) -> None:
    arguments.add_path(parser, "file", "FILE", "an ensemble file")
    arguments.add(parser, "--backend", "--grid")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_ensemble(parser)
    parser.add_argument(
        "--retry-failed", action="store_true", help="try again those that earlier passes gave up"
    )
    arguments.add(parser, "--trust-links", "--no-prefect", "--json")


def run(args: argparse.Namespace) -> int:
    ensemble, output = load_ensemble(args.file, args.trust_links), Output(args.json)
    with stop_signals() as signalled, progress_bars(output) as (bar, line):

        def progress(ended: int, total: int) -> None:
            bar("ensemble", ended / total, f"{ended} of {total} configurations")

        plain = Pass(ensemble, args.backend, args.grid, args.retry_failed, line, progress)
        plain.should_stop = signalled.is_set
        plain.check()
        # Prefect would take far longer to start than such a pass.
        if not (outcome := plain.run() if args.no_prefect else plain.run_if_idle()):
            quieten_prefect()
            from mgsetup.flows.ensemble import recorded_pass
            from mgsetup.flows.server import check_server, prefect_server

            check_server()
            with prefect_server():
                outcome = recorded_pass(args.file.absolute(), plain)
    if outcome.failed:
        rows = [[m.name, m.attempts, m.message.partition("\n")[0]] for m in outcome.failed]
        output.table(["failed", "attempts", "why"], rows)
        output.line("once a cause is mended, --retry-failed tries them again")
    output.line(outcome.summary)
    output.result(
        output=ensemble.output,
        skipped=outcome.skipped,
        computed=outcome.computed,
        failed=[member.name for member in outcome.failed],
        configurations=list(map(asdict, outcome.members)),
    )
    return outcome.exit_status
