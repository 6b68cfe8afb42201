"""Summaries in Markdown, for Prefect's artifacts."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from mgsetup.report.ensemble import member_table, read_ensemble_view, spread_table
from mgsetup.report.tables import Table, headline, setup_tables
from mgsetup.report.view import read_view

MOST_ROWS = 100
"""An artifact is stored anew with every pass, so it must not grow with the ensemble."""

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#!$@:]|(?<=www)\.")


def _escaped(text: str) -> str:
    """Paths and error messages stay text, and stay in their cell."""
    return _MARKUP.sub(lambda found: f"\\{found[0]}", " ".join(text.split()))


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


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
    return _markdown([headline(view), *view.notes], setup_tables(view))


def ensemble_markdown(folder: str | Path) -> str:
    view = read_ensemble_view(Path(folder))
    tables = [spread_table(view)]
    for title, members in (("Failures and outliers", view.troubled), ("All", view.members)):
        cut = f": the last {MOST_ROWS} of {len(members)}" * (len(members) > MOST_ROWS)
        tables.append(member_table(view, title + cut, members[-MOST_ROWS:]))
    return _markdown([view.headline], tables)
