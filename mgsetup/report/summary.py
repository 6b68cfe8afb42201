"""Summaries in Markdown, for Prefect's artifacts."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from mgsetup.report.tables import Table, headline, setup_tables
from mgsetup.report.view import read_view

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
