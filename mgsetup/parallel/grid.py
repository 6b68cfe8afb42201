"""Which blocks and rank grids fit a lattice. Plain arithmetic, needing no device."""

from collections.abc import Iterable, Sequence
from itertools import product
from math import prod
from typing import SupportsInt

from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims

AXES = "xyzt"


def as_dims(values: Iterable[SupportsInt]) -> Dims:
    x, y, z, t = (int(value) for value in values)
    return x, y, z, t


def spell(dims: Sequence[int]) -> str:
    return "x".join(map(str, dims))


def divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


def divide(dims: Dims, parts: Dims, part_name: str, whole_name: str = "lattice") -> Dims:
    """dims / parts. The error lists the values that fit."""
    misfits = [
        f"{axis} can be {', '.join(map(str, divisors(extent)))}"
        for axis, extent, part in zip(AXES, dims, parts, strict=True)
        if part < 1 or extent % part
    ]
    if misfits:
        raise InputError(
            f"{part_name} {spell(parts)} does not fit the {spell(dims)} {whole_name}: "
            + "; ".join(misfits)
        )
    return as_dims(extent // part for extent, part in zip(dims, parts, strict=True))


def choose_grid(dims: Dims, coarsest: Dims, ranks: int) -> Dims:
    """The grid with the smallest halo among those that cut no block of any level."""
    grids = [as_dims(grid) for grid in product(*map(divisors, coarsest)) if prod(grid) == ranks]
    if not grids:
        counts = ", ".join(map(str, divisors(prod(coarsest))[:24]))
        raise InputError(
            f"{ranks} ranks cannot share the {spell(coarsest)} coarsest lattice; {counts} can"
        )

    def surface(grid: Dims) -> float:
        return sum(parts / extent for parts, extent in zip(grid, dims, strict=True) if parts > 1)

    # Of equal halos, the grid that cuts the slowest axes keeps file access contiguous.
    return min(grids, key=lambda grid: (round(surface(grid), 12), grid))
