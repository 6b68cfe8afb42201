"""A CUDA back end that computes nothing, and tells which kernels it is asked for.

Its sums are made up so that any iteration seems to converge, at about the pace of a real one.
Nothing rests on that but how many kernels are met.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from mgsetup.kernels.cuda.backend import CudaBackend
from mgsetup.kernels.cuda.device import Device, Function
from mgsetup.kernels.cuda.phantom import Phantom
from mgsetup.kernels.cuda.tuner import Tuner
from mgsetup.kernels.records import Array, Factors, Field, HostArray

DECAY = 0.88
"""Of each inner product against the one before."""
SMALLEST = 1e-100
OVERLAP = 0.3
"""Of any two fields."""
ROUNDING = 1e-30
"""What is left of a squared norm when one field is taken from another, as in a check."""
MOST_REPEATS = 50_000
"""Of launches, with no new kernel among them."""


class NothingNewError(Exception):
    """An iteration does not end on the made-up sums."""


class _Device:
    description = location = "stand-in"
    peak_bytes = 0

    def __init__(self, meet: Callable[[str], None], free_bytes: int) -> None:
        self._meet, self._free_bytes, self._repeats = meet, free_bytes, 0

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return Phantom(shape, dtype)

    def staging(self, shape: tuple[int, ...], dtype: Any) -> HostArray:
        return np.zeros(shape, dtype)

    def to_device(self, array: HostArray | Array) -> Array:
        return array if isinstance(array, Phantom) else Phantom(array.shape, array.dtype)

    def to_host(self, array: Array) -> HostArray:
        """No flag is raised, and a square matrix is regular."""
        if array.ndim == 2 and len(array) == array.shape[1]:
            return np.eye(len(array), dtype=array.dtype)
        return np.zeros(array.shape, array.dtype)

    def address(self, array: Array) -> int:
        return 0

    def zero(self, array: Array) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def side_stream(self) -> AbstractContextManager[object]:
        return nullcontext()

    def free_bytes(self) -> int:
        return self._free_bytes

    def compile(self, source: str, name: str) -> Function:
        self._repeats = 0
        self._meet(source)
        return self._launch

    def _launch(self, blocks: int, threads: int, arguments: bytes) -> None:
        self._repeats += 1
        if self._repeats % MOST_REPEATS == 0:
            raise NothingNewError(f"{MOST_REPEATS} launches brought no new kernel")

    def graph(self, launches: Sequence[Callable[[], None]]) -> Callable[[], None]:
        return lambda: None


class _NoTuner(Tuner):
    """Has every shape compiled, as on a first run, and leaves no choice behind."""

    def remembered(self, identity: str, choices: int) -> int | None:
        return None

    def choose(
        self, identity: str, trials: Sequence[Callable[[], None]], overwritten: Array | None
    ) -> int:
        return 0


class StandInBackend(CudaBackend):
    def __init__(self, meet: Callable[[str], None], free_bytes: int, link_defect: float) -> None:
        """`meet` gets each kernel's source, in any thread."""
        super().__init__(cast(Device, _Device(meet, free_bytes)))
        self.launch.tuner = _NoTuner(self.device, Path())
        self._link_defect, self._size = link_defect, 1.0
        self._difference: Field | None = None
        self._unitarised: Array | None = None

    def unitarise(self, links: Array) -> None:
        super().unitarise(links)
        self._unitarised = links

    def link_defects(self, links: Array) -> tuple[float, float]:
        super().link_defects(links)
        return 0.0 if links is self._unitarised else self._link_defect, self._link_defect

    def noise(
        self, out: Field, global_sites: Array, key: int, first_vector: int, offset: float
    ) -> None:
        super().noise(out, global_sites, key, first_vector, offset)
        self._size = 1.0

    def combine(self, out: Field, weights: HostArray, fields: Sequence[Field]) -> None:
        super().combine(out, weights, fields)
        self._difference = out if weights[:, 0].tolist() == [1, -1] else None

    def dots(self, lefts: Sequence[Field], rights: Sequence[Field]) -> HostArray:
        products = super().dots(lefts, rights)
        self._size = self._size * DECAY if self._size > SMALLEST else 1.0
        size = self._size * (ROUNDING if {*lefts, *rights} == {self._difference} else 1)
        overlaps = [[1 if left is right else OVERLAP for right in rights] for left in lefts]
        return np.full(products.shape, size * np.array(overlaps)[..., None], products.dtype)

    def gram(self, source: Field) -> HostArray:
        return np.eye(len(super().gram(source)), dtype=np.complex128)

    def cholesky(self, gram: Field, earlier: Field | None, shift: float) -> Factors:
        return replace(super().cholesky(gram, earlier, shift), smallest_pivot=1.0)
