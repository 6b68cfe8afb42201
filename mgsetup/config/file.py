"""Reads a set-up file into its settings."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from mgsetup.config.mistakes import sentence
from mgsetup.config.setup import Setup
from mgsetup.config.text import read_toml
from mgsetup.errors import InputError
from mgsetup.storage.tables import Table

RANGE = re.compile(r"\{(\d{1,18})\.\.(\d{1,18})(?:\.\.(\d{1,18}))?\}")

T = TypeVar("T", bound=Table)


def validated(model: type[T], data: Mapping[str, Any], file: Path | None = None) -> T:
    """`data` as a model, with paths relative to `file`. Raises `InputError`."""
    try:
        return model.model_validate(dict(data), context={"base": file.parent if file else ""})
    except ValidationError as failure:
        # A mistyped key explains the missing one, so it comes first.
        error = min(failure.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise InputError(f"{file or 'settings'}: {sentence(model, data, error)}") from None


def default_output(gauge: Path) -> str:
    """`setups/` and the file's name, less an extension that holds no configuration's number."""
    gauge = gauge.with_suffix("") if gauge.suffix == ".gz" else gauge
    is_extension = re.fullmatch(r"\.([a-z]+|h5|hdf5)", gauge.suffix, re.IGNORECASE)
    return f"setups/{gauge.stem if is_extension else gauge.name}"


def is_wild(text: str) -> bool:
    """Whether a path holds a glob's wildcards, or a range such as {1000..2000..10}."""
    return bool(re.search(r"[*?[]", RANGE.sub("*", text)))


def _describes_ensemble(data: Mapping[str, Any], file: Path) -> bool:
    gauge = text if isinstance(text := data.get("gauge"), str) else ""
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
