"""A fixed polynomial for the inverse of a positive operator N. It takes no inner products."""

from mgsetup.kernels.records import Field
from mgsetup.lattice.field import combine, like
from mgsetup.lattice.geometry import Lattice
from mgsetup.solvers.polynomial import Fused


def chebyshev_inverse(
    lattice: Lattice, operator: Fused, source: Field, bound: float, lowest: float, terms: int
) -> Field:
    """(N / bound)⁻¹ source, with the least error on the modes from `lowest` · bound up.

    Lower ones are not amplified. `operator` must take three terms.
    """
    centre, radius = (1 + lowest) / 2, (1 - lowest) / 2
    x, earlier = combine(lattice, like(lattice, source), (1 / centre, source)), None
    damping = radius / centre
    for _ in range(terms - 1):
        later = 1 / (2 * centre / radius - damping)
        momentum, rate, damping = later * damping, 2 * later / radius, later
        plus = [(1 + momentum, x), (rate, source), *([(-momentum, earlier)] if earlier else [])]
        operator(out := earlier or like(lattice, x), x, -rate / bound, plus)
        x, earlier = out, x
    return x
