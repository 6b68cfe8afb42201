"""The even-odd reduction of any operator.

With A⁻¹M = 1 − J, the kept parity is left with 1 − K, K = J², and the other half of a solution is
A⁻¹b + J x. An operator without an even-odd form keeps every site, and K = J.
"""

from mgsetup.kernels.records import Field, Terms
from mgsetup.lattice.field import combine, like
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.stencil import Stencil
from mgsetup.operators.protocol import FusedNormal, Operator, Reducible


def split_sites(lattice: Lattice, stencil: Stencil, parity: int = 0) -> tuple[range, range]:
    """The sites that are kept, and those that are eliminated."""
    if not (lattice.bipartite and stencil.joins_parities):
        return lattice.all, range(0)
    return lattice.halves[parity], lattice.halves[1 - parity]


class _Unreduced:
    """An operator that can only be applied, as a `Reducible` with A = 1."""

    symmetric = True

    def __init__(self, operator: Operator) -> None:
        self._operator, self._lattice = operator, operator.lattice
        self.split = operator.lattice.all, range(0)

    def _applied(self, source: Field, dagger: bool = False) -> Field:
        self._operator.apply(image := like(self._lattice, source), source, dagger)
        return image

    def diagonal(self, out: Field, source: Field, inverse: bool = False) -> None:
        self._lattice.backend.copy(out, source)

    def hop(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        combine(self._lattice, out, (scale, source), (-scale, self._applied(source)), *plus)

    def reduced_adjoint(self, out: Field, source: Field) -> None:
        self._operator.apply(out, source, True)

    def normal(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        combine(self._lattice, out, (scale, self._applied(self._applied(source), True)), *plus)


class EvenOdd:
    def __init__(self, operator: Operator) -> None:
        self.lattice = operator.lattice
        self.operator = operator if isinstance(operator, Reducible) else _Unreduced(operator)
        self.normal = (operator if isinstance(operator, FusedNormal) else self.operator).normal
        self.reduced_adjoint = self.operator.reduced_adjoint
        self.kept, self.eliminated = self.operator.split

    def iterate(self, source: Field, scale: float = 1, plus: Terms = ()) -> Field:
        """scale · K source + Σ plus."""
        out, between = like(self.lattice, source), source
        if self.eliminated:
            self.operator.hop(between := like(self.lattice, source, sites=self.eliminated), source)
        self.operator.hop(out, between, scale, plus)
        return out

    def apply_symmetric(self, source: Field) -> Field:
        """(1 − K) source."""
        return self.iterate(source, -1, [(1, source)])

    def to_own_form(self, residual: Field, back: bool = False) -> Field:
        """Takes a residual of the symmetric form to the operator's own form, or back."""
        if self.operator.symmetric:
            return residual
        out = like(self.lattice, residual)
        self.operator.diagonal(out, residual, inverse=back)
        return out

    def apply(self, source: Field) -> Field:
        """M̂ source, in the operator's own form."""
        return self.to_own_form(self.apply_symmetric(source))

    def apply_normal(self, source: Field) -> Field:
        """M̂†M̂ source."""
        self.normal(out := like(self.lattice, source), source)
        return out

    def reduce(self, source: Field) -> Field:
        """A⁻¹b on the eliminated sites, and the symmetric form's right-hand side on the rest."""
        reduced = like(self.lattice, source)
        self.operator.diagonal(reduced, source, inverse=True)
        if self.eliminated:
            kept = reduced.part(self.kept)
            self.operator.hop(kept, reduced.part(self.eliminated), plus=[(1, kept)])
        return reduced

    def reconstruct(self, reduced: Field, solution: Field) -> Field:
        """Turns the result of `reduce` into the solution on all sites, in place."""
        self.lattice.backend.copy(reduced.part(self.kept), solution)
        if self.eliminated:
            other = reduced.part(self.eliminated)
            self.operator.hop(other, solution, plus=[(1, other)])
        return reduced

    def complete(self, vectors: Field) -> None:
        """Rebuilds the eliminated half of null vectors from the kept half, if they have one."""
        if self.eliminated and vectors.sites != self.kept:
            self.operator.hop(vectors.part(self.eliminated), vectors.part(self.kept))
