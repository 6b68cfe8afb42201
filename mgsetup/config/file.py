"""Reads settings files, and turns every mistake in one into a sentence that names its key."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from mgsetup.actions.protocol import Action
from mgsetup.actions.registry import action_class
from mgsetup.config.setup import Setup
from mgsetup.errors import InputError
from mgsetup.multigrid.settings import Level, Vectors
from mgsetup.storage.tables import Table

MOST_CHARACTERS = 1 << 20
RANGE = re.compile(r"\{(\d{1,18})\.\.(\d{1,18})(?:\.\.(\d{1,18}))?\}")

T = TypeVar("T", bound=Table)


def _offending_line(text: str, complaint: str) -> str:
    """In ASCII, which shows up curly quotes and the like, pasted from a paper."""
    lines = text.split("\n")
    place = re.search(r"\(at line (\d+),", complaint)
    line = lines[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    hint = '; values look like 0.5, 1.0, 5e-6, "text", true or [4, 4, 4, 8]'
    is_about_value = "=" in line and not complaint.startswith("Cannot")
    return f"{line.strip(' ')!a:.100}{hint * is_about_value}"


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; expected a TOML settings file") from error
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"{path} is larger than 1 MiB; expected a TOML settings file")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = _offending_line(text, str(error))
        raise InputError(f"{path} is not valid TOML: {error}: {line}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def _tables_in(annotation: Any) -> Iterator[type[Table]]:
    if isinstance(annotation, type) and issubclass(annotation, Table):
        yield annotation
    for argument in get_args(annotation):
        yield from _tables_in(argument)


def _known_keys(table: type[Table], action: type[Action]) -> Iterator[tuple[str, ...]]:
    extended = {Action: action, Level: action.level_table, Vectors: action.vectors_table}
    for name, field in extended.get(table, table).model_fields.items():
        yield (name,)
        for inner in _tables_in(field.annotation):
            yield from ((name, *path) for path in _known_keys(inner, action))


def _hint(model: type[Table], data: Mapping[str, Any], location: tuple[int | str, ...]) -> str:
    *table, key = (part for part in location if isinstance(part, str))
    try:
        known = list(_known_keys(model, action_class(data.get("action"))))
    except ValueError as error:
        return str(error)
    if homes := [path[:-1] for path in known if path[-1] == key]:
        home = f"the {'.'.join(homes[0])} table" if homes[0] else "the top of the file"
        return f"it belongs in {home}"
    siblings = [path[-1] for path in known if list(path[:-1]) == table]
    nearest = difflib.get_close_matches(key.lower()[:80], siblings, n=1, cutoff=0)
    return f"did you mean {nearest[0]!r}?"


def _place(location: tuple[int | str, ...]) -> str:
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return text.removeprefix(".")


def _sentence(model: type[Table], data: Mapping[str, Any], error: ErrorDetails) -> str:
    place, given = _place(error["loc"]), f"{error['input']!r:.60}"
    match error["type"]:
        case "extra_forbidden":
            return f"unknown key {place!r:.100}; {_hint(model, data, error['loc'])}"
        case "missing":
            return f"{place} is missing"
        case "value_error":
            return f"{place}: {error['ctx']['error']}".removeprefix(": ")
        case "model_type":
            return f"{place} must be a table, not {given}"
        case "tuple_type":
            return f"{place} must be a list of tables, each headed [[{place}]]"
        case "too_long" | "too_short":
            return f"{place}: {error['msg'].replace('Tuple', 'the list')}"
    return f"{place}: {re.sub('^Input ', '', error['msg'])}, not {given}"


def validated(model: type[T], data: Mapping[str, Any], file: Path | None = None) -> T:
    """`data` as a model, with paths relative to `file`. Raises `InputError`."""
    try:
        return model.model_validate(dict(data), context={"base": file.parent if file else ""})
    except ValidationError as failure:
        # A mistyped key explains the missing one, so it comes first.
        error = min(failure.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise InputError(f"{file or 'settings'}: {_sentence(model, data, error)}") from None


def default_output(gauge: Path) -> str:
    """`setups/` and the file's name, less an extension that holds no configuration's number."""
    is_extension = re.fullmatch(r"\.([a-z]+|h5|hdf5)", gauge.suffix, re.IGNORECASE)
    return f"setups/{gauge.stem if is_extension else gauge.name}"


def is_wild(text: str) -> bool:
    """Whether a path holds a glob's wildcards, or a range such as {1000..2000..10}."""
    return bool(re.search(r"[*?[]", RANGE.sub("*", text)))


def _describes_ensemble(data: Mapping[str, Any], file: Path) -> bool:
    gauge = str(data.get("gauge"))
    # Unlike Path's, this expanduser leaves an unknown user for the settings to name.
    return "ensemble" in data or (
        is_wild(gauge) and not os.path.lexists(file.parent / os.path.expanduser(gauge))  # noqa: PTH111
    )


def is_ensemble_file(file: Path) -> bool:
    """Rather than the file of one set-up. Raises `InputError` if it is not TOML."""
    return _describes_ensemble(read_toml(file), file)


def load_setup(path: str | Path) -> Setup:
    """A set-up file, with `gauge` and `output` both set and every path absolute."""
    file = Path(path).expanduser()
    data = read_toml(file)
    if _describes_ensemble(data, file):
        raise InputError(
            f"{file} has an ensemble table or a pattern for gauge; use `mgsetup ensemble`"
        )
    setup = validated(Setup, data, file)
    if setup.gauge is None:
        raise InputError(f"{file}: gauge is missing; it names the gauge file")
    return validated(Setup, {"output": default_output(setup.gauge), **data}, file)
