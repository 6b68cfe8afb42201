"""Reads a settings file as TOML, however it was saved, and within limits."""

import io
import re
import tomllib
from pathlib import Path
from typing import Any

from mgsetup.errors import InputError

MOST_BYTES = 1 << 20
MOST_VALUES = 10_000
MOST_DEPTH = 16
"""Of dotted keys, in which tomllib's time is quadratic, and of brackets, on which it recurses."""

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# Closing quotes are optional and nothing backtracks, so that the time is linear in any text.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]|\\.)*+"?'
    r"|'[^'\n]*+'?"
    r"|#[^\n]*",
    re.DOTALL,
)


def _encoding(data: bytes) -> str | None:
    if re.fullmatch(rb"[\t\n\r -~]*", data):
        return "ascii"
    import chardet  # It takes a tenth of a second.

    return chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=MOST_BYTES)["encoding"]


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MOST_BYTES:
        raise InputError(f"{path} is larger than 1 MiB; expected a TOML settings file")
    if (encoding := _encoding(data)) is None:
        raise InputError(f"{path} is not plain text; expected a TOML settings file")
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read()


def _check_limits(path: Path, text: str) -> None:
    bare = _STRING_OR_COMMENT.sub("", text)
    if sum(map(bare.count, "=,[{")) > MOST_VALUES:
        raise InputError(f"{path} has more than {MOST_VALUES} values, which is the limit")
    if any(key.count(".") >= MOST_DEPTH for key in re.split("[\n=,]", bare)):
        raise InputError(f"{path} has a key of more than {MOST_DEPTH} dotted parts, the limit")
    depth = 0
    for bracket in re.findall(r"[][{}]", bare):
        depth += 1 if bracket in "[{" else -1
        if depth > MOST_DEPTH:
            raise InputError(f"{path} nests lists or tables more than {MOST_DEPTH} deep, the limit")


def _offending_line(text: str, complaint: str) -> str:
    """In ASCII, which shows up curly quotes and the like, pasted from a paper."""
    lines = text.split("\n")
    place = re.search(r"\(at line (\d+), column \d+\)$", complaint)
    line = lines[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    hint = '; values look like 0.5, 1.0, 5e-6, "text", true or [4, 4, 4, 8]'
    is_about_value = "=" in line and not complaint.startswith("Cannot")
    return f"{line.strip(' ')!a:.100}{hint * is_about_value}"


def read_toml(path: Path) -> dict[str, Any]:
    text = _read_text(path)
    _check_limits(path, text)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = _offending_line(text, str(error))
        raise InputError(f"{path} is not valid TOML: {error!s:.200}: {line}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
