"""One flavour of Wilson fermions, with or without a clover term and a twisted mass."""

from collections.abc import Mapping, Sequence
from math import copysign
from typing import Annotated, ClassVar, Self

from pydantic import Field, field_serializer, model_validator

from mgsetup.actions.protocol import Point
from mgsetup.actions.wilson.clients import wilson_notes
from mgsetup.actions.wilson.family import OddShift, WilsonFamily, mu_factors
from mgsetup.actions.wilson.hadrons import CORRELATORS, contractions
from mgsetup.errors import InputError
from mgsetup.measure.correlators import Contraction, Correlator
from mgsetup.measure.settings import Measure
from mgsetup.multigrid.settings import FullLevel
from mgsetup.storage.formats.quda_settings import ClientNotes
from mgsetup.storage.tables import MOST_TARGETS, Real, Reals


class WilsonMeasure(Measure):
    twist_angle: Annotated[Real, Field(ge=0, le=1)] = 0.0
    """In units of π, and with the sign of mu."""


class Wilson(WilsonFamily):
    # Folders from before there were kinds do not name it, and so neither do new ones.
    kind: str = Field("wilson", exclude=True)
    mu: Reals = (0.0,)
    mu_odd_shift: OddShift = 0.0

    other_names: ClassVar[dict[str, str]] = {**WilsonFamily.other_names, "mu": "twisted_mass"}
    measure_table: ClassVar[type[Measure]] = WilsonMeasure
    correlators: ClassVar[Mapping[str, Correlator]] = CORRELATORS

    @model_validator(mode="after")
    def _few_targets(self) -> Self:
        if len(set(self.mu)) < len(self.mu):
            raise ValueError("lists the same mu twice")
        if (count := len(self.targets)) > MOST_TARGETS:
            raise ValueError(f"has {count} pairs of a mass and a mu; the limit is {MOST_TARGETS}")
        return self

    @field_serializer("mu")
    def _one_mu_as_a_number(self, mu: tuple[float, ...]) -> float | list[float]:
        return list(mu) if len(mu) > 1 else mu[0]

    @property
    def targets(self) -> list[Point]:
        shift = {"mu_odd_shift": self.mu_odd_shift} if self.mu_odd_shift else {}
        return [{"kappa": kappa, "mu": mu, **shift} for kappa in self.kappas for mu in self.mu]

    @property
    def lightest_mu(self) -> float:
        return min(map(abs, self.mu))

    def contractions(
        self,
        table: Measure,
        names: Sequence[str],
        quark: Point,
        antiquark: Point,
        indices: tuple[int, int],
    ) -> list[Contraction]:
        assert isinstance(table, WilsonMeasure)
        twist, other = (
            copysign(table.twist_angle, self.parameters(each).mean_twist)
            for each in (quark, antiquark)
        )
        if twist != other and names and indices[0] == 1:
            raise InputError(
                f"{table.stage_name}: twist_angle with mu of both signs needs spin dilution"
            )
        down = {name: value if name == "kappa" else 0.0 - value for name, value in quark.items()}
        return contractions(names, quark, antiquark, down, indices, (twist, other))

    def milc_lacks(self, target: Point) -> list[str]:
        given = self.parameters(target)
        terms = {
            "a twisted mass": given.mu or given.mu_odd_shift,
            "the exponential clover term": given.exponential and given.clover_bound,
            "open boundaries": given.open_ends,
            "the Hasenbusch shift": given.rho,
        }
        return [name for name, is_present in terms.items() if is_present]

    def client_notes(self, target: Point, levels: Sequence[FullLevel]) -> ClientNotes:
        smearing = self.link_stages.get("smear")
        return wilson_notes(self.parameters(target), mu_factors(levels), smearing)
