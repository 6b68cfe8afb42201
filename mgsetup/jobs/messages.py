"""Puts users' text on a terminal as text."""

import sys
from typing import TextIO

from mgsetup.jobs.failure import Failure

_CONTROL_CHARACTERS = {
    code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"
}


def printable(text: str, stream: TextIO) -> str:
    """Escapes what would steer a terminal, and what the stream cannot encode."""
    encoding = stream.encoding or "utf-8"
    return text.translate(_CONTROL_CHARACTERS).encode(encoding, "backslashreplace").decode(encoding)


def print_failure(failure: Failure) -> None:
    label = "" if failure.kind == "interrupted" else "error: "
    print(printable(f"mgsetup: {label}{failure.message}", sys.stderr), file=sys.stderr, flush=True)
