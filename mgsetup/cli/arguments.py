"""Flags and argument types that several commands share."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

from mgsetup.kernels import BackendName

Number = TypeVar("Number", int, float)


def path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise argparse.ArgumentTypeError(f"cannot expand the home folder in {text!r}") from None


def extents(text: str) -> tuple[int, int, int, int]:
    """Four sizes for x, y, z, t, such as 8x8x8x16."""
    parts = re.split(r"\s*[x×,]\s*", text.strip().lower())
    if len(parts) != 4 or not all(re.fullmatch("0*[1-9][0-9]{0,5}", part) for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not four sizes, such as 8x8x8x16")
    x, y, z, t = map(int, parts)
    return x, y, z, t


def position(text: str) -> tuple[int, int, int, int]:
    parts = re.split(r"\s*,\s*", text.strip())
    if len(parts) != 4 or not all(re.fullmatch("[0-9]{1,6}", part) for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not four coordinates, such as 0,0,0,8")
    x, y, z, t = map(int, parts)
    return x, y, z, t


def between(least: Number, most: Number) -> Callable[[str], Number]:
    def number(text: str) -> Number:
        value = type(least)(text)
        if not least <= value <= most:
            raise argparse.ArgumentTypeError(f"{text} is not between {least:g} and {most:g}")
        return value

    return number


EXTENTS: dict[str, Any] = {"type": extents, "metavar": "XxYxZxT"}
_BACKEND_HELP = "default: cuda if there is a usable GPU, else cpu"
_SHARED: dict[str, dict[str, Any]] = {
    "setup": {"type": path, "metavar": "SETUP", "help": "a set-up file, or the folder of a run"},
    "folder": {"type": path, "metavar": "DIR", "help": "a set-up folder"},
    "--backend": {"choices": get_args(BackendName), "default": "auto", "help": _BACKEND_HELP},
    "--grid": {**EXTENTS, "help": "ranks in each direction, such as 1x1x2x2"},
    "--dims": {**EXTENTS, "help": "the lattice sizes, for a gauge file that does not state them"},
    "--trust-links": {
        "action": "store_true",
        "help": "read a gauge file although its checksum or plaquette is wrong",
    },
    "--force": {"action": "store_true", "help": "replace what is to be written, if it exists"},
    "--no-prefect": {"action": "store_true", "help": "compute the same, with no flow run"},
    "--json": {"action": "store_true", "help": "print one JSON object, and all else to stderr"},
}


def add(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(name, **_SHARED[name])


def add_path(parser: argparse.ArgumentParser, names: str, shown: str, help: str = "") -> None:
    parser.add_argument(*names.split(), type=path, metavar=shown, help=help)


def add_number(
    parser: argparse.ArgumentParser, flag: str, default: Number, limits: Sequence[Number], help: str
) -> None:
    help += f" (default: {default})"
    parser.add_argument(flag, type=between(*limits), default=default, metavar="N", help=help)
