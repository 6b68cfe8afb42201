"""A resumable set-up pipeline for lattice-QCD multigrid.

The names in `__all__` are the whole public API; see docs/python.md. They load on first use, so
that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from mgsetup.errors import ComputationError, InputError

if TYPE_CHECKING:
    from mgsetup.api import Multigrid, build, load, open_session

__all__ = ["ComputationError", "InputError", "Multigrid", "build", "load", "open_session"]


def __getattr__(name: str) -> object:
    if name in __all__:
        return getattr(import_module("mgsetup.api"), name)
    raise AttributeError(f"module 'mgsetup' has no attribute {name!r}")
