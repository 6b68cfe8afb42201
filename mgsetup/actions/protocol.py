"""What the pipeline asks of a fermion action. An action is the `[action]` table of a set-up file.

Only `operator` and the cycles need a device. What is not abstract has a default that suits most.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims
from mgsetup.lattice.boundary import Boundary
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.shape import FieldShape
from mgsetup.lattice.stencil import Stencil
from mgsetup.measure.correlators import Contraction, Correlator, overlap
from mgsetup.measure.settings import Measure
from mgsetup.multigrid.cycle import Cycle, yardstick_cycle
from mgsetup.multigrid.fast_cycle import FastCycle
from mgsetup.multigrid.hierarchy import Hierarchy
from mgsetup.multigrid.krylov import Krylov
from mgsetup.multigrid.settings import STANDARD_TOLERANCE, FullLevel, Level, Method, Vectors
from mgsetup.multigrid.solve import Baseline
from mgsetup.operators.protocol import Coarsenable, Operator
from mgsetup.storage.formats.quda_settings import ClientNotes
from mgsetup.storage.tables import Table

Point: TypeAlias = Mapping[str, float]
"""The parameters that can change while the vectors stay, the mass first. Names are settings'."""
LinkNumbers: TypeAlias = Literal["auto", 18, 12]


class UsualLevel(NamedTuple):
    sides: tuple[int, ...]
    """Of its block, in order of preference."""
    vectors: int
    above_sites: int = 0
    """It is added to a lattice of more sites than this."""
    last_resorts: tuple[int, ...] = (1,)
    """The first that fits is taken if none of `sides` does."""


class Footprint(NamedTuple):
    """What the fine operator takes for each site: bytes, up to `released`."""

    held: int
    in_double: int = 0
    """More, while it is used in double precision."""
    ghost_held: int = 0
    ghost_in_double: int = 0
    released: int = 0
    """Of `held`, by `Operator.release`."""
    products: int = 0
    """See `Coarsenable.site_products`."""
    halo_share: float = 1.0
    """Of a field's components, those that travel."""
    coarsening_bases: int = 0
    """Copies of the vectors that `galerkin` holds."""
    solve_fields: int = 24
    """Full-lattice vectors that the verifying solve holds. This suits GCR of some ten steps."""


class Action(Table):
    kind: str

    other_names: ClassVar[dict[str, str]] = {"kind": "type name fermion action_type dslash_type"}
    level_table: ClassVar[type[Level]] = Level
    vectors_table: ClassVar[type[Vectors]] = Vectors
    measure_table: ClassVar[type[Measure]] = Measure
    correlators: ClassVar[Mapping[str, Correlator]] = {"pion": Correlator("mesons")}
    """The first is a table's default."""
    usual_levels: ClassVar[tuple[UsualLevel, ...]] = (
        UsualLevel((4, 3, 2, 6, 5, 7), 24),
        UsualLevel((2, 3), 24, 256),
        UsualLevel((2, 3), 24, 4096),
    )
    usual_tolerance: ClassVar[float] = STANDARD_TOLERANCE
    hops_contract: ClassVar[bool] = False
    """On every level, the even-odd K has its spectrum about within the unit disc, and its low
    modes near 1. Polynomials in K then make the fastest filters and smoothers."""
    falls_back: ClassVar[bool] = False
    """Multigrid may lose to `baseline` or fail. That is then no error, and the baseline solves."""
    multi_shift: ClassVar[bool] = False
    """Its `baseline` is a `MultiShift` solver."""
    exports_vectors: ClassVar[bool] = True
    exports_to_milc: ClassVar[bool] = False
    """QUDA takes its vectors through MILC's parameter file, and needs no `client_notes`."""
    quark_layers: ClassVar[int] = 1
    """See `Embedding.quark_fields`."""

    @property
    @abstractmethod
    def shape(self) -> FieldShape: ...

    @property
    @abstractmethod
    def stencil(self) -> Stencil: ...

    @property
    @abstractmethod
    def targets(self) -> Sequence[Point]:
        """Those for which a hierarchy is wanted."""

    @abstractmethod
    def footprint(self, has_half: bool) -> Footprint: ...

    @abstractmethod
    def operator(self, gauge: GaugeField, point: Point, links: LinkNumbers) -> Coarsenable:
        """M in single precision, on the links of the last link stage. Collective."""

    @property
    def quark_shape(self) -> FieldShape:
        """That of users' fields. It differs from `shape` if the operator is an `Embedding`."""
        return self.shape

    @property
    def coarsened_stencil(self) -> Stencil:
        """That of the operator which multigrid works on: see `Coarsenable`."""
        return self.stencil

    @property
    def boundary(self) -> Boundary:
        return Boundary()

    @property
    def rebuilds_parity(self) -> bool:
        """`EvenOdd.complete` gives the fine vectors' other half to rounding, on any device, from
        the links within the stencil's depth. That half is then not stored."""
        return False

    @property
    def link_stages(self) -> dict[str, dict[str, Any]]:
        """The kinds of stage between `gauge` and `ghost`, with the settings in their keys."""
        return {}

    def links_objection(self, links: LinkNumbers, defect: float) -> str:
        """Why `operator` would refuse a field this far from SU(3), if it would."""
        return ""

    def phases_objection(self, plaquette: float) -> str:
        """What is wrong, if anything, with links whose determinants are far from 1."""
        return ""

    def usual_modes(self, sites: int) -> int:
        """How many automatic levels deflate: none on any lattice, or some on all."""
        return 0

    def lattice_objection(self, dims: Dims) -> str:
        return ""

    def block_objection(self, dims: Dims, block: Dims) -> str:
        """What is wrong with level 0's block, if anything, as the rest of a sentence."""
        return ""

    def levels_objection(self, levels: Sequence[Level], method: Method | None) -> str:
        """What is wrong, if anything, with those that a set-up file lists, or with its method."""
        return ""

    def vector_point(self, pinned: Vectors) -> Point:
        """Where the vectors are made."""
        return self.targets[0]

    def key_settings(self, point: Point, coarsened: Sequence[FullLevel]) -> dict[str, Any]:
        """What defines the operator below these levels. A setting at its default is left out, so
        that a new one changes no stored key."""
        return {**self.model_dump(mode="json", exclude_defaults=True), **point}

    def effective_settings(self) -> dict[str, Any]:
        """For comparing set-ups: the same for all spellings of one action."""
        return self.model_dump(mode="json")

    def coarse_shift(self, point: Point, coarsened: Sequence[FullLevel]) -> complex:
        """What the last of these levels adds to its coarse operator."""
        return 0j

    def normalisation(self, point: Point) -> float:
        """M / D."""
        return 1.0

    def cycle(self, hierarchy: Hierarchy) -> Cycle:
        """The one that judges a set-up."""
        return yardstick_cycle(hierarchy)

    def fastest_cycle(self, hierarchy: Hierarchy) -> Cycle:
        return FastCycle(hierarchy) if self.hops_contract else self.cycle(hierarchy)

    def baseline(self, operator: Operator, point: Point) -> Baseline:
        """The best solver without a hierarchy."""
        return Krylov(operator, bicgstab_first=True)

    def contractions(
        self,
        table: Measure,
        names: Sequence[str],
        quark: Point,
        antiquark: Point,
        indices: tuple[int, int],
    ) -> list[Contraction]:
        """For some of `correlators`, from a source of so many spins and colours."""
        step = overlap(prod(indices) * self.quark_shape.components)
        return [Contraction((name,), (quark, antiquark), (step,)) for name in names]

    def milc_lacks(self, target: Point) -> list[str]:
        """What keeps MILC's clover inverter from reproducing an exported propagator."""
        return [f"the kind {self.kind}"]

    def client_notes(self, target: Point, levels: Sequence[FullLevel]) -> ClientNotes:
        """What other codes must be told with exported vectors."""
        raise InputError(f"no other code takes the vectors of the action {self.kind}")
