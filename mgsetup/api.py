"""The Python API: build or load a hierarchy, and apply its parts to NumPy or CuPy arrays."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any, get_args

import numpy as np

from mgsetup.config.file import load_setup, validated
from mgsetup.config.setup import Setup
from mgsetup.errors import ComputationError, InputError
from mgsetup.jobs.session import open_session as open_session
from mgsetup.kernels import BackendName, BackendUnavailableError, open_backend
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Array, Field, HostArray, Precision, complex_type
from mgsetup.lattice.field import from_array, like, to_array
from mgsetup.lattice.gauge import GaugeField, checked_gauge
from mgsetup.lattice.geometry import Lattice
from mgsetup.multigrid.solve import solve, sources_that_fit
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.parallel.grid import as_dims
from mgsetup.pipeline.loading import open_workspace
from mgsetup.pipeline.opening import run_setup
from mgsetup.storage.errors import DamageError, DroppedError, FolderBusyError, FormatError
from mgsetup.storage.folder import Folder
from mgsetup.workspace.fields import Workspace
from mgsetup.workspace.record import read_record

MOST_AT_ONCE = 24
SINGLE_RANGE = 1e32


@contextmanager
def _public_errors() -> Iterator[None]:
    try:
        yield
    except (FormatError, BackendUnavailableError) as error:
        raise InputError(str(error)) from error
    except (DamageError, FolderBusyError) as error:
        raise ComputationError(str(error)) from error


def _opened(backend: BackendName) -> Backend:
    if backend not in get_args(BackendName):
        raise InputError(f"backend must be one of {get_args(BackendName)}, not {backend!r}")
    return open_backend(backend)


def _is_on_gpu(array: Array, backend: Backend) -> bool:
    on_gpu = hasattr(array, "__cuda_array_interface__")
    if on_gpu and backend.name != "cuda":
        raise InputError("a CuPy array needs the cuda back end")
    return on_gpu


def _scales(batch: Array, precision: Precision) -> HostArray:
    """Powers of two that keep the squares of each field within single precision's range."""
    if precision == "double":
        return np.ones(len(batch))
    largest = np.array([float(abs(field).max()) or 1 for field in batch])
    if not np.all((largest > 1 / SINGLE_RANGE) & (largest < SINGLE_RANGE)):
        raise InputError(
            f"this works in single precision, so a field's largest entry must lie between "
            f"{1 / SINGLE_RANGE:.0e} and {SINGLE_RANGE:.0e}"
        )
    return np.asarray(np.exp2(np.round(np.log2(largest))))


class Multigrid:
    """A complete hierarchy on one device. `build` and `load` make one.

    Fields have the shape that `shape` gives, or that with one more axis in front for a batch.
    A result is a new NumPy or CuPy array, as its argument was.
    """

    def __init__(self, work: Workspace, target: int = 0) -> None:
        self._cycle, self._point = work.cycle(target), work.action.targets[target]
        self._hierarchy, self._backend = self._cycle.hierarchy, work.lattice().backend

    def __str__(self) -> str:
        return str(self._hierarchy)

    @property
    def levels(self) -> int:
        """The number of lattices, the finest included."""
        return len(self._hierarchy.operators)

    @property
    def kappa(self) -> float | None:
        return self._point.get("kappa")

    def shape(self, level: int = 0) -> tuple[int, ...]:
        """(T, Z, Y, X, spin, colour) on level 0, and (T, Z, Y, X, chirality, vector) below."""
        self._check_level(level, self.levels)
        operator = self._hierarchy.operators[level]
        return (*operator.lattice.shape, *operator.shape.axes)

    def apply(self, field: Array, level: int = 0, *, dagger: bool = False) -> Array:
        """M or M† of a level. Level 0 computes in double precision."""
        self._check_level(level, self.levels)
        operator = self._hierarchy.operators[level].at("double")

        def applied(source: Field) -> Field:
            out = like(operator.lattice, source)
            operator.apply(out, source, dagger)
            return out

        return self._map(applied, field, level, level, operator.precision)

    def restrict(self, field: Array, level: int = 0) -> Array:
        """P†, from `level` to the next coarser one."""
        self._check_level(level, self.levels - 1)
        return self._map(self._hierarchy.transfers[level].restrict, field, level, level + 1)

    def prolong(self, field: Array, level: int = 0) -> Array:
        """P, from the next coarser level to `level`."""
        self._check_level(level, self.levels - 1)
        return self._map(self._hierarchy.transfers[level].prolong, field, level + 1, level)

    def cycle(self, field: Array) -> Array:
        """One K-cycle, approximating M⁻¹ field. It is not linear, so use a flexible solver."""
        system = EvenOdd(self._hierarchy.operators[0])

        def cycled(source: Field) -> Field:
            reduced = system.reduce(source)
            return system.reconstruct(reduced, self._cycle(reduced.part(system.kept)))

        return self._map(cycled, field, 0, 0)

    def solve(self, field: Array, *, tolerance: float = 1e-10) -> Array:
        """M⁻¹ field, to this true relative residual. The `solve` command's D is M / 2κ."""
        if not 1e-15 <= tolerance < 1:
            raise InputError(f"tolerance must be between 1e-15 and 1, not {tolerance}")
        return self._map(
            lambda source: solve(self._cycle, source, tolerance).x, field, 0, 0, "double"
        )

    @staticmethod
    def _check_level(level: int, count: int) -> None:
        if level not in range(count):
            raise InputError(f"level must be from 0 to {count - 1}, not {level}")

    def _map(
        self,
        work: Callable[[Field], Field],
        array: Array,
        level: int,
        out_level: int,
        precision: Precision = "single",
    ) -> Array:
        backend, operators = self._backend, self._hierarchy.operators
        on_gpu = _is_on_gpu(array, backend)
        shape, out_shape = self.shape(level), self.shape(out_level)
        array = array if on_gpu else np.asarray(array)
        if array.shape not in (shape, (*array.shape[:1], *shape)):
            raise InputError(f"a field on level {level} has the shape {shape}, not {array.shape}")
        if not np.isfinite(array).all():
            raise InputError("the field holds numbers that are not finite")
        batch = array.reshape(-1, *shape[:4], prod(shape[4:]))
        scales = _scales(batch, precision)
        empty = backend.empty if on_gpu else np.empty
        result = empty((len(batch), *out_shape[:4], prod(out_shape[4:])), complex_type(precision))
        step = max(1, min(MOST_AT_ONCE, sources_that_fit(self._cycle)))
        for first in range(0, len(batch), step):
            values = np.moveaxis(batch[first : first + step], 0, 4).astype(result.dtype, order="C")
            scale = scales[first : first + step, None].astype(values.real.dtype)
            values /= (scale := backend.to_device(scale) if on_gpu else scale)
            image = work(from_array(operators[level].lattice, values, precision))
            values = to_array(operators[out_level].lattice, image)
            values = values if on_gpu else backend.to_host(values)
            result[first : first + step] = np.moveaxis(values * scale, 4, 0)
        return result.reshape(*array.shape[: -len(shape)], *out_shape)


def _gauge_field(links: Array, backend: Backend) -> GaugeField:
    links = links if _is_on_gpu(links, backend) else np.asarray(links)
    if links.shape[4:] != (4, 3, 3) or not links.size:
        raise InputError(f"gauge must have the shape (T, Z, Y, X, 4, 3, 3), not {links.shape}")
    lattice = Lattice(as_dims(links.shape[3::-1]), backend)
    return checked_gauge(lattice, links.astype(np.complex128, order="C"))


def build(
    setup: str | os.PathLike[str] | Mapping[str, Any],
    *,
    gauge: Array | None = None,
    backend: BackendName = "auto",
) -> Multigrid:
    """Runs or resumes a set-up in this process, without Prefect.

    `setup` is a set-up file, or a mapping with the same keys; a mapping without `output` stores
    nothing. `gauge` gives the links as an array (T, Z, Y, X, 4, 3, 3), in place of a file.
    Of a list of masses, the result is the first one's.
    """
    with _public_errors():
        settings = (
            validated(Setup, setup) if isinstance(setup, Mapping) else load_setup(Path(setup))
        )
        device = _opened(backend)
        field = None if gauge is None else _gauge_field(gauge, device)
        try:
            multigrid = Multigrid((session := run_setup(settings, device, gauge=field)).work)
        except DroppedError:
            session = run_setup(settings, device, gauge=field, restore=True)
            multigrid = Multigrid(session.work)
    for text in session.reporter.status.warnings:
        warnings.warn(text, stacklevel=2)
    return multigrid


def load(
    folder: str | os.PathLike[str], *, target: int = 1, backend: BackendName = "auto"
) -> Multigrid:
    """A finished set-up. `target` picks one of a list of masses, counting from 1."""
    with _public_errors():
        path = Path(folder).expanduser()
        index = read_record(Folder(path)).target_index(target)
        return Multigrid(open_workspace(path, _opened(backend), target=index), index)
