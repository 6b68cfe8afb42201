"""What the multigrid asks of an operator M = A − κH, where A is site-local and H hops one site."""

from typing import Literal, Protocol, TypeAlias

from mgsetup.halo import Halo
from mgsetup.kernels.records import Blocks, Field, Matrices, Precision, Terms
from mgsetup.lattice import Lattice

Accuracy: TypeAlias = Literal["double", "single", "mixed", "half"]
"""`mixed` is single-precision fields with the cheapest matrices.

`half` is the cheapest of both, and needs fields with entries of order one.
"""


class Operator(Protocol):
    """Every method that hops is collective. Outputs do not alias the source."""

    @property
    def lattice(self) -> Lattice: ...

    @property
    def halo(self) -> Halo: ...

    @property
    def components(self) -> int:
        """Per site. The first half has chirality +1."""

    @property
    def site_products(self) -> int:
        """The complex products that a jump takes for one site and vector."""

    @property
    def precision(self) -> Precision:
        """That of the fields it acts on."""

    @property
    def kappa(self) -> float: ...

    @property
    def twist(self) -> float:
        """2κ·mu: the weight of iγ5 in the action."""

    @property
    def mu_factor(self) -> float: ...

    @property
    def parity(self) -> int:
        """The parity that the even-odd form keeps."""

    @property
    def symmetric(self) -> bool:
        """Whether the even-odd form is 1 − K, or A times that."""

    def at(self, accuracy: Accuracy) -> "Operator":
        """The same operator at this accuracy, or the nearest that it has."""

    def release(self) -> None:
        """Frees what is rebuilt on demand."""

    def apply(self, out: Field, source: Field, dagger: bool = False) -> None:
        """out = M source, on all sites."""

    def diagonal(self, out: Field, source: Field, inverse: bool = False) -> None:
        """out = A source or A⁻¹ source."""

    def jump(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        """out = scale · κ A⁻¹H source + Σ plus, on the sites of `out`."""

    def normal(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        """out = scale · M̂†M̂ source + Σ plus, for the even-odd form M̂. At most two terms."""

    def galerkin(
        self, basis: Field, blocks: Blocks, preconditioned: bool, shift: complex
    ) -> tuple[Matrices, Matrices]:
        """Y and X of P†MP or P†A⁻¹MP, plus Re(shift) + i Im(shift) γ5."""
