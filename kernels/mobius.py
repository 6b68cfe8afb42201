"""What a back end computes for domain-wall fermions. A site's components are (s, spin, colour)."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from mgsetup.kernels.records import Array, Field, HostArray, Neighbours, Precision, Terms
from mgsetup.kernels.wilson import HopLinks

MOST_SLICES = 32
"""A thread holds one component of all slices in its registers."""
MOST_ADDED = 4
"""Terms of a `MobiusForm`."""


@dataclass(frozen=True, slots=True, eq=False)
class Chain:
    """For each chirality, the ratio of two cyclic bidiagonal matrices in s. It takes y to z:

        v_k = y_k + carry_k v_{k−1}        z_k = own_k v_k + before_k v_{k−1} + last_k v_{ls−1}

    with v_{−1} = 0. k is s for the first chirality, and ls − 1 − s for the second.
    """

    data: Array
    """In a private layout."""
    is_real: bool


class MobiusForm(NamedTuple):
    """out = scale · after · H source + Σ plus."""

    scale: float
    dagger: bool = False
    """Takes the adjoints of H and `after`, each in its place."""
    after: Chain | None = None
    plus: Terms = ()
    also: Field | None = None
    """Is set to the adjoint of what stood for `after`, times `out`."""


class MobiusKernels(Protocol):
    """Links and chains have the precision of the fields."""

    def chain(self, numbers: HostArray, precision: Precision) -> Chain:
        """From complex (chirality, k, 4): carry, own, before and last."""

    def apply_chain(self, out: Field, source: Field, chain: Chain, dagger: bool) -> None:
        """out = chain · source, or its adjoint. `out` may be `source`."""

    def mobius_hop(
        self, out: Field, source: Field, links: HopLinks, neighbours: Neighbours, form: MobiusForm
    ) -> None:
        """The Wilson hop of every slice. Ghosts come from `spinor_packer`."""
