"""Numba's cache on disk, whose faults cost a compilation and no more."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, NullCache


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    def _discard(self) -> None:
        """All of the kernel's files, or an index could name another signature's code."""
        prefix = f"{self._impl.filename_base}."
        with suppress(OSError):
            for path in Path(self.cache_path).iterdir():
                if path.name.startswith(prefix) and path.suffix in (".nbi", ".nbc"):
                    path.unlink(missing_ok=True)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # A damaged pickle may raise anything.
            self._discard()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception:  # Saving reads the index, too.
            self._discard()


def cache_for(function: Callable[..., Any]) -> Any:
    try:
        return _ForgivingCache(function)
    except RuntimeError:  # Numba has found no folder that it can write to.
        return NullCache()
