"""The identities that a hierarchy must satisfy. They hold for any vectors, good or bad."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mgsetup.kernels.records import Field
from mgsetup.lattice.field import combine, from_array, like, squared_norms, to_array
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.noise import noise, noise_key
from mgsetup.multigrid.hierarchy import Hierarchy
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator

TOLERANCE = 2e-4
"""Single-precision rounding, times the condition number of a block or a site matrix."""
ORTHONORMALITY_TOLERANCE = 1e-5
HALF_ROUNDING = 2.0**-10


@dataclass(frozen=True)
class Check:
    name: str
    level: int
    deviation: float
    tolerance: float = TOLERANCE

    @property
    def passed(self) -> bool:
        """False for NaN."""
        return self.deviation <= self.tolerance


def _deviation(lattice: Lattice, found: Field, expected: Field) -> float:
    difference = combine(lattice, like(lattice, found), (1, found), (-1, expected))
    with np.errstate(all="ignore"):
        squared = squared_norms(lattice, difference) / squared_norms(lattice, expected)
    return float(np.sqrt(squared.max()))


def _probe(operator: Operator) -> Field:
    lattice, key = operator.lattice, noise_key(0, "verify")
    return noise(lattice, lattice.all, operator.shape.components, range(1), "single", key)


def _applied(operator: Operator, source: Field) -> Field:
    image = like(operator.lattice, source)
    operator.apply(image, source)
    return image


def _even_odd_checks(operator: Operator, level: int) -> Iterator[Check]:
    lattice, system = operator.lattice, EvenOdd(operator)
    solution = _probe(operator)
    kept = solution.part(system.kept)
    reduced = system.reduce(_applied(operator, solution))
    schur = _deviation(lattice, system.apply_symmetric(kept), reduced.part(system.kept))
    yield Check("even-odd operator", level, schur)
    rebuilt = system.reconstruct(reduced, kept)
    yield Check("even-odd reconstruction", level, _deviation(lattice, rebuilt, solution))


def _transfer_checks(hierarchy: Hierarchy, level: int) -> Iterator[Check]:
    fine, coarse = hierarchy.operators[level : level + 2]
    transfer = hierarchy.transfers[level]
    probe = _probe(coarse)
    prolonged = transfer.prolong(probe)
    deviation = _deviation(coarse.lattice, transfer.restrict(prolonged), probe)
    rounding = HALF_ROUNDING * (transfer.basis.precision == "half")
    yield Check("P†P = 1", level, deviation, ORTHONORMALITY_TOLERANCE + rounding)

    projected = transfer.prolong(transfer.restrict(transfer.mixture))
    deviation = _deviation(fine.lattice, projected, transfer.mixture)
    yield Check("null vectors in the range of P", level, deviation, TOLERANCE + rounding)

    squared = fine.shape.is_squared
    image = EvenOdd(fine).apply_normal(prolonged) if squared else _applied(fine, prolonged)
    if hierarchy.preconditioned:
        EvenOdd(fine).operator.diagonal(prolonged, image, inverse=True)
        image = prolonged
    expected = transfer.restrict(image)
    if shift := hierarchy.shifts[level]:
        values = coarse.lattice.backend.to_host(to_array(coarse.lattice, probe))
        shifts = np.array(coarse.shape.shifts(shift), values.dtype).repeat(coarse.shape.axes[-1])
        shifted = from_array(coarse.lattice, values * shifts, "single")
        combine(coarse.lattice, expected, (1, expected), (1, shifted))
    deviation = _deviation(coarse.lattice, _applied(coarse, probe), expected)
    yield Check(f"coarse operator = P†{'M̂†M̂' if squared else 'M'}P", level, deviation)


def check_identities(hierarchy: Hierarchy) -> list[Check]:
    """Collective."""
    checks: list[Check] = []
    for level, operator in enumerate(hierarchy.operators):
        checks += _even_odd_checks(operator, level)
        if level < len(hierarchy.transfers):
            checks += _transfer_checks(hierarchy, level)
        operator.release()
    return checks
