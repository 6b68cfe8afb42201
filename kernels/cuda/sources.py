"""Turns a kernel file and its constants into one self-contained source text."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

SOURCE_FOLDER = Path(__file__).parent / "src"
# Contraction is off so that every tuned variant rounds alike; the kernels call fma themselves.
COMPILE_OPTIONS = ("-std=c++17", "--fmad=false")


def without_comments(text: str) -> str:
    """Comments hold Greek letters, which a compiler's tools may not take in every locale."""
    return re.sub(r"//.*|#pragma once", "", text)


@cache
def _with_includes(file: str) -> str:
    included: set[str] = set()

    def expand(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        text = without_comments((SOURCE_FOLDER / name).read_text(encoding="utf-8"))
        return re.sub(r'#include "(.+)"', lambda match: expand(match[1]), text)

    return expand(f"{file}.cu")


def source_text(file: str, constants: Mapping[str, int]) -> str:
    """Headers are pasted in, so caches keyed by this text notice a change to any of them."""
    prelude = "".join(f"constexpr int {name} = {value:d};\n" for name, value in constants.items())
    return prelude + _with_includes(file)


@cache
def all_sources() -> str:
    return "".join(path.read_text(encoding="utf-8") for path in sorted(SOURCE_FOLDER.glob("*.cu*")))
