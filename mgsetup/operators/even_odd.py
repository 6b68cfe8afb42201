"""The even-odd reduction of any operator.

With J = κA⁻¹H, A⁻¹M = 1 − J. On the kept parity this leaves 1 − K with K = J², and the other half
of a solution is A⁻¹b + J x. A lattice without an even-odd form keeps every site, and K = J.
"""

from mgsetup.field import like
from mgsetup.kernels.records import Field, Terms
from mgsetup.lattice import Lattice
from mgsetup.operators.protocol import Operator


def split_sites(lattice: Lattice, parity: int) -> tuple[range, range]:
    """The sites that are kept, and those that are eliminated."""
    if not lattice.bipartite:
        return lattice.all, range(0)
    return lattice.halves[parity], lattice.halves[1 - parity]


class EvenOdd:
    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.lattice = operator.lattice
        self.kept, self.eliminated = split_sites(operator.lattice, operator.parity)

    def across(self, source: Field) -> Field:
        """All but the last jump of K."""
        if not self.eliminated:
            return source
        other = like(self.lattice, source, sites=self.eliminated)
        self.operator.jump(other, source)
        return other

    def iterate(self, source: Field, scale: float = 1, plus: Terms = ()) -> Field:
        """scale · K source + Σ plus."""
        out = like(self.lattice, source)
        self.operator.jump(out, self.across(source), scale, plus)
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

    def reduce(self, source: Field) -> Field:
        """A⁻¹b on the eliminated sites, and the symmetric form's right-hand side on the rest."""
        reduced = like(self.lattice, source)
        self.operator.diagonal(reduced, source, inverse=True)
        if self.eliminated:
            kept = reduced.part(self.kept)
            self.operator.jump(kept, reduced.part(self.eliminated), plus=[(1, kept)])
        return reduced

    def reconstruct(self, reduced: Field, solution: Field) -> Field:
        """Turns the result of `reduce` into the solution on all sites, in place."""
        self.lattice.backend.copy(reduced.part(self.kept), solution)
        if self.eliminated:
            other = reduced.part(self.eliminated)
            self.operator.jump(other, solution, plus=[(1, other)])
        return reduced

    def complete(self, vectors: Field) -> None:
        """Rebuilds the eliminated half of null vectors from the kept half."""
        if self.eliminated:
            self.operator.jump(vectors.part(self.eliminated), vectors.part(self.kept))
