"""The tables of a settings file and the types of their values: strict, with no unknown key."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Strict,
    ValidationInfo,
    model_validator,
)

MOST_TARGETS = 64
MOST_PATH_CHARACTERS = 4096


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _four(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 4:
        raise ValueError("must be a list of four numbers, for x, y, z and t")
    return value


def located(value: Any, info: ValidationInfo) -> Any:
    """Relative paths start from the set-up file's folder, which the context gives."""
    if not isinstance(value, str | Path) or not str(value).strip() or "\0" in str(value):
        raise ValueError("must be a path in quotes")
    if len(str(value)) > MOST_PATH_CHARACTERS:
        raise ValueError(f"is longer than {MOST_PATH_CHARACTERS} characters, the limit")
    try:
        base = (info.context or {}).get("base", "")
        return str(Path(base, Path(value).expanduser()).absolute())
    except RuntimeError:
        raise ValueError(f"cannot expand the home folder in {value}") from None


def _choices(annotation: Any) -> Iterator[str]:
    for argument in get_args(annotation):
        if isinstance(argument, str) and get_origin(annotation) is Literal:
            yield argument
        yield from _choices(argument)


def _as_chosen(value: Any, annotation: Any) -> Any:
    """In the letter case of the choice that it names. An exact match comes first."""
    choices = list(_choices(annotation))

    def spelt(word: Any) -> Any:
        if not isinstance(word, str) or word in choices:
            return word
        return next((choice for choice in choices if choice.lower() == word.lower()), word)

    return list(map(spelt, value)) if choices and isinstance(value, list) else spelt(value)


Caseless = Annotated[str, AfterValidator(str.lower)]
"""A choice that is not a `Literal`; those are read in any letter case anyway."""
Real = Annotated[float, Field(ge=-1e6, le=1e6), AfterValidator(lambda value: value + 0.0)]
"""Adding zero turns −0.0 into 0.0, which must not make another key."""
Positive = Annotated[float, Field(gt=0, le=1e6)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Extents = Annotated[tuple[Count, Count, Count, Count], Strict(False), BeforeValidator(_four)]
Angles = Annotated[tuple[Real, Real, Real, Real], Strict(False), BeforeValidator(_four)]
Location = Annotated[Path, Strict(False), BeforeValidator(located)]
_LISTED = Field(strict=False, min_length=1, max_length=MOST_TARGETS), BeforeValidator(as_list)
Positives = Annotated[tuple[Positive, ...], *_LISTED]
Reals = Annotated[tuple[Real, ...], *_LISTED]
"""One value or a list, with one for each target."""


class Table(BaseModel):
    """One table of a settings file."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)

    other_names: ClassVar[dict[str, str]] = {}
    """What other codes call a key. These words are not accepted, only pointed to it."""

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        fields = cls.model_fields
        return {
            key: _as_chosen(value, fields[key].annotation) if key in fields else value
            for key, value in table.items()
        }

    def refuse_both(self, one: str, other: str) -> None:
        if getattr(self, one) is not None and getattr(self, other) is not None:
            raise ValueError(f"give {one} or {other}, not both")
