"""Finds an ensemble's configurations by a glob, which may hold a range such as {1000..2000..10}."""

import glob
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from mgsetup.config.file import RANGE, is_wild
from mgsetup.errors import InputError

MOST_WILD_PARTS = 8
MOST_RECURSIONS = 2
MOST_STEPS_BACK = 1

Signature = tuple[int, int]
"""A file's size, and its time in nanoseconds."""


def signature_of(path: Path) -> Signature | None:
    """None unless it is a file."""
    try:
        found = path.stat()
    except OSError:
        return None
    return (found.st_size, found.st_mtime_ns) if stat.S_ISREG(found.st_mode) else None


@dataclass(frozen=True)
class Configuration:
    name: str
    path: Path
    signature: Signature


def _check_limits(text: str, parts: Sequence[str]) -> None:
    """Each of these multiplies the ways in which a glob reaches the same folder."""
    for what, count, most in (
        ("parts with wildcards", sum(map(is_wild, parts)), MOST_WILD_PARTS),
        ("** parts", parts.count("**"), MOST_RECURSIONS),
        (".. parts after a wildcard", parts.count(".."), MOST_STEPS_BACK),
    ):
        if count > most:
            raise InputError(f"gauge {text:.100}: it has {count} {what}, and the limit is {most}")


def _entries(root: Path, folder: str, part: str) -> list[str]:
    # Path.glob would also match hidden files, which is where rsync writes.
    return [folder + name for name in glob.glob(part, root_dir=root / folder)]  # noqa: PTH207


def _folders_from(root: Path, top: str) -> Iterator[str]:
    """What ** matches. glob's own would follow a link to an enclosing folder round and round."""
    waiting = [(top, frozenset[Path]())]
    while waiting:
        folder, enclosing = waiting.pop()
        if (real := (root / folder).resolve()) not in enclosing:
            yield folder
            waiting += [(inner, enclosing | {real}) for inner in _entries(root, folder, "*/")]


def _expand(root: Path, parts: list[str]) -> set[str]:
    *folders, name = [*parts, "*"] if parts[-1] == "**" else parts
    found = {""}
    for part in folders:
        if part == "**":
            found = {inner for folder in found for inner in _folders_from(root, folder)}
        else:
            found = {inner for folder in found for inner in _entries(root, folder, f"{part}/")}
    return {match for folder in found for match in _entries(root, folder, name)}


@dataclass(frozen=True)
class Pattern:
    root: Path
    """The folder above the first wildcard."""
    text: str
    """Relative to `root`."""
    numbers: range | None

    @classmethod
    def parse(cls, text: str, base: Path) -> "Pattern":
        ranges, numbers = RANGE.findall(text), None
        braced = re.findall(r"\{[^/{}]*\}", RANGE.sub("", text))
        if len(ranges) > 1 or any(".." in each or "," in each for each in braced):
            raise InputError(f"gauge {text}: give at most one range, such as {{1000..2000..10}}")
        for first, last, step in ranges:
            if int(first) > int(last) or not int(step or 1):
                raise InputError(f"gauge {text}: a range must count upwards")
            numbers = range(int(first), int(last) + 1, int(step or 1))
        parts = Path(text).parts or (".",)
        wild = (n for n, part in enumerate(parts) if is_wild(part))
        fixed = next(wild, len(parts) - 1)
        _check_limits(text, parts[fixed:])
        return cls(base / Path(*parts[:fixed]).expanduser(), "/".join(parts[fixed:]), numbers)

    def __str__(self) -> str:
        return str(self.root / self.text)

    def _in_range(self, match: str) -> bool:
        """The range stands for one whole number, with or without leading zeros."""
        if self.numbers is None:
            return True
        before, *_, after = RANGE.split(self.text.replace("**/", "*"))
        return any(
            int(number[0]) in self.numbers
            and fnmatchcase(match[: number.start()], before)
            and fnmatchcase(match[number.end() :], after)
            for number in re.finditer("[0-9]+", match)
        )

    def matches(self) -> list[str]:
        """Relative to `root`, with numbers in order."""
        if not os.access(self.root, os.R_OK) or not self.root.is_dir():
            raise InputError(f"gauge: {self.root} is not a folder that can be read")
        found = _expand(self.root, RANGE.sub("[0-9]*", self.text).split("/"))
        return sorted(filter(self._in_range, found), key=numbers_in_order)

    def name(self, match: str) -> str:
        """It must not depend on the other matches, so only the pattern's own extension goes."""
        text = self.text
        if text.endswith(".gz"):
            text, match = text.removesuffix(".gz"), match.removesuffix(".gz")
        extension = Path(text).suffix
        if re.fullmatch(r"\.[A-Za-z]\w*", extension):
            match = match.removesuffix(extension)
        return match.replace("/", "-")


def numbers_in_order(name: str) -> tuple[str, str]:
    return re.sub("[0-9]+", lambda number: number[0].zfill(24), name), name


def discover(
    pattern: Pattern, output: Path, names: Mapping[Path, str], warn: Callable[[str], None]
) -> list[Configuration]:
    """`names` are those given earlier, which stay when the pattern changes."""
    found: dict[str, Configuration] = {}
    for match in pattern.matches():
        path = pattern.root / match
        name = names.get(path) or pattern.name(match)
        signature = signature_of(path)
        if signature is None or _is_ours(path, output):
            continue
        if not match.isprintable():
            warn(f"left out {match!r}: its name is not printable text")
        elif name in found:
            warn(f"left out {path}: {found[name].path} has the same name, {name}")
        else:
            found[name] = Configuration(name, path, signature)
    return list(found.values())


def _is_ours(path: Path, output: Path) -> bool:
    """A wide pattern also matches what earlier passes have written."""
    if not path.is_relative_to(output):
        return False
    top = path.relative_to(output).parts[0]
    return top.startswith("mgsetup.") or (output / top / "mgsetup.lock").exists()
