"""The environment's say in how halos travel."""

import os

from mgsetup.errors import InputError


def override(name: str) -> bool | None:
    """None if the variable leaves the matter open."""
    if (said := os.environ.get(name, "")) not in ("", "0", "1"):
        raise InputError(f"{name} must be 0 or 1, not {said!r}")
    return said == "1" if said else None
