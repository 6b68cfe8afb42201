"""The coarse operator M = X − w Σ_d Y_d T_d, held as X, X⁻¹ and Ŷ = X⁻¹Y.

T_d fetches the neighbour in direction d of any stencil, and w is the fine operator's link weight.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

from mgsetup.errors import DivergenceError
from mgsetup.kernels.records import Blocks, Field, Matrices, Precision, Projection, Terms
from mgsetup.lattice.field import combine, like
from mgsetup.lattice.halo import Halo
from mgsetup.lattice.shape import FieldShape
from mgsetup.operators.even_odd import split_sites
from mgsetup.operators.protocol import Accuracy


@dataclass(eq=False)
class CoarseOperator:
    """`Reducible` and `Coarsenable`. Made by `coarse_operator`."""

    halo: Halo
    shape: FieldShape
    link_weight: float
    site_matrix: Matrices
    site_inverse: Matrices
    hat_links: Matrices
    accuracy: Accuracy = "single"
    precision: Precision = "single"
    symmetric: bool = True
    _derived: dict[tuple[bool, bool], Matrices] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.lattice, self.stencil = self.halo.lattice, self.halo.stencil
        self.split = split_sites(self.lattice, self.stencil)
        self.site_products = len(self.stencil) * self.shape.components**2
        self._replays: dict[Field, tuple[Callable[[], None], Field, Field]] = {}

    def at(self, accuracy: Accuracy) -> Self:
        return replace(self, accuracy=accuracy)

    def release(self) -> None:
        self._derived.clear()

    def _links(self, dagger: bool) -> Matrices:
        backend, lowered = self.lattice.backend, self.accuracy not in ("double", "single")
        if (lowered, dagger) not in self._derived:
            if dagger:
                forward = self._links(False)
                links = backend.adjoint_links(forward, self.halo.ghosts(forward.data))
            else:
                links = backend.lower_matrices(self.hat_links) if lowered else self.hat_links
            self._derived[lowered, dagger] = links
        return self._derived[lowered, dagger]

    def hop(
        self, out: Field, source: Field, scale: float = 1, plus: Terms = (), dagger: bool = False
    ) -> None:
        backend, links = self.lattice.backend, self._links(dagger)
        scale, rough = scale * self.link_weight, self.accuracy == "half"
        self.halo.sweep(
            out.sites,
            source.sites,
            backend.row_packer(source.data, source.sites.start),
            lambda found: backend.stencil_hop(out, source, links, found, scale, plus, rough),
        )

    def diagonal(self, out: Field, source: Field, inverse: bool = False) -> None:
        matrix = self.site_inverse if inverse else self.site_matrix
        self.lattice.backend.apply_diagonal(out, source, matrix, False)

    def apply(self, out: Field, source: Field, dagger: bool = False) -> None:
        between = like(self.lattice, source)
        if dagger:
            self.lattice.backend.apply_diagonal(between, source, self.site_matrix, True)
            self.hop(out, between, -1, [(1, between)], dagger=True)
        else:
            self.hop(between, source, -1, [(1, source)])
            self.diagonal(out, between)

    def reduced_adjoint(self, out: Field, source: Field) -> None:
        between = source
        if eliminated := self.split[1]:
            self.hop(between := like(self.lattice, source, sites=eliminated), source, dagger=True)
        self.hop(out, between, -1, [(1, source)], dagger=True)

    def normal(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        if source in self._replays:
            replay, image, between = self._replays[source]
            replay()
        else:
            image, between = self._start_normal(source)
        self.hop(out, between, -scale, [(scale, image), *plus], dagger=True)

    def _start_normal(self, source: Field) -> tuple[Field, Field]:
        """M̂ source, and all but the last hop of K† on that."""
        lattice = self.lattice
        image, eliminated = like(lattice, source), self.split[1]
        if not eliminated:
            self.hop(image, source, -1, [(1, source)])
            return image, image
        between = like(lattice, source, sites=eliminated)
        # A replay that referred to its keeper would hold the links until a collection.
        hop = replace(self).hop

        def hops() -> None:
            hop(between, source)
            hop(image, between, -1, [(1, source)])
            hop(between, image, dagger=True)

        # The filter comes back to the same two fields, and on a small level launches are the cost.
        if self.accuracy == "half" and len(self._replays) < 2 and self.halo.replayable:
            self._links(dagger=True)
            self._replays[source] = lattice.backend.replayable(hops), image, between
        else:
            hops()
        return image, between

    def galerkin(
        self, basis: Field, blocks: Blocks, preconditioned: bool, shift: complex
    ) -> tuple[Matrices, Matrices]:
        backend = self.lattice.backend
        links, diagonal = self.hat_links, None
        if not preconditioned:
            links, diagonal = backend.multiply(self.site_matrix, links), self.site_matrix
        job = Projection(basis, self.halo.ghosts(basis.data), blocks, self.link_weight, shift)
        return backend.stencil_galerkin(job, links, diagonal)


class _Positive(CoarseOperator):
    """It stands for M̂†M̂, and so is its own normal form."""

    def normal(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        self.apply(image := like(self.lattice, source), source)
        combine(self.lattice, out, (scale, image), *plus)


def coarse_operator(
    halo: Halo, shape: FieldShape, link_weight: float, links: Matrices, site_matrix: Matrices
) -> CoarseOperator:
    """From Y and X, fresh or stored. Collective."""
    lattice, backend = halo.lattice, halo.lattice.backend
    inverse: Matrices | None
    try:
        inverse = backend.invert(site_matrix)
    except ZeroDivisionError:
        inverse = None
    if not all(lattice.comm.allgather(inverse is not None)) or inverse is None:
        raise DivergenceError("a site matrix X of the coarse operator is singular")
    hat_links = backend.multiply(inverse, links)
    kind = _Positive if shape.is_positive else CoarseOperator
    return kind(halo, shape, link_weight, site_matrix, inverse, hat_links)
