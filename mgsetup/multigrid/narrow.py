"""A rough inverse of N = M̂†M̂ in the lowest precision, whose steps are nothing but hops."""

from collections.abc import Sequence

import numpy as np

from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.field import combine, like, ratio, squared_norms
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.noise import noise_key
from mgsetup.multigrid.vectors import normal_bound
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator
from mgsetup.solvers.chebyshev import Step, polynomial_inverse

BOUND_MARGIN = 1.06
"""Above the bound, a polynomial soon outgrows 16 bits."""
LARGEST_ENTRY = 2.0**14
"""A low mode grows by the square of the degree, and may lie on one site."""


def polynomial_bound(operator: Operator) -> float:
    """Collective."""
    return BOUND_MARGIN * normal_bound(operator, noise_key(0, "smoother"))


def narrow_copy(lattice: Lattice, field: Field, length: float) -> tuple[Field, HostArray]:
    """In the lowest precision, at this length; and the factors that restore each. Collective."""
    scales = np.sqrt(squared_norms(lattice, field)) / length
    scaled = like(lattice, field, precision=lattice.backend.lowest_precision)
    return combine(lattice, scaled, (ratio(np.ones_like(scales), scales), field)), scales


class NarrowInverse:
    """A map between fields of any precision and size. Collective."""

    def __init__(self, operator: Operator, steps: Sequence[Step]) -> None:
        self._narrow, self._steps = operator.at("half"), steps
        self._bound = polynomial_bound(operator)

    def __call__(self, source: Field) -> Field:
        lattice, normal = self._narrow.lattice, EvenOdd(self._narrow).normal
        scaled, scales = narrow_copy(lattice, source, LARGEST_ENTRY / len(self._steps) ** 2)
        x = polynomial_inverse(lattice, normal, scaled, self._bound, self._steps)
        return combine(lattice, like(lattice, source), (scales / self._bound, x))
