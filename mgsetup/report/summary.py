"""Summaries in Markdown, for Prefect's artifacts."""

import re
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path

from mgsetup.ensemble.ledger import Member
from mgsetup.report.ensemble import member_table, read_ensemble_view, spread_table
from mgsetup.report.tables import MOST_RESULT_ROWS, Table, headline, setup_tables
from mgsetup.report.view import read_view

MOST_ROWS = 100
"""An artifact is stored anew with every pass, so it must not grow with the ensemble."""

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#!$@:]|(?<=www)\.")


def _escaped(text: str) -> str:
    """Paths and error messages stay text, and stay in their cell."""
    return _MARKUP.sub(lambda found: f"\\{found[0]}", " ".join(text.split()))


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _without(table: Table, *columns: str) -> Table:
    """Prefect's page is narrow, and a wide table runs into its side panel."""
    kept = [name not in columns for name in table.header or ["", ""]]
    rows = [list(compress(row, kept)) for row in table.rows]
    return Table(table.title, list(compress(table.header, kept)), rows)


def _markdown(lines: Sequence[str], tables: Iterable[Table]) -> str:
    blocks = [f"**{_escaped(lines[0])}**", *map(_escaped, lines[1:])]
    for table in tables:
        if table.rows:
            header = table.header or ["", ""]
            rows = [_row(header), _row(["---"] * len(header)), *map(_row, table.rows)]
            blocks += [f"### {table.title}", "\n".join(rows)]
    return "\n\n".join(blocks) + "\n"


def setup_markdown(folder: str | Path) -> str:
    view = read_view(Path(folder))
    wide = setup_tables(view, MOST_RESULT_ROWS)
    tables = [_without(table, "key", "rate", "unknowns") for table in wide]
    return _markdown([headline(view), *view.notes], tables)


def ensemble_markdown(folder: str | Path) -> str:
    view = read_ensemble_view(Path(folder))

    def latest(title: str, members: Sequence[Member], *omitted: str) -> Table:
        cut = f": the last {MOST_ROWS} of {len(members)}" * (len(members) > MOST_ROWS)
        return _without(member_table(view, title + cut, members[-MOST_ROWS:]), "attempts", *omitted)

    figures = "plaquette", "set-up", "iterations", "solve", "size"
    tables = [
        latest("Failures and outliers", view.troubled, *figures),
        spread_table(view),
        latest("All", view.members, "detail"),
    ]
    return _markdown([view.headline], tables)
