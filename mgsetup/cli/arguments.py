"""Flags and argument types that several commands share."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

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


def between(least: Number, most: Number) -> Callable[[str], Number]:
    def number(text: str) -> Number:
        value = type(least)(text)
        if not least <= value <= most:
            raise argparse.ArgumentTypeError(f"{text} is not between {least:g} and {most:g}")
        return value

    return number


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object; all else goes to standard error"
    )


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        choices=["auto", "cpu", "cuda"],
        default="auto",
        help="default: cuda if there is a usable GPU, else cpu",
    )


def add_grid(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--grid", type=extents, metavar="XxYxZxT", help="ranks in each direction, such as 1x1x2x2"
    )


def add_setup(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "setup", type=path, metavar="SETUP", help="a set-up file, or a folder that a run has begun"
    )


def add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=path, metavar="DIR", help="a set-up folder")


def add_no_prefect(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-prefect", action="store_true", help="compute the same, without a flow run in Prefect"
    )
