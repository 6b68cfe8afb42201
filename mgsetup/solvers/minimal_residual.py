"""GCR for 1 − K with few global sums: a least-squares fit over the powers of K.

K's spectrum fills most of the unit disc, where the powers are close to an orthogonal basis, so one
Gram matrix in double precision can stand in for every step's orthogonalisation.
"""

import numpy as np

from mgsetup.errors import DivergenceError
from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.field import combine, dots, like
from mgsetup.lattice.geometry import Lattice
from mgsetup.solvers.state import Map

STEPS_PER_CHECK = 8
ROUNDING = 1e-12
"""The squared relative error of a stored power. Weights that would magnify it are held back."""
VANISHED = 1e-30
"""A power of this squared relative size gets no weight, which could overflow."""
NARROW_ROUNDING = 1e-7
LARGEST_NARROW_WEIGHT = 256.0


def _fit(gram: HostArray, rounding: float) -> tuple[HostArray, HostArray]:
    """The weights (vector, power) that minimise |b − (1 − K) Σ weight · Kⁿb|, and that minimum²."""
    overlaps = gram[:, :-1] - gram[:, 1:]
    normal = overlaps[:, :, :-1] - overlaps[:, :, 1:]
    diagonal, sizes = np.einsum("vii->vi", normal), gram.diagonal(0, 1, 2).real
    diagonal += rounding * sizes[:, :-1] + (VANISHED * sizes[:, :1] + 1e-100)
    weights = np.linalg.solve(normal, overlaps[:, :, :1])[..., 0]
    return weights, (gram[:, 0, 0] - (overlaps[:, :, 0].conj() * weights).sum(axis=1)).real


def _gram(lattice: Lattice, powers: list[Field]) -> HostArray:
    gram = dots(lattice, powers, powers).transpose(2, 0, 1)
    if not np.isfinite(gram).all():
        raise DivergenceError("the multigrid cycle produced numbers that are not finite")
    return gram


def real_weights(lattice: Lattice, iterate: Map, probe: Field, terms: int) -> list[float]:
    """The fit for one vector of noise, which suits any other: two to `terms` 16-bit weights."""
    powers = [probe]
    for _ in range(terms):
        powers.append(iterate(powers[-1]))
    gram = _gram(lattice, powers).real
    # At a heavy mass the last powers all but vanish, and their weights would overflow.
    for size in range(terms + 1, 2, -1):
        weights = _fit(gram[:, :size, :size], NARROW_ROUNDING)[0][0]
        if abs(weights).max() <= LARGEST_NARROW_WEIGHT:
            break
    return list(map(float, weights))


def minimal_residual(
    lattice: Lattice,
    iterate: Map,
    source: Field,
    most_steps: int,
    tolerance: float | HostArray = 0,
    add_to: Field | None = None,
    steps_per_check: int = STEPS_PER_CHECK,
) -> Field:
    """Approximately (1 − K)⁻¹ source, where `iterate` is K; added to `add_to` if that is given."""
    powers = [source]
    while True:
        for _ in range(min(steps_per_check, most_steps + 1 - len(powers))):
            powers.append(iterate(powers[-1]))
        weights, remaining = _fit(gram := _gram(lattice, powers), ROUNDING)
        if len(powers) > most_steps or np.all(remaining <= tolerance**2 * gram[:, 0, 0].real):
            break
    terms = list(zip(weights.T, powers[:-1], strict=True))
    if add_to is None:
        return combine(lattice, like(lattice, source), *terms)
    return combine(lattice, add_to, (1, add_to), *terms)
