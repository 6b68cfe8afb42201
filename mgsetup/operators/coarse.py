"""The coarse operator M = X − κ Σ_d Y_d T_d, held as X, X⁻¹ and Ŷ = X⁻¹Y.

T_d fetches the neighbour in direction d, so Y_μ(n) = Y⁺μ(n) and Y_{4+μ}(n) = Y⁻μ(n−μ)†.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from mgsetup.errors import DivergenceError
from mgsetup.field import like
from mgsetup.halo import Halo
from mgsetup.kernels.records import DIRECTIONS, Blocks, Field, Matrices, Precision, Terms
from mgsetup.lattice import Lattice
from mgsetup.operators.even_odd import split_sites
from mgsetup.operators.protocol import Accuracy, Operator


def stencil_products(components: int) -> int:
    return DIRECTIONS * components**2


@dataclass(frozen=True, eq=False)
class CoarseOperator:
    """See `Operator`. Made by `coarse_operator`."""

    lattice: Lattice
    halo: Halo
    kappa: float
    twist: float
    mu_factor: float
    site_matrix: Matrices
    site_inverse: Matrices
    hat_links: Matrices
    accuracy: Accuracy = "single"
    _derived: dict[tuple[bool, bool], Matrices] = field(default_factory=dict)
    _replays: dict[Field, tuple[Callable[[], None], Field, Field]] = field(default_factory=dict)

    precision: Precision = "single"
    parity: int = 0
    symmetric: bool = True

    @property
    def components(self) -> int:
        return self.site_matrix.size

    @property
    def site_products(self) -> int:
        return stencil_products(self.components)

    def at(self, accuracy: Accuracy) -> "CoarseOperator":
        return replace(self, accuracy=accuracy, _replays={})

    def release(self) -> None:
        self._derived.clear()

    def _links(self, dagger: bool) -> Matrices:
        backend, lowered = self.lattice.backend, self.accuracy in ("mixed", "half")
        if (lowered, dagger) not in self._derived:
            if dagger:
                forward = self._links(False)
                links = backend.adjoint_links(forward, self.halo.ghosts(forward.data))
            else:
                links = backend.lower_matrices(self.hat_links) if lowered else self.hat_links
            self._derived[lowered, dagger] = links
        return self._derived[lowered, dagger]

    def jump(
        self, out: Field, source: Field, scale: float = 1, plus: Terms = (), dagger: bool = False
    ) -> None:
        backend, links = self.lattice.backend, self._links(dagger)
        self.halo.sweep(
            out.sites,
            source.sites,
            lambda sites, _: backend.gather(source.data, sites, source.sites.start),
            lambda reach: backend.stencil_hop(
                out, source, links, reach, scale * self.kappa, plus, self.accuracy == "half"
            ),
        )

    def diagonal(self, out: Field, source: Field, inverse: bool = False) -> None:
        matrix = self.site_inverse if inverse else self.site_matrix
        self.lattice.backend.apply_diagonal(out, source, matrix, False)

    def apply(self, out: Field, source: Field, dagger: bool = False) -> None:
        between = like(self.lattice, source)
        if dagger:
            self.lattice.backend.apply_diagonal(between, source, self.site_matrix, True)
            self.jump(out, between, -1, [(1, between)], dagger=True)
        else:
            self.jump(between, source, -1, [(1, source)])
            self.diagonal(out, between)

    def normal(self, out: Field, source: Field, scale: float = 1, plus: Terms = ()) -> None:
        if source in self._replays:
            replay, image, across = self._replays[source]
            replay()
        else:
            image, across = self._start_normal(source)
        self.jump(out, across, -scale, [(scale, image), *plus], dagger=True)

    def _start_normal(self, source: Field) -> tuple[Field, Field]:
        """M̂ source, and all but the last jump of K† on that."""
        lattice = self.lattice
        image, eliminated = like(lattice, source), split_sites(lattice, self.parity)[1]
        if not eliminated:
            self.jump(image, source, -1, [(1, source)])
            return image, image
        across = like(lattice, source, sites=eliminated)

        def jumps() -> None:
            self.jump(across, source)
            self.jump(image, across, -1, [(1, source)])
            self.jump(across, image, dagger=True)

        # The filter comes back to the same two fields, and on a small level launches are the cost.
        if self.accuracy == "half" and len(self._replays) < 2 and not any(lattice.partitioned):
            self._links(dagger=True)
            self._replays[source] = lattice.backend.replayable(jumps), image, across
        else:
            jumps()
        return image, across

    def galerkin(
        self, basis: Field, blocks: Blocks, preconditioned: bool, shift: complex
    ) -> tuple[Matrices, Matrices]:
        backend = self.lattice.backend
        links, diagonal = self.hat_links, None
        if not preconditioned:
            links, diagonal = backend.multiply(self.site_matrix, links), self.site_matrix
        reach = self.halo.ghosts(basis.data)
        return backend.stencil_galerkin(basis, links, diagonal, self.kappa, shift, reach, blocks)


def coarse_operator(
    finer: Operator, lattice: Lattice, links: Matrices, site_matrix: Matrices, mu_factor: float = 1
) -> CoarseOperator:
    """From Y and X, fresh or stored. Collective."""
    # The host builds its tables before it waits for the device, which may still be coarsening.
    backend, halo = lattice.backend, Halo(lattice)
    inverse: Matrices | None
    try:
        inverse = backend.invert(site_matrix)
    except ZeroDivisionError:
        inverse = None
    if not all(lattice.comm.allgather(inverse is not None)) or inverse is None:
        raise DivergenceError("a site matrix X of the coarse operator is singular")
    hat_links = backend.multiply(inverse, links)
    return CoarseOperator(
        lattice, halo, finer.kappa, finer.twist, mu_factor, site_matrix, inverse, hat_links
    )
