"""What a back end computes. Nothing here communicates: every sum is over the local sites.

Results are reproducible: the same call on the same device gives the same bits, whatever the
thread count or tuned shape. An output never aliases an input unless the method allows it.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from mgsetup.kernels.mobius import MobiusKernels
from mgsetup.kernels.records import (
    Array,
    Factors,
    Field,
    GaugeLinks,
    HostArray,
    LinkSites,
    Matrices,
    Neighbours,
    Packer,
    Precision,
    Products,
    Projection,
    Terms,
)
from mgsetup.kernels.staggered import StaggeredKernels
from mgsetup.kernels.wilson import WilsonKernels


class Memory(Protocol):
    """The device and its raw arrays."""

    name: str
    """`cpu` or `cuda`."""
    description: str
    location: str
    """Tells this device from the others of its node."""
    lowest_precision: Precision
    """`half` where 16-bit fields and matrices exist, else `single`."""

    @property
    def compile_seconds(self) -> float:
        """Wall time spent so far on compiling, loading and tuning kernels."""

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array: ...

    def to_device(self, array: HostArray | Array) -> Array:
        """A contiguous array on the device; the argument itself if it already is one."""

    def to_host(self, array: Array) -> HostArray:
        """The array on the host, once pending work is done; the argument itself on the CPU."""

    def staging(self, shape: tuple[int, ...], dtype: Any) -> HostArray:
        """An empty host array that the device copies to and from at full speed."""

    def gather(self, array: Array, rows: Array, first: int = 0) -> Array:
        """array[rows − first]."""

    def row_packer(self, array: Array, first: int = 0) -> Packer:
        """The ghost row of a site is array[site − first]."""

    def synchronize(self) -> None: ...

    def replayable(self, work: Callable[[], None]) -> Callable[[], None]:
        """Runs `work`, and returns the cheapest way to run it again on the same arrays.

        It must only launch kernels: no copy, no communication. The replay keeps their arrays.
        """

    def side_stream(self) -> AbstractContextManager[object]:
        """Lets another thread call `unload` and `to_host` beside the main thread's kernels.

        Neither waits for the other's work, so they may share only arrays that were complete at a
        `synchronize`.
        """

    def free_bytes(self) -> int:
        """Memory that can still be allocated."""

    def peak_bytes(self) -> int:
        """The most memory held so far."""


class FieldKernels(Protocol):
    """Linear algebra on batches. Fields of one call share their sites and shape."""

    def field(self, sites: range, components: int, vectors: int, precision: Precision) -> Field:
        """A field with undefined values."""

    def zero(self, out: Field) -> None: ...

    def load(self, out: Field, values: Array, sites: Array) -> None:
        """Sets the listed sites from complex64 or complex128 (len(sites), vectors, components).

        A site that `out` lacks is skipped.
        """

    def unload(self, source: Field, sites: Array) -> Array:
        """The inverse of `load`, as `complex_type(precision)`. A site it lacks gives zeros."""

    def copy(self, out: Field, source: Field, *, out_start: int = 0, source_start: int = 0) -> None:
        """Copies, between any precisions, as many vectors from these starts as both fields have."""

    def noise(
        self, out: Field, global_sites: Array, key: int, first_vector: int, offset: float
    ) -> None:
        """Fills with real and imaginary parts uniform in [offset, offset + 1).

        `global_sites` is int64, indexed by site. With `mix` the SplitMix64 finaliser and arithmetic
        modulo 2⁶⁴, h = mix(mix(key + GOLDEN·site) + GOLDEN·(vector·2³² + component + 1)), GOLDEN =
        0x9e3779b97f4a7c15. The real part is h's bits 40..63 over 2²⁴, the imaginary bits 16..39.
        """

    def combine(self, out: Field, weights: HostArray, fields: Sequence[Field]) -> None:
        """out = Σ_k weights[k] fields[k], with complex weights (len(fields), vectors).

        All of `fields` but the last share one precision. One of them may be `out`.
        """

    def dots(self, lefts: Sequence[Field], rights: Sequence[Field]) -> HostArray:
        """complex128 (len(lefts), len(rights), vectors) of left†right, accumulated in double."""


class TransferKernels(Protocol):
    """Block algebra, in single precision.

    `aggregates` is int32 (blocks × chiralities, width). Row (b, c) lists the halves of sites, as
    2 · site + half, that have chirality c in block b, and is padded with negative numbers. With
    one chirality, the vectors of the `basis` number a multiple of 4.
    """

    def restrict(self, out: Field, basis: Field, source: Field, aggregates: Array) -> None:
        """out[b, (c, i), v] = Σ conj(basis[x, k, i]) source[x, k, v], over aggregate (b, c)."""

    def prolong(self, out: Field, basis: Field, source: Field, aggregates: Array) -> None:
        """out[x, k, v] = Σ_i basis[x, k, i] source[b, (c, i), v], for the same x and k.

        `out` may be `basis`.
        """

    def lower_basis(self, basis: Field) -> Field:
        """In `lowest_precision`, and a layout that only `restrict` and `prolong` can read.

        With it `restrict` may round its source to as many bits, whatever its size. `prolong` may
        not: the errors would be alike over a block, and spoil an operator found by probing.
        """

    def cholesky(self, gram: Field, earlier: Field | None, shift: float) -> Factors:
        """Factors G + shift·diag(G) = R†R for each block and chirality, in double precision.

        `gram` is a basis restricted by itself and `earlier` the `product` of the previous pass.
        If any pivot is not positive, the factors are undefined.
        """

    def gram(self, source: Field) -> HostArray:
        """complex128 (vectors, vectors): the inner products of all vectors of the batch."""

    def rotate(self, out: Field, source: Field, matrix: HostArray) -> None:
        """out[x, k, v] = Σ_i source[x, k, i] matrix[i, v]. `out` may be `source`."""


class GaugeKernels(Protocol):
    """Double-precision work on links. Sums and results cover the sites that are not ghosts."""

    def link_defects(self, links: Array) -> tuple[float, float]:
        """The largest |(U U† − 1)_ij| and |det U − 1| in an array (…, 3, 3); inf if not finite."""

    def plaquette_sum(self, links: GaugeLinks) -> float:
        """Σ over sites and the six planes of Re tr(plaquette) / 3."""

    def stout(self, links: GaugeLinks, weight: float) -> Array:
        """One step of stout smearing, as (T, Z, Y, X, 4, 3, 3) without ghosts."""

    def heatbath(self, links: Array, beta: float, key: int, overrelax: bool) -> None:
        """Updates in place every link of a periodic lattice of even extents, by SU(2) subgroups.

        The random numbers are a function of `key` and the link alone.
        """


class StencilKernels(Protocol):
    """Dense stencils of any number of directions, on single-precision fields.

    Slot d of the links multiplies the neighbour in direction d. A diagonal has 1 slot.
    """

    def matrices(self, volume: int, slots: int, size: int) -> Matrices:
        """Single-precision matrices with undefined values."""

    def load_matrices(self, out: Matrices, values: Array, sites: Array) -> None:
        """Sets the listed sites from complex64 (len(sites), slots, row, column)."""

    def unload_matrices(self, source: Matrices, sites: Array) -> Array:
        """The inverse of `load_matrices`."""

    def lower_matrices(self, source: Matrices) -> Matrices:
        """The same matrices in `lowest_precision`."""

    def invert(self, diagonal: Matrices) -> Matrices:
        """Each site's inverse. Raises `ZeroDivisionError` if one is not finite."""

    def multiply(self, diagonal: Matrices, links: Matrices) -> Matrices:
        """diagonal[x] · links[x, d] for every slot."""

    def adjoint_links(self, links: Matrices, neighbours: Neighbours) -> Matrices:
        """The links of the adjoint stencil, in their precision. Ghosts are rows of `links.data`."""

    def apply_diagonal(self, out: Field, source: Field, diagonal: Matrices, dagger: bool) -> None:
        """out = diagonal · source, or its adjoint."""

    def stencil_hop(
        self,
        out: Field,
        source: Field,
        links: Matrices,
        neighbours: Neighbours,
        scale: float,
        plus: Terms,
        rough: bool = False,
    ) -> None:
        """out(x) = scale Σ_d links[x, d] source(x + d) + Σ plus. Ghosts are rows of its data.

        `rough` says that the source has entries of order one, and may be rounded like the links.
        """

    def stencil_galerkin(
        self, job: Projection, links: Matrices, diagonal: Matrices | None
    ) -> tuple[Matrices, Matrices]:
        """No diagonal stands for 1."""


class MeasureKernels(Protocol):
    """What sources and correlators need, in double precision."""

    def covariant_sum(
        self,
        out: Field,
        source: Field,
        sites: LinkSites,
        neighbours: Neighbours,
        weights: HostArray,
        own: float,
    ) -> None:
        """out(x) = own · source(x) + Σ_d weights[d, last] U(x → x + d) source(x + d).

        `last` says whether the link starts on the lattice's last slice. The fields cover all
        sites, with colour as their fastest component. Ghosts are rows of the source's data.
        """

    def site_products(self, left: Array, right: Array, products: Products) -> Array:
        """(sites, sums) from two complex128 arrays (sites, entries)."""


class Backend(
    Memory,
    FieldKernels,
    TransferKernels,
    GaugeKernels,
    WilsonKernels,
    StaggeredKernels,
    MobiusKernels,
    StencilKernels,
    MeasureKernels,
    Protocol,
):
    """One device, chosen once."""
