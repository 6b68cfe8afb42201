"""The identities that a hierarchy must satisfy. They hold for any vectors, good or bad."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mgsetup.field import combine, from_array, like, squared_norms, to_array
from mgsetup.kernels.records import Field
from mgsetup.lattice import Lattice
from mgsetup.multigrid.galerkin import extra_twist
from mgsetup.multigrid.hierarchy import Hierarchy
from mgsetup.noise import noise, noise_key
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator

TOLERANCE = 2e-4
"""Single-precision rounding, times the condition number of a block or a site matrix."""
ORTHONORMALITY_TOLERANCE = 1e-5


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
    return noise(lattice, lattice.all, operator.components, range(1), "single", key)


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
    yield Check("P†P = 1", level, deviation, ORTHONORMALITY_TOLERANCE)

    projected = transfer.prolong(transfer.restrict(transfer.witness))
    deviation = _deviation(fine.lattice, projected, transfer.witness)
    yield Check("null vectors in the range of P", level, deviation)

    image = _applied(fine, prolonged)
    if hierarchy.preconditioned:
        fine.diagonal(prolonged, image, inverse=True)
        image = prolonged
    expected = transfer.restrict(image)
    if twist := extra_twist(fine, coarse.mu_factor):
        values = coarse.lattice.backend.to_host(to_array(coarse.lattice, probe))
        gamma5 = np.repeat(np.array([1, -1], np.float32), coarse.components // 2)
        twisted = from_array(coarse.lattice, values * gamma5, "single")
        combine(coarse.lattice, expected, (1, expected), (1j * twist, twisted))
    deviation = _deviation(coarse.lattice, _applied(coarse, probe), expected)
    yield Check("coarse operator = P†MP", level, deviation)


def check_identities(hierarchy: Hierarchy) -> list[Check]:
    """Collective."""
    checks: list[Check] = []
    for level, operator in enumerate(hierarchy.operators):
        checks += _even_odd_checks(operator, level)
        if level < len(hierarchy.transfers):
            checks += _transfer_checks(hierarchy, level)
        operator.release()
    return checks
