"""What the multigrid asks of an operator M. Applying needs little; the rest are further abilities.

Every method that hops is collective. Outputs do not alias the source.
"""

from collections.abc import Callable, Mapping
from typing import Literal, Protocol, Self, TypeAlias, runtime_checkable

from mgsetup.kernels.records import Blocks, Field, HostArray, Matrices, Precision, Terms
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.shape import FieldShape
from mgsetup.lattice.stencil import Stencil

Accuracy: TypeAlias = Literal["double", "single", "mixed", "rough", "half"]
"""`mixed` is single-precision fields with 16-bit matrices.

`rough` may have 8-bit ones, for a smoother.
`half` has 16 bits in both, and needs fields with entries of order one.
"""


def precisions(accuracy: Accuracy, lowest: Precision) -> tuple[Precision, Precision]:
    """Of the fields and of the stored matrices, on a back end with that lowest one."""
    if accuracy == "double" or accuracy == "single":
        return accuracy, accuracy
    return lowest if accuracy == "half" else "single", lowest


class Operator(Protocol):
    lattice: Lattice
    shape: FieldShape
    precision: Precision
    """That of the fields it acts on."""

    def at(self, accuracy: Accuracy) -> Self:
        """The same operator at this accuracy, or the nearest that it has."""

    def release(self) -> None:
        """Frees what is rebuilt on demand."""

    def apply(self, out: Field, source: Field, dagger: bool = False) -> None:
        """out = M source, on all sites."""


@runtime_checkable
class FusedNormal(Protocol):
    def normal(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        """out = scale · M̂†M̂ source + Σ plus, for the reduced form M̂.

        At most two terms, or three where the shape `is_squared`.
        """


@runtime_checkable
class Reducible(FusedNormal, Protocol):
    """M = A (1 − J), with a site-local A."""

    split: tuple[range, range]
    """The sites that the reduced form keeps and eliminates. J joins the two, if there are both."""
    symmetric: bool
    """Whether the reduced form is that of 1 − J, or A times that."""

    def diagonal(self, out: Field, source: Field, inverse: bool = False) -> None:
        """out = A source or A⁻¹ source."""

    def hop(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        """out = scale · J source + Σ plus, on the sites of `out`."""

    def reduced_adjoint(self, out: Field, source: Field) -> None:
        """out = M̂† source."""


class Coarsenable(Operator, Protocol):
    """If `shape.is_squared`, this describes M̂†M̂, which is coarsened by applying it."""

    stencil: Stencil
    link_weight: float
    """The factor of the hops that coarse links leave out."""
    site_products: int
    """The complex products that all hops of one site and vector take."""


@runtime_checkable
class Projectable(Coarsenable, Protocol):
    def galerkin(
        self, basis: Field, blocks: Blocks, preconditioned: bool, shift: complex
    ) -> tuple[Matrices, Matrices]:
        """Y and X of P†MP or P†A⁻¹MP, plus the shift; see `Projection`."""


@runtime_checkable
class Coupled(Projectable, Protocol):
    """On several copies, M is one operator on each, which `galerkin` coarsens, plus a coupling."""

    def coupling(self) -> HostArray:
        """(parity, copy, copy), to be conjugated on the second chirality."""


@runtime_checkable
class Mirrored(Coarsenable, Protocol):
    """M† = Γ N Γ, with Γ = ±1 by chirality, and an operator N of the same kind."""

    mirror_signs: HostArray
    """Γ, to broadcast against (T, Z, Y, X, vector, component)."""

    def mirror_image(self) -> Self:
        """N, which may be this very object. Collective."""


@runtime_checkable
class Retunable(Coarsenable, Protocol):
    def retuned(self, point: Mapping[str, float]) -> Self:
        """The operator at another of its action's points, for less than a new one. Collective."""


@runtime_checkable
class Skew(Coarsenable, Protocol):
    """M is a positive number plus anti-Hermitian hops between parities, so M†M keeps parity."""

    def parity_form(self) -> Operator:
        """M as a `Reducible` with that number for A, whose reduced form is Hermitian and positive.

        Its `normal` is M†M on the kept sites, which is A M̂ and needs no squaring.
        """


@runtime_checkable
class Embedding(Operator, Protocol):
    """Its fields have a further dimension, which users' quark fields lack. All are in double."""

    quark_signs: HostArray
    """Γ for each component of a quark, with S† = Γ S Γ for its propagator S."""

    def embedded(self, quark: Field) -> Field:
        """The right side for this source."""

    def quark_fields(self, solution: Field) -> tuple[Field, ...]:
        """Its layers: the quark field, and others that correlators use. It may be overwritten."""

    def embedded_guess(
        self, quark: Field, guess: Field, solve: Callable[[Self, Field], Field]
    ) -> Field:
        """The solution, if `guess` is this source's. `solve` is given an easy system for that."""


def relaxed_form(operator: Operator) -> Operator:
    """That on whose kept sites null vectors are relaxed."""
    return operator.parity_form() if isinstance(operator, Skew) else operator
