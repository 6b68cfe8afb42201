"""The settings of Wilson fermions, and all that follows from them without a device."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from math import copysign
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_serializer, model_validator

from mgsetup.actions.protocol import Action, Footprint, LinkNumbers, Point
from mgsetup.actions.wilson.clients import wilson_notes
from mgsetup.actions.wilson.hadrons import CORRELATORS, MESONS, meson_products, nucleon_products
from mgsetup.actions.wilson.operator import (
    SHAPE,
    WilsonOperator,
    WilsonParameters,
    compression_objection,
    wilson_operator,
)
from mgsetup.lattice.boundary import Boundary
from mgsetup.lattice.gauge import LINK_SITE_BYTES, GaugeField
from mgsetup.lattice.shape import FieldShape
from mgsetup.lattice.stencil import NEAREST, Stencil
from mgsetup.measure.correlators import Contraction, Correlator
from mgsetup.measure.settings import Measure
from mgsetup.multigrid.settings import FullLevel, Level, Vectors
from mgsetup.storage.formats.quda_settings import ClientNotes
from mgsetup.storage.tables import MOST_TARGETS, Angles, Positive, Positives, Real, Reals

CLOVER_SITE_BYTES = 72 * 8
_SHARED_NAMES = {"kappa", "mu", "csw_space", "csw_time", "anisotropy", "rho", "parity"}
KEYED_PARAMETERS = {*_SHARED_NAMES, "angles", "spread", "symmetric"}
KEYED_SETTINGS = {*_SHARED_NAMES, "mass", "csw", "even_odd", "stout_steps", "stout_weight"}
KEYED_SETTINGS |= {"time_boundary", "boundary_angles", "boundary_spread"}
"""Stored keys hold those settings in this spelling, even at defaults. Neither set may grow."""


class WilsonLevel(Level):
    mu_factor: Real = 1.0


class WilsonVectors(Vectors):
    """Pins where the vectors are made."""

    kappa: Positive | None = None
    mass: Real | None = None
    mu: Real | None = None

    @model_validator(mode="after")
    def _one_mass(self) -> Self:
        self.refuse_both("kappa", "mass")
        return self


class WilsonMeasure(Measure):
    twist_angle: Annotated[Real, Field(ge=0, le=1)] = 0.0
    """In units of π, and with the sign of mu."""


def _mu_factors(levels: Sequence[FullLevel]) -> list[float]:
    return [dict(level)["mu_factor"] for level in levels]


def _mean_mu(point: Point) -> float:
    return point["mu"] + point.get("mu_odd_shift", 0.0) / 2


class Wilson(Action):
    # Folders from before there were kinds do not name it, and so neither do new ones.
    kind: str = Field("wilson", exclude=True)
    kappa: Positives | None = None
    mass: Reals | None = None
    csw: Real | None = None
    csw_space: Real | None = None
    csw_time: Real | None = None
    mu: Reals = (0.0,)
    mu_odd_shift: Real = Field(0.0, exclude_if=lambda shift: not shift)
    anisotropy: Positive = 1.0
    rho: Real = 0.0
    time_boundary: Literal["antiperiodic", "periodic"] | None = None
    boundary_angles: Angles | None = None
    boundary_spread: bool = False
    even_odd: Literal["symmetric", "asymmetric"] | None = None
    parity: Literal["even", "odd"] = "even"
    stout_steps: Annotated[int, Field(ge=0, le=1000)] = 0
    stout_weight: Annotated[float, Field(gt=0, le=1)] | None = None

    other_names: ClassVar[dict[str, str]] = {
        **Action.other_names,
        "mass": "m m0",
        "csw": "clover clover_coeff clover_csw",
        "mu": "twisted_mass",
        "anisotropy": "xi",
        "time_boundary": "bc boundary boundary_condition t_boundary",
        "boundary_angles": "theta",
        "stout_weight": "stout_rho",
    }
    level_table: ClassVar[type[Level]] = WilsonLevel
    vectors_table: ClassVar[type[Vectors]] = WilsonVectors
    measure_table: ClassVar[type[Measure]] = WilsonMeasure
    correlators: ClassVar[Mapping[str, Correlator]] = CORRELATORS

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.refuse_both("kappa", "mass")
        self.refuse_both("csw", "csw_space")
        self.refuse_both("csw", "csw_time")
        self.refuse_both("time_boundary", "boundary_angles")
        if self.kappa is None and self.mass is None:
            raise ValueError("needs kappa or mass")
        if len(set(self.kappas)) < len(self.kappas):
            raise ValueError("lists the same mass or kappa twice")
        if len(set(self.mu)) < len(self.mu):
            raise ValueError("lists the same mu twice")
        if (count := len(self.targets)) > MOST_TARGETS:
            raise ValueError(f"has {count} pairs of a mass and a mu; the limit is {MOST_TARGETS}")
        if (self.csw_space is None) != (self.csw_time is None):
            raise ValueError("csw_space and csw_time go together; give both, or csw")
        if self.rho and self.even_odd == "symmetric":
            raise ValueError('rho needs even_odd = "asymmetric"')
        if self.stout_steps and self.stout_weight is None:
            raise ValueError("stout_steps needs a stout_weight, typically 0.1 to 0.125")
        if self.stout_weight and "stout_steps" not in self.model_fields_set:
            raise ValueError("stout_weight needs stout_steps")
        return self

    @field_serializer("mu")
    def _one_mu_as_a_number(self, mu: tuple[float, ...]) -> float | list[float]:
        return list(mu) if len(mu) > 1 else mu[0]

    def kappa_of(self, mass: float) -> float:
        least = -1 - 3 / self.anisotropy
        if mass <= least:
            raise ValueError(f"mass must be above {least:g}, where kappa is infinite, not {mass:g}")
        return 1 / (2 * (mass - least))

    @property
    def kappas(self) -> tuple[float, ...]:
        return self.kappa or tuple(map(self.kappa_of, self.mass or ()))

    @property
    def shape(self) -> FieldShape:
        return SHAPE

    @property
    def stencil(self) -> Stencil:
        return NEAREST

    @property
    def targets(self) -> list[Point]:
        shift = {"mu_odd_shift": self.mu_odd_shift} if self.mu_odd_shift else {}
        return [{"kappa": kappa, "mu": mu, **shift} for kappa in self.kappas for mu in self.mu]

    @property
    def boundary(self) -> Boundary:
        return self.parameters(self.targets[0]).boundary

    @property
    def link_stages(self) -> dict[str, dict[str, Any]]:
        smearing = {"stout_steps": self.stout_steps, "stout_weight": self.stout_weight}
        return {"smear": smearing} if self.stout_steps else {}

    def links_objection(self, links: LinkNumbers, defect: float) -> str:
        return compression_objection(links, defect)

    def vector_point(self, pinned: Vectors) -> Point:
        """By default the lightest target, at |mu| with no shift: signs and shifts share vectors."""
        assert isinstance(pinned, WilsonVectors)
        kappa = pinned.kappa if pinned.mass is None else self.kappa_of(pinned.mass)
        mu = min(map(abs, self.mu)) if pinned.mu is None else pinned.mu
        return {"kappa": kappa or max(self.kappas), "mu": mu}

    def parameters(self, point: Point) -> WilsonParameters:
        time_angle = 0.0 if self.time_boundary == "periodic" else 1.0
        return WilsonParameters(
            kappa=point["kappa"],
            mu=point["mu"],
            mu_odd_shift=point.get("mu_odd_shift", 0.0),
            csw_space=self.csw or self.csw_space or 0.0,
            csw_time=self.csw or self.csw_time or 0.0,
            anisotropy=self.anisotropy,
            rho=self.rho,
            angles=self.boundary_angles or (0.0, 0.0, 0.0, time_angle),
            spread=self.boundary_spread,
            parity=int(self.parity == "odd"),
            symmetric=self.even_odd != "asymmetric" and not self.rho,
        )

    def key_settings(self, point: Point, coarsened: Sequence[FullLevel]) -> dict[str, Any]:
        given = asdict(self.parameters(point))
        settings = {name: value for name, value in given.items() if name in KEYED_PARAMETERS}
        if coarsened:
            twisted = _mean_mu(point)
            settings["mu_factors"] = [f if twisted else 1.0 for f in _mu_factors(coarsened)]
        known = {*KEYED_SETTINGS, "mu_odd_shift"}
        newer = self.model_dump(mode="json", exclude=known, exclude_defaults=True)
        return {**settings, **newer, **point}

    def effective_settings(self) -> dict[str, Any]:
        smearing = self.link_stages.get("smear", {"stout_steps": 0, "stout_weight": None})
        lists = {"kappa": list(self.kappas), "mu": self._one_mu_as_a_number(self.mu)}
        return self.key_settings(self.targets[0], []) | lists | smearing

    def coarse_shift(self, point: Point, coarsened: Sequence[FullLevel]) -> complex:
        finer, own = [1.0, *_mu_factors(coarsened)][-2:]
        return 2j * point["kappa"] * _mean_mu(point) * (own - finer)

    def normalisation(self, point: Point) -> float:
        return 2 * point["kappa"]

    def footprint(self, has_half: bool) -> Footprint:
        """Spinors travel spin-projected, at half their size."""
        clover = CLOVER_SITE_BYTES * self.parameters(self.targets[0]).has_blocks
        links, double = (320 + 160 + 96, 384) if has_half else (288, LINK_SITE_BYTES)
        released = (160 + clover // 4) * has_half
        own = links + clover, double + clover * (3 if self.mu_odd_shift else 1)
        return Footprint(*own, links, double, released, WilsonOperator.site_products, 0.5)

    def operator(self, gauge: GaugeField, point: Point, links: LinkNumbers) -> WilsonOperator:
        return wilson_operator(gauge, replace(self.parameters(point), links=links))

    def contractions(
        self,
        table: Measure,
        names: Sequence[str],
        quark: Point,
        antiquark: Point,
        indices: tuple[int, int],
    ) -> list[Contraction]:
        assert isinstance(table, WilsonMeasure)
        twist, found = copysign(table.twist_angle, _mean_mu(quark)), []
        if mesons := tuple(name for name in names if name in MESONS):
            step = meson_products(mesons, *indices, twist)
            found.append(Contraction(mesons, (quark, antiquark), (step,)))
        if baryons := tuple(name for name in names if name not in MESONS):
            down = {
                name: value if name == "kappa" else 0.0 - value for name, value in quark.items()
            }
            found.append(
                Contraction(baryons, (down, quark, quark), nucleon_products(baryons, twist), 3)
            )
        return found

    def client_notes(self, target: Point, levels: Sequence[FullLevel]) -> ClientNotes:
        smearing = self.link_stages.get("smear")
        return wilson_notes(self.parameters(target), _mu_factors(levels), smearing)
