"""The settings that all Wilson fermions share, and all that follows from them without a device."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from mgsetup.actions.protocol import Action, Footprint, LinkNumbers, Point
from mgsetup.actions.wilson.links import compression_objection
from mgsetup.actions.wilson.operator import WilsonOperator, wilson_operator
from mgsetup.actions.wilson.parameters import DoubletMass, WilsonParameters
from mgsetup.actions.wilson.terms import series_objection
from mgsetup.lattice.boundary import Boundary
from mgsetup.lattice.gauge import LINK_SITE_BYTES, GaugeField
from mgsetup.lattice.shape import FieldShape
from mgsetup.lattice.stencil import NEAREST, Stencil
from mgsetup.multigrid.krylov import Krylov
from mgsetup.multigrid.settings import FullLevel, Level, Vectors
from mgsetup.multigrid.solve import Baseline
from mgsetup.operators.protocol import Operator
from mgsetup.storage.tables import Angles, Positive, Positives, Real, Reals

CLOVER_SITE_BYTES = 72 * 8
_SHARED_NAMES = {"kappa", "mu", "csw_space", "csw_time", "anisotropy", "rho", "parity"}
KEYED_PARAMETERS = {*_SHARED_NAMES, "angles", "spread", "symmetric"}
KEYED_SETTINGS = {*_SHARED_NAMES, "mass", "csw", "even_odd", "stout_steps", "stout_weight"}
KEYED_SETTINGS |= {"time_boundary", "boundary_angles", "boundary_spread"}
"""Stored keys hold those settings in this spelling, even at defaults. Neither set may grow."""
POINT_SETTINGS = {"kind", "mu_odd_shift", *DoubletMass._fields}
"""These reach a key through the point, so that a doublet's vectors have one flavour's keys."""

OddShift = Annotated[Real, Field(exclude_if=lambda shift: not shift)]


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


def mu_factors(levels: Sequence[FullLevel]) -> list[float]:
    return [dict(level)["mu_factor"] for level in levels]


class WilsonFamily(Action):
    kappa: Positives | None = None
    mass: Reals | None = None
    csw: Real | None = None
    csw_space: Real | None = None
    csw_time: Real | None = None
    clover_form: Literal["standard", "exponential"] = Field(
        "standard", exclude_if=lambda form: form == "standard"
    )
    anisotropy: Positive = 1.0
    rho: Real = 0.0
    time_boundary: Literal["antiperiodic", "periodic", "open"] | None = None
    cF: Real = Field(1.0, exclude_if=lambda value: value == 1)
    cF_prime: Real | None = Field(None, exclude_if=lambda value: value is None)
    """cF at t = T − 2, where it differs."""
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
        "clover_form": "isw exponential exp_clover",
        "anisotropy": "xi",
        "time_boundary": "bc boundary boundary_condition t_boundary",
        "cF": "cf c_f",
        "boundary_angles": "theta",
        "stout_weight": "stout_rho",
    }
    hops_contract: ClassVar[bool] = True
    level_table: ClassVar[type[Level]] = WilsonLevel
    vectors_table: ClassVar[type[Vectors]] = WilsonVectors

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.refuse_both("kappa", "mass")
        self.refuse_both("csw", "csw_space")
        self.refuse_both("csw", "csw_time")
        if self.time_boundary != "open":
            self.refuse_both("time_boundary", "boundary_angles")
        if self.kappa is None and self.mass is None:
            raise ValueError("needs kappa or mass")
        if len(set(self.kappas)) < len(self.kappas):
            raise ValueError("lists the same mass or kappa twice")
        if (self.csw_space is None) != (self.csw_time is None):
            raise ValueError("csw_space and csw_time go together; give both, or csw")
        if self.rho and self.even_odd == "symmetric":
            raise ValueError('rho needs even_odd = "asymmetric"')
        if self.stout_steps and self.stout_weight is None:
            raise ValueError("stout_steps needs a stout_weight, typically 0.1 to 0.125")
        if self.stout_weight and "stout_steps" not in self.model_fields_set:
            raise ValueError("stout_weight needs stout_steps")
        return self

    @model_validator(mode="after")
    def _sound_site_term(self) -> Self:
        if self.time_boundary != "open" and (self.cF != 1 or self.cF_prime is not None):
            raise ValueError('cF and cF_prime need time_boundary = "open"')
        if self.time_boundary == "open" and self.boundary_angles and self.boundary_angles[3]:
            raise ValueError("an open boundary has no phase, so the last boundary angle must be 0")
        lightest = self.parameters({"kappa": max(self.kappas)})
        if lightest.exponential and (objection := series_objection(lightest.clover_bound)):
            raise ValueError(objection)
        return self

    def kappa_of(self, mass: float) -> float:
        least = -1 - 3 / self.anisotropy
        if mass <= least:
            raise ValueError(f"mass must be above {least:g}, where kappa is infinite, not {mass:g}")
        return 1 / (2 * (mass - least))

    @property
    def kappas(self) -> tuple[float, ...]:
        return self.kappa or tuple(map(self.kappa_of, self.mass or ()))

    @property
    @abstractmethod
    def lightest_mu(self) -> float:
        """The twist of the one flavour whose low modes are most like those of the targets."""

    @property
    def shape(self) -> FieldShape:
        return self.parameters(self.targets[0]).shape

    @property
    def stencil(self) -> Stencil:
        return NEAREST

    @property
    def rebuilds_parity(self) -> bool:
        """On an open boundary the vectors hold noise."""
        return not self.boundary.is_open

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
        """By default the lightest, at |mu| with no shift: signs and shifts share vectors."""
        assert isinstance(pinned, WilsonVectors)
        kappa = pinned.kappa if pinned.mass is None else self.kappa_of(pinned.mass)
        mu = self.lightest_mu if pinned.mu is None else pinned.mu
        return {"kappa": kappa or max(self.kappas), "mu": mu}

    def parameters(self, point: Point) -> WilsonParameters:
        time_angle = 1.0 if self.time_boundary in (None, "antiperiodic") else 0.0
        ends = self.cF, self.cF if self.cF_prime is None else self.cF_prime
        shared = WilsonParameters(
            kappa=point["kappa"],
            csw_space=self.csw or self.csw_space or 0.0,
            csw_time=self.csw or self.csw_time or 0.0,
            anisotropy=self.anisotropy,
            rho=self.rho,
            angles=self.boundary_angles or (0.0, 0.0, 0.0, time_angle),
            spread=self.boundary_spread,
            parity=int(self.parity == "odd"),
            symmetric=self.even_odd != "asymmetric" and not self.rho,
            exponential=self.clover_form == "exponential",
            open_ends=ends if self.time_boundary == "open" else None,
        )
        return shared.at(point)

    def key_settings(self, point: Point, coarsened: Sequence[FullLevel]) -> dict[str, Any]:
        given = self.parameters(point)
        settings = {
            name: value for name, value in asdict(given).items() if name in KEYED_PARAMETERS
        }
        if coarsened:
            factors = mu_factors(coarsened)
            settings["mu_factors"] = factors if given.mean_twist else [1.0] * len(factors)
        if given.open_ends:
            settings["time_boundary"] = "open"
        if given.doublet:
            del settings["mu"]
        known = KEYED_SETTINGS | POINT_SETTINGS
        newer = self.model_dump(mode="json", exclude=known, exclude_defaults=True)
        return {**settings, **newer, **point}

    def effective_settings(self) -> dict[str, Any]:
        smearing = self.link_stages.get("smear", {"stout_steps": 0, "stout_weight": None})
        own = self.model_dump(mode="json", include={"kind", "mu"})
        return (
            self.key_settings(self.targets[0], []) | {"kappa": list(self.kappas)} | own | smearing
        )

    def coarse_shift(self, point: Point, coarsened: Sequence[FullLevel]) -> complex:
        finer, own = [1.0, *mu_factors(coarsened)][-2:]
        return 2j * point["kappa"] * self.parameters(point).mean_twist * (own - finer)

    def normalisation(self, point: Point) -> float:
        return 2 * point["kappa"]

    def baseline(self, operator: Operator, point: Point) -> Baseline:
        """A twist spreads the spectrum along the imaginary axis, where BiCGStab stalls."""
        given = self.parameters(point)
        return Krylov(operator, bicgstab_first=given == given.mirrored)

    def footprint(self, has_half: bool) -> Footprint:
        """Spinors travel spin-projected, at half their size."""
        given = self.parameters(self.targets[0])
        clover = CLOVER_SITE_BYTES * given.has_blocks
        links, double = (320 + 160 + 96, 384) if has_half else (288, LINK_SITE_BYTES)
        released = (160 + clover // 4) * has_half
        held, in_double = links + clover, double + clover * (3 if given.mu_odd_shift else 1)
        if given.doublet:
            held, released = held + clover // 2, 160 * has_half
        if given.open_ends:
            in_double += LINK_SITE_BYTES  # A copy without the boundary's links, for a moment.
        own = held, in_double
        return Footprint(*own, links, double, released, WilsonOperator.site_products, 0.5)

    def operator(self, gauge: GaugeField, point: Point, links: LinkNumbers) -> WilsonOperator:
        return wilson_operator(gauge, replace(self.parameters(point), links=links))
