"""Checks every stored byte of a set-up, then the multigrid identities on the stored fields."""

import argparse
from functools import partial

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.cli.ranks import announced_backend, on_ranks
from mgsetup.errors import ComputationError
from mgsetup.multigrid.verify import check_identities
from mgsetup.parallel.comm import Communicator
from mgsetup.pipeline.folder_lock import pooled_damage
from mgsetup.pipeline.loading import open_workspace
from mgsetup.pipeline.quality import stored_warnings
from mgsetup.pipeline.reuse import stage_states
from mgsetup.report.tables import check_table
from mgsetup.stages.verify import check_rows, failed_checks, stored_field_checks
from mgsetup.storage.errors import DamageError
from mgsetup.storage.folder import Folder
from mgsetup.workspace.record import read_record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add(parser, "folder", "--backend", "--json")


def _verify(args: argparse.Namespace, comm: Communicator, output: Output) -> None:
    folder = Folder(args.folder)
    try:
        record = read_record(folder)
    except DamageError as error:
        output.result(ok=False, problems=[str(error)], stages=[], checks=[], notes=[])
        raise
    states = stage_states(folder, record, partial(pooled_damage, comm))
    output.table(["stage", "state", ""], [[s.stage.name, s.state, s.reason] for s in states])
    unsound = [each for each in states if not each.reusable]
    causes = [each for each in unsound if each.state == "damaged"] or unsound[:1]
    problems = [f"{each.stage.name} is {each.state}: {each.reason}" for each in causes]
    rows = []
    if any(each.state == "dropped" for each in states):
        output.line("some fields were dropped, so only the others' checksums can be checked")
    elif not problems:
        backend = announced_backend(args.backend, output, comm.local_rank)
        work = open_workspace(args.folder, backend, comm)
        for target in range(len(record.setup.action.targets)):
            checks = []
            if record.find("coarse", len(record.levels) - 1, target).name not in work.given_up:
                checks = check_identities(work.cycle(target, yardstick=True).hierarchy)
            checks += [] if target else stored_field_checks(work)
            problems += failed_checks(checks)
            rows += [{**row, "target": target + 1} for row in check_rows(checks)]
        output.line()
        output.tables(check_table(rows))
    notes = stored_warnings(states)
    for note in notes:
        output.line(note)
    stages = [{"name": s.stage.name, "state": s.state, "reason": s.reason} for s in states]
    output.result(ok=not problems, problems=problems, stages=stages, checks=rows, notes=notes)
    if problems:
        raise ComputationError("; ".join(problems))
    output.line("ok")


def run(args: argparse.Namespace) -> int:
    return on_ranks(args, partial(_verify, args))
