"""The settings of domain-wall fermions, and all that follows from them without a device."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, Strict, model_validator

from mgsetup.actions.mobius.fifth import FifthDimension
from mgsetup.actions.mobius.operator import FOUR_HOPS, SLICE_PRODUCTS, MobiusOperator, field_shape
from mgsetup.actions.protocol import Action, Footprint, LinkNumbers, Point, UsualLevel
from mgsetup.actions.wilson import hadrons
from mgsetup.actions.wilson.links import Links
from mgsetup.actions.wilson.parameters import WilsonParameters
from mgsetup.errors import InputError
from mgsetup.kernels.mobius import MOST_SLICES
from mgsetup.kernels.records import Dims, HostArray
from mgsetup.kernels.wilson import SPINOR
from mgsetup.lattice.boundary import Boundary
from mgsetup.lattice.gauge import LINK_SITE_BYTES, GaugeField
from mgsetup.lattice.shape import BY_HALF, FieldShape
from mgsetup.lattice.stencil import NEAREST, Stencil
from mgsetup.measure.correlators import Contraction, Correlator, overlap
from mgsetup.measure.settings import Measure
from mgsetup.multigrid.cycle import Cycle
from mgsetup.multigrid.hierarchy import Hierarchy
from mgsetup.multigrid.krylov import Krylov
from mgsetup.multigrid.settings import Level, Method, Vectors, tolerance_of
from mgsetup.multigrid.solve import Baseline
from mgsetup.multigrid.squared import SquaredCycle
from mgsetup.operators.protocol import Operator
from mgsetup.parallel.grid import spell
from mgsetup.storage.tables import Real, Reals

SITES_PER_MODE, FEWEST_MODES, MOST_MODES = 4096, 4, 512
SOLVE_FIELDS = 13
MIDPOINT_LAYER = 1


def _as_pair(value: Any) -> Any:
    if isinstance(value, int | float | complex) and not isinstance(value, bool):
        return value.real, value.imag
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("must be a number, or [real part, imaginary part]")
    return value


Pair = Annotated[tuple[Real, Real], Strict(False), BeforeValidator(_as_pair)]
Mass = Annotated[Real, Field(gt=-1, le=1)]


class MobiusVectors(Vectors):
    """Pins where the vectors are made."""

    mass: Mass | None = None


class Mobius(Action):
    """Without `b`, `c` and `omega` it is Shamir's."""

    mass: Reals
    m5: Annotated[float, Field(gt=0, le=2)]
    ls: Annotated[int, Field(ge=2, le=MOST_SLICES)]
    b: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    c: Annotated[Real, Field(ge=0)] = 0.0
    omega: Annotated[tuple[Pair, ...], Field(strict=False, max_length=MOST_SLICES)] | None = None
    time_boundary: Literal["antiperiodic", "periodic"] = "antiperiodic"

    other_names: ClassVar[dict[str, str]] = {
        **Action.other_names,
        "mass": "m mf m_f",
        "m5": "height wall_height",
        "ls": "l5 n5",
        "b": "b5 b_5",
        "c": "c5 c_5",
        "time_boundary": "bc boundary boundary_condition t_boundary time_bc",
    }
    vectors_table: ClassVar[type[Vectors]] = MobiusVectors
    correlators: ClassVar[Mapping[str, Correlator]] = {
        **hadrons.CORRELATORS,
        "midpoint": Correlator("midpoint", beside_pion=True),
        "residual_mass": Correlator(
            "residual_mass", beside_pion=True, quotient=("midpoint", "gamma5")
        ),
    }
    usual_levels: ClassVar[tuple[UsualLevel, ...]] = (
        UsualLevel((4,), 64, last_resorts=(*range(5, 1000), 2)),
    )
    usual_tolerance: ClassVar[float] = tolerance_of(2)
    falls_back: ClassVar[bool] = True
    exports_vectors: ClassVar[bool] = False
    quark_layers: ClassVar[int] = 2

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.mass)) < len(self.mass):
            raise ValueError("lists the same mass twice")
        if outside := [mass for mass in self.mass if not -1 < mass <= 1]:
            raise ValueError(f"mass must be above -1 and at most 1, not {outside[0]:g}")
        if self.ls % 2:
            raise ValueError(f"ls must be even, not {self.ls}")
        if len({"b", "c"} & self.model_fields_set) == 1:
            raise ValueError("b and c go together, usually with b - c = 1")
        if self.c > self.b:
            raise ValueError(f"c must not exceed b, and they are {self.c:g} and {self.b:g}")
        return self

    @model_validator(mode="after")
    def _sound_omega(self) -> Self:
        if len(omega := self._omega) != self.ls:
            raise ValueError(f"omega needs ls = {self.ls} entries, not {len(omega)}")
        if omega.real.min() < 1e-3:
            raise ValueError("each omega needs a real part of at least 0.001")
        if not np.allclose(np.sort(omega), np.sort(omega.conj()), rtol=1e-12, atol=0):
            raise ValueError("each complex omega needs its conjugate in the list")
        return self

    @property
    def _omega(self) -> HostArray:
        pairs = [(1.0, 0.0)] * self.ls if self.omega is None else self.omega
        return np.array([complex(*pair) for pair in pairs])

    @property
    def shape(self) -> FieldShape:
        return field_shape(self.ls)

    @property
    def quark_shape(self) -> FieldShape:
        return FieldShape((4, 3), BY_HALF)

    @property
    def stencil(self) -> Stencil:
        return NEAREST

    @property
    def coarsened_stencil(self) -> Stencil:
        return FOUR_HOPS

    @property
    def targets(self) -> list[Point]:
        return [{"mass": mass} for mass in self.mass]

    @property
    def boundary(self) -> Boundary:
        return Boundary((0.0, 0.0, 0.0, float(self.time_boundary == "antiperiodic")))

    def vector_point(self, pinned: Vectors) -> Point:
        assert isinstance(pinned, MobiusVectors)
        return {"mass": min(self.mass) if pinned.mass is None else pinned.mass}

    def links_objection(self, links: LinkNumbers, defect: float) -> str:
        return 'links = 12 is for Wilson fermions; use links = "auto"' * (links == 12)

    def usual_modes(self, sites: int) -> int:
        return min(max(sites // SITES_PER_MODE, FEWEST_MODES), MOST_MODES)

    def lattice_objection(self, dims: Dims) -> str:
        problem = f"domain-wall fermions need even extents, and the lattice is {spell(dims)}"
        return problem * any(extent % 2 for extent in dims)

    def block_objection(self, dims: Dims, block: Dims) -> str:
        if all(side >= min(FOUR_HOPS.depth, n) for side, n in zip(block, dims, strict=True)):
            return ""
        return "is too small for M̂†M̂, whose four hops would skip a block; use sides of 4 or more"

    def levels_objection(self, levels: Sequence[Level], method: Method | None) -> str:
        if len(levels) > 1:
            return "domain-wall fermions take one [[level]]; set its deflate in place of another"
        if ((levels[0].method if levels else None) or method) == "bicgstab":
            return 'BiCGStab does not converge for domain-wall fermions; use "filter" or "cg"'
        return "QUDA has no domain-wall vectors for quda_file" * any(n.quda_file for n in levels)

    def footprint(self, has_half: bool) -> Footprint:
        links, double = (320 + 160, 640) if has_half else (288, LINK_SITE_BYTES)
        own = Footprint(links, double, links, double, halo_share=0.5)
        return own._replace(products=SLICE_PRODUCTS * self.ls, solve_fields=SOLVE_FIELDS)

    def operator(self, gauge: GaugeField, point: Point, links: LinkNumbers) -> MobiusOperator:
        scale, difference = (self.b + self.c) / self._omega, self.b - self.c
        b, c = (tuple((scale + sign * difference) / 2) for sign in (1, -1))
        hop = Links(gauge, WilsonParameters(1.0, angles=self.boundary.angles))
        return MobiusOperator(hop, FifthDimension(point["mass"], self.m5, b, c))

    def cycle(self, hierarchy: Hierarchy) -> Cycle:
        return SquaredCycle(hierarchy)

    def baseline(self, operator: Operator, point: Point) -> Baseline:
        return Krylov(operator)

    def contractions(
        self,
        table: Measure,
        names: Sequence[str],
        quark: Point,
        antiquark: Point,
        indices: tuple[int, int],
    ) -> list[Contraction]:
        found = hadrons.contractions(names, quark, antiquark, quark, indices)
        if "midpoint" not in names:
            return found
        if table.smearing("sink"):
            raise InputError(f'{table.stage_name}: midpoint has a local sink; set smear = "source"')
        steps = (overlap(prod(indices) * SPINOR),)
        return [*found, Contraction(("midpoint",), (quark, antiquark), steps, layer=MIDPOINT_LAYER)]
