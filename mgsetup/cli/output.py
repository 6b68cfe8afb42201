"""Printing. Users' text stays text: nothing here reads markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from mgsetup.jobs.failure import printable
from mgsetup.report.tables import Table


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    return json.loads(json.dumps(value, default=str), parse_constant=lambda name: None)


class Output:
    """Text goes to standard output, or to standard error when JSON takes its place."""

    def __init__(self, as_json: bool = False, silent: bool = False) -> None:
        self.silent = silent
        self.as_json = as_json
        self.stream = sys.stderr if as_json else sys.stdout

    def line(self, text: str = "") -> None:
        if not self.silent:
            print(printable(text, self.stream), file=self.stream, flush=True)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        cells = [list(header), *([str(cell) for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            self.line("  ".join(map(str.ljust, row, widths)).rstrip())

    def tables(self, *tables: Table) -> None:
        """Each that has rows, followed by an empty line."""
        for table in tables:
            if table.rows:
                self.table(table.header or [f"{table.title}:", ""], table.rows)
                self.line()

    def result(self, /, **values: Any) -> None:
        if self.as_json and not self.silent:
            print(json.dumps(_strict(values)), flush=True)
