"""A user's own function of each source's propagators."""

import runpy
import symtable
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from mgsetup.errors import ComputationError, InputError
from mgsetup.kernels.guest import VIEW_ERRORS, viewed
from mgsetup.kernels.records import Array, Dims, HostArray
from mgsetup.lattice.geometry import Lattice


@dataclass(frozen=True)
class SolvedSource:
    """The function's first argument. Its members are public; see docs/measurements.md."""

    propagator: Array
    position: Dims
    dims: Dims
    tolerance: float
    sum: Callable[[Any], HostArray]
    _antiquark: Callable[[], Array]

    @cached_property
    def antiquark(self) -> Array:
        """An array of its own even at equal masses, which takes room only if it is asked for."""
        return self._antiquark()


def on_host(lattice: Lattice, values: Any) -> HostArray:
    """Also of nested lists, since a sum over a device array is itself an array on the device."""
    if isinstance(values, list | tuple):
        return np.array([on_host(lattice, each) for each in values])
    array = viewed(values, lattice.backend)
    return array if isinstance(array, np.ndarray) else lattice.backend.to_host(array)


def check_function(function: str) -> None:
    """Does not run the file, whose imports may need a GPU."""
    file, _, name = function.rpartition(":")
    try:
        text = Path(file).read_bytes()
        names = symtable.symtable(text, file, "exec").get_identifiers()  # type: ignore[arg-type]
    except FileNotFoundError:
        raise InputError(f"the function's file {file} does not exist") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file} is not valid Python: {error}") from None
    if name not in names:
        raise InputError(f"{file} does not define or import {name}")


def _explained(file: str, error: BaseException) -> str:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    return f"{file}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"


def _lies_in(folder: Path, module: ModuleType) -> bool:
    """As a module or package of that folder itself, and not of an environment below it."""
    spec = getattr(module, "__spec__", None)
    places = spec and (spec.submodule_search_locations or filter(None, [spec.origin]))
    return any(Path(place).parent == folder for place in places or ())


class UserFunction:
    def __init__(self, function: str, lattice: Lattice) -> None:
        self._file, _, self._name = function.rpartition(":")
        self._lattice = lattice
        self._modules: dict[str, ModuleType] = {}
        try:
            with self._own_modules():
                self._call = runpy.run_path(self._file)[self._name]
        except (Exception, SystemExit) as error:
            raise InputError(_explained(self._file, error)) from error

    @contextmanager
    def _own_modules(self) -> Iterator[None]:
        """Those beside its file. No other table or configuration gets them, or their state."""
        folder, others = Path(self._file).parent, set(sys.modules)
        if is_added := str(folder) not in sys.path:
            sys.path.append(str(folder))
        sys.modules.update(self._modules)
        try:
            yield
        finally:
            new = set(sys.modules) - others
            own = {name for name in new if _lies_in(folder, sys.modules[name])}
            self._modules = {n: sys.modules.pop(n) for n in new if n.partition(".")[0] in own}
            if is_added and str(folder) in sys.path:
                sys.path.remove(str(folder))

    def __call__(self, source: SolvedSource, solver: object) -> dict[str, HostArray]:
        """The arrays to store. Collective."""
        try:
            with self._own_modules():
                returned = self._call(source, solver)
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            raise ComputationError(_explained(self._file, error)) from error
        if not isinstance(returned, Mapping):
            raise InputError(f"{self._name} must return a dict of arrays, not {returned!r:.60}")
        arrays = {name: self._checked(name, values) for name, values in returned.items()}
        first, *others = self._lattice.comm.allgather(arrays)
        if not all(_agree(first, other) for other in others):
            raise InputError(
                f"{self._name} returns other arrays on one rank than on another; "
                "add up the ranks' parts with source.sum"
            )
        return first

    def _checked(self, name: Any, values: Any) -> HostArray:
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise InputError(f"{self._name} must name its arrays as variables, not {name!r:.60}")
        try:
            array = on_host(self._lattice, values)
        except VIEW_ERRORS as error:
            raise InputError(f"{self._name} returns no array as {name}: {error}") from None
        if array.dtype.kind not in "biufc" or not array.size:
            raise InputError(f"{self._name} returns no numbers as {name}")
        if not np.isfinite(array).all():
            raise ComputationError(f"{self._name} returns numbers that are not finite as {name}")
        return array.astype({"c": np.complex128, "f": np.float64}.get(array.dtype.kind, np.int64))


def _agree(one: Mapping[str, HostArray], other: Mapping[str, HostArray]) -> bool:
    return one.keys() == other.keys() and all(
        values.shape == other[name].shape
        and np.allclose(values, other[name], 1e-12, 1e-14 * abs(values).max())
        for name, values in one.items()
    )
