"""Fixed polynomials for the inverse of a positive operator N. They take no inner products."""

from collections.abc import Sequence
from typing import NamedTuple

from mgsetup.kernels.records import Field
from mgsetup.lattice.field import combine, like
from mgsetup.lattice.geometry import Lattice
from mgsetup.solvers.polynomial import Fused, narrow_momentum


class Step(NamedTuple):
    """x ← x + momentum (x − earlier x) + rate (b − N x), from zero and for N within [0, 1]."""

    momentum: float
    rate: float


def chebyshev_steps(terms: int, lowest: float) -> list[Step]:
    """For the least error on the modes from `lowest` up. Lower ones are not amplified."""
    centre, radius = (1 + lowest) / 2, (1 - lowest) / 2
    steps, damping = [Step(0, 1 / centre)], radius / centre
    for _ in range(terms - 1):
        later = 1 / (2 * centre / radius - damping)
        steps.append(Step(narrow_momentum(later * damping), 2 * later / radius))
        damping = later
    return steps


def smoothing_steps(terms: int) -> list[Step]:
    """Chebyshev's fourth kind, which leaves the least of √λ times the error.

    So it damps the high modes most, which a coarse correction has just stirred up.
    """
    return [
        Step(narrow_momentum(max(2 * k - 3, 0) / (2 * k + 1)), (8 * k - 4) / (2 * k + 1))
        for k in range(1, terms + 1)
    ]


def polynomial_inverse(
    lattice: Lattice, operator: Fused, source: Field, bound: float, steps: Sequence[Step]
) -> Field:
    """Roughly (N / bound)⁻¹ source. `operator` must take three terms."""
    x, earlier = combine(lattice, like(lattice, source), (steps[0].rate, source)), None
    for momentum, rate in steps[1:]:
        plus = [(1 + momentum, x), (rate, source), *([(-momentum, earlier)] if earlier else [])]
        operator(out := earlier or like(lattice, x), x, -rate / bound, plus)
        x, earlier = out, x
    return x
