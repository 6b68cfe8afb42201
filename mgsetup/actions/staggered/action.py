"""The settings of staggered fermions, and all that follows from them without a device."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from mgsetup.actions.protocol import Action, Footprint, LinkNumbers, Point, UsualLevel
from mgsetup.actions.staggered.cycle import StaggeredCycle
from mgsetup.actions.staggered.links import WITH_LONG_LINKS, Links
from mgsetup.actions.staggered.masses import StaggeredCG
from mgsetup.actions.staggered.operator import SHAPE, StaggeredOperator, staggered_operator
from mgsetup.errors import InputError
from mgsetup.kernels.records import COMPLEX_BYTES, Dims
from mgsetup.lattice.boundary import Boundary
from mgsetup.lattice.fat_links import FatLinks
from mgsetup.lattice.gauge import LINK_SITE_BYTES, GaugeField
from mgsetup.lattice.shape import FieldShape
from mgsetup.lattice.stencil import NEAREST, Stencil
from mgsetup.measure.correlators import Contraction, Correlator, overlap
from mgsetup.measure.settings import Measure
from mgsetup.multigrid.cycle import Cycle
from mgsetup.multigrid.hierarchy import Hierarchy
from mgsetup.multigrid.settings import FullLevel, Vectors
from mgsetup.multigrid.solve import Baseline
from mgsetup.operators.protocol import Operator
from mgsetup.parallel.grid import as_dims, spell
from mgsetup.storage.formats.quda_settings import ClientNotes
from mgsetup.storage.tables import Positive, Positives

LEAST_MASS = 1e-8
"""The odd half of a solution is divided by the mass."""
SITES_PER_MODE, FEWEST_MODES, MOST_MODES = 2048, 4, 512
SOLVE_FIELDS = 36
"""GCR works on both parities."""
MESON_SIGNS = {
    "pion5": "",
    "pion05": "xyzt",
    **{"rhox": "x", "rhoy": "y", "rhoz": "z"},
    **{"rhox0": "yz", "rhoy0": "xz", "rhoz0": "xy"},
}
"""MILC's local mesons, by the axes along which their sign alternates."""


class StaggeredVectors(Vectors):
    """Pins where the vectors are made."""

    mass: Positive | None = None


class StaggeredMeasure(Measure):
    @model_validator(mode="after")
    def _keeps_taste(self) -> Self:
        if self.smear_steps:
            raise ValueError("Gaussian smearing by single hops would mix staggered quarks' tastes")
        return self


class Staggered(Action):
    """The one-link action."""

    mass: Positives
    time_boundary: Literal["antiperiodic", "periodic"] = "antiperiodic"

    other_names: ClassVar[dict[str, str]] = {
        **Action.other_names,
        "mass": "m m0",
        "time_boundary": "bc boundary boundary_condition t_boundary time_bc",
        "u0": "tadpole tadpole_coeff",
        "naik_epsilon": "epsilon eps_naik naik_term_epsilon",
    }
    vectors_table: ClassVar[type[Vectors]] = StaggeredVectors
    measure_table: ClassVar[type[Measure]] = StaggeredMeasure
    correlators: ClassVar[Mapping[str, Correlator]] = dict.fromkeys(
        MESON_SIGNS, Correlator("mesons")
    )
    usual_levels: ClassVar[tuple[UsualLevel, ...]] = (
        UsualLevel((4, 6), 64, last_resorts=(*range(10, 1000, 4), 2)),
        UsualLevel((2, 3), 96, 256),
        UsualLevel((2, 3), 96, 4096),
    )
    falls_back: ClassVar[bool] = True
    multi_shift: ClassVar[bool] = True
    exports_to_milc: ClassVar[bool] = True

    @model_validator(mode="after")
    def _usable_masses(self) -> Self:
        if len(set(self.mass)) < len(self.mass):
            raise ValueError("lists the same mass twice")
        if min(self.mass) < LEAST_MASS:
            raise ValueError(f"mass must be at least {LEAST_MASS:g}, not {min(self.mass):g}")
        return self

    @property
    def shape(self) -> FieldShape:
        return SHAPE

    @property
    def stencil(self) -> Stencil:
        return WITH_LONG_LINKS if self.link_stages else NEAREST

    @property
    def targets(self) -> list[Point]:
        return [{"mass": mass} for mass in self.mass]

    @property
    def boundary(self) -> Boundary:
        return Boundary((0.0, 0.0, 0.0, float(self.time_boundary == "antiperiodic")))

    def vector_point(self, pinned: Vectors) -> Point:
        assert isinstance(pinned, StaggeredVectors)
        return {"mass": pinned.mass or min(self.mass)}

    def links_objection(self, links: LinkNumbers, defect: float) -> str:
        return 'links = 12 is for Wilson fermions; use links = "auto"' * (links == 12)

    def phases_objection(self, plaquette: float) -> str:
        """The phases η negate every plaquette. Twice applied, they would silently cancel."""
        problem = (
            f"the links seem to hold the staggered phases (their plaquette is {plaquette:.2g})"
        )
        return f"{problem}; give them without, as the action adds its own" * (plaquette < -0.1)

    def usual_modes(self, sites: int) -> int:
        """Four tastes leave the coarsest lattice with more low modes than its solver can find."""
        return min(max(sites // SITES_PER_MODE, FEWEST_MODES), MOST_MODES)

    def lattice_objection(self, dims: Dims) -> str:
        problem = f"staggered fermions need even extents, and the lattice is {spell(dims)}"
        return problem * any(extent % 2 for extent in dims)

    def block_objection(self, dims: Dims, block: Dims) -> str:
        """A side of 2 is allowed where the lattice leaves no choice."""
        if all(side >= min(self.stencil.depth, n) for side, n in zip(block, dims, strict=True)):
            return ""
        return "is too small for long links, which would skip a block; use sides of 4 or more"

    def footprint(self, has_half: bool) -> Footprint:
        """Beside the hop's links there are B⁻¹, the tables of both, and L."""
        hops, inverse = len(self.stencil) * 9 * COMPLEX_BYTES, 16 * 9 * COMPLEX_BYTES
        long = LINK_SITE_BYTES * bool(self.link_stages)
        held = (hops + inverse) * (2 + has_half) // 2 + 5 * len(self.stencil) + 72 + long
        products = len(self.stencil) * 9
        own = Footprint(held, 2 * hops, long, products=products, coarsening_bases=3)
        return own._replace(solve_fields=SOLVE_FIELDS)

    def operator(self, gauge: GaugeField, point: Point, links: LinkNumbers) -> StaggeredOperator:
        assert isinstance(gauge, FatLinks) == bool(self.link_stages)
        return staggered_operator(Links(gauge, self.time_boundary == "antiperiodic"), point["mass"])

    def fastest_cycle(self, hierarchy: Hierarchy) -> Cycle:
        return StaggeredCycle(hierarchy)

    def baseline(self, operator: Operator, point: Point) -> Baseline:
        assert isinstance(operator, StaggeredOperator)
        return StaggeredCG(operator.parity_form().at("double"))

    def contractions(
        self,
        table: Measure,
        names: Sequence[str],
        quark: Point,
        antiquark: Point,
        indices: tuple[int, int],
    ) -> list[Contraction]:
        steps, quarks = (overlap(prod(indices) * SHAPE.components),), (quark, antiquark)
        signs = {name: as_dims(axis in MESON_SIGNS[name] for axis in "xyzt") for name in names}
        return [Contraction((name,), quarks, steps, alternating=signs[name]) for name in names]

    def client_notes(self, target: Point, levels: Sequence[FullLevel]) -> ClientNotes:
        raise InputError("only QUDA takes staggered vectors; use --format quda")


class Asqtad(Staggered):
    u0: Annotated[float, Field(ge=0.1, le=2)]

    @property
    def link_stages(self) -> dict[str, dict[str, Any]]:
        return {"fat": {"improvement": "asqtad", "u0": self.u0}}


class Hisq(Staggered):
    naik_epsilon: Annotated[float, Field(ge=-1, le=1)] = 0.0

    @property
    def link_stages(self) -> dict[str, dict[str, Any]]:
        correction = {"naik_epsilon": self.naik_epsilon} if self.naik_epsilon else {}
        return {"fat": {"improvement": "hisq", **correction}}
