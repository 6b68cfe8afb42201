"""Compares two set-ups: settings, iterations and times, and the overlap of their null spaces."""

import argparse
from dataclasses import asdict

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.report.compare import LevelComparison, changed_settings, compare_null_spaces
from mgsetup.report.locate import open_view
from mgsetup.report.tables import Table, value_text
from mgsetup.report.units import seconds_text, size_text
from mgsetup.report.view import SetupView


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_path(parser, "a", "A", "a set-up folder")
    arguments.add_path(parser, "b", "B", "another")
    arguments.add(parser, "--json")


def _results(view: SetupView) -> dict[str, str]:
    solve = view.slowest_solve
    return {
        "folder": str(view.folder.path),
        "state": view.state,
        "iterations": str(solve.get("iterations", "")),
        "set-up": seconds_text(view.setup_seconds),
        "one solve": seconds_text(solve.get("solve_seconds")),
        "on disk": size_text(view.size),
        "device": view.devices,
    }


def _overlap_rows(found: LevelComparison) -> list[list[str]]:
    if found.overlap is None:
        return []
    measures = [("spans on the whole lattice", found.overlap.whole, found.overlap.chance)]
    if blocks := found.overlap.blocks:
        measures.append(("spans within a block", blocks.spaces, blocks.chance))
        measures.append(("vectors in the range of P", blocks.vectors, blocks.chance))
    return [
        [
            *(str(found.level), name, f"{share.a_in_b:.4f}", f"{share.b_in_a:.4f}"),
            " / ".join(dict.fromkeys(f"{value:.2g}" for value in vars(chance).values())),
        ]
        for name, share, chance in measures
    ]


def run(args: argparse.Namespace) -> None:
    output, a, b = Output(args.json), open_view(args.a), open_view(args.b)
    changed, ours, theirs = changed_settings(a.record, b.record), _results(a), _results(b)
    results = [[name, ours[name], theirs[name]] for name in ours]
    settings = [[name, *(value_text(v) or "-" for v in pair)] for name, pair in changed.items()]
    output.tables(Table("Results", ["", "A", "B"], results))
    output.tables(Table("Settings", ["setting", "A", "B"], settings))
    levels = list(compare_null_spaces(a, b))
    rows = [row for level in levels for row in _overlap_rows(level)]
    header = ["level", "overlap of the", "A in B", "B in A", "by chance"]
    output.tables(Table("Overlap", header, rows))
    notes = [f"level {each.level}: {each.note}" for each in levels if each.note]
    if rows and "gauge content" in changed:
        notes.append("the gauge files differ, and an overlap is not gauge invariant")
    for note in notes + ["the settings are the same"] * (not changed):
        output.line(note)
    output.result(
        a=a.facts(),
        b=b.facts(),
        settings=changed,
        iterations=[view.slowest_solve.get("iterations") for view in (a, b)],
        levels=[asdict(level) for level in levels],
    )
