"""Turns a mistake in the settings into a sentence that names its key."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, get_args

from pydantic_core import ErrorDetails

from mgsetup.actions.protocol import Action
from mgsetup.actions.registry import ACTIONS, action_class
from mgsetup.measure.settings import Measure
from mgsetup.multigrid.settings import Level, Vectors
from mgsetup.storage.tables import Table

_LEAST_LIKENESS = 0.8


class _Key(NamedTuple):
    table: tuple[str, ...]
    name: str
    spellings: frozenset[str]
    """Its own and those of other codes, each made plain."""


def _plain(name: str) -> str:
    return re.sub("[-_ ]", "", name[:80].lower())


def _tables_in(annotation: Any) -> Iterator[type[Table]]:
    if isinstance(annotation, type) and issubclass(annotation, Table):
        yield annotation
    for argument in get_args(annotation):
        yield from _tables_in(argument)


def _known_keys(
    model: type[Table], action: type[Action], table: tuple[str, ...] = ()
) -> Iterator[_Key]:
    extended: dict[type[Table], type[Table]] = {
        Action: action,
        Level: action.level_table,
        Vectors: action.vectors_table,
    }
    extended[Measure] = action.measure_table
    model = extended.get(model, model)
    for name, field in model.model_fields.items():
        spellings = [name, *model.other_names.get(name, "").split()]
        yield _Key(table, name, frozenset(map(_plain, spellings)))
        for inner in _tables_in(field.annotation):
            yield from _known_keys(inner, action, (*table, name))


def _mistyped(key: str, names: list[str]) -> str | None:
    """The name that `key` shortens, or from which it is a slip of the fingers away."""
    by_plain = {_plain(name): name for name in names}
    longer = [plain for plain in by_plain if len(key) > 2 and plain.startswith(key)]
    shuffled = [plain for plain in by_plain if sorted(plain) == sorted(key)]
    alike = difflib.get_close_matches(key, by_plain, n=1, cutoff=_LEAST_LIKENESS)
    found = shuffled or (longer if len(longer) == 1 else alike)
    return by_plain[found[0]] if found else None


def _hint(model: type[Table], data: Mapping[str, Any], location: tuple[int | str, ...]) -> str:
    """Empty where nothing is near: a far-fetched guess is worse than none."""
    *table, key = (part for part in location if isinstance(part, str))
    try:
        known = list(_known_keys(model, action_class(data.get("action"))))
    except ValueError as error:
        return str(error)
    siblings = [each for each in known if list(each.table) == table]
    meant = next((each for each in siblings + known if _plain(key) in each.spellings), None)
    kinds = [kind for kind, action in ACTIONS.items() if key in action.model_fields]
    if kinds and table == ["action"] and meant not in siblings:
        return "it needs kind = " + " or ".join(f'"{kind}"' for kind in kinds)
    if meant and meant not in siblings:
        home = f"the {'.'.join(meant.table)} table" if meant.table else "the top of the file"
        return f"it belongs in {home}" + f", as {meant.name!r}" * (meant.name != key)
    name = meant.name if meant else _mistyped(_plain(key), [each.name for each in siblings])
    return f"did you mean {name!r}?" if name else ""


def _place(data: Any, location: tuple[int | str, ...]) -> str:
    """As the user wrote it: one value that stands for a list of one has no index."""
    text = ""
    for part in location:
        if isinstance(part, str):
            text += f".{part}"
            data = data.get(part) if isinstance(data, Mapping) else None
        elif isinstance(data, list | tuple):
            text += f"[{part}]"
            data = data[part] if part < len(data) else None
    return text.removeprefix(".")


def _shown(value: Any) -> str:
    try:
        return f"{value!r:.60}"
    except ValueError:  # Python prints no integer of over 4,300 digits.
        return "a number of thousands of digits"


def sentence(model: type[Table], data: Mapping[str, Any], error: ErrorDetails) -> str:
    place, given = _place(data, error["loc"]), _shown(error["input"])
    match error["type"]:
        case "extra_forbidden":
            hint = _hint(model, data, error["loc"])
            return f"unknown key {place!r:.100}; {hint}".removesuffix("; ")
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
