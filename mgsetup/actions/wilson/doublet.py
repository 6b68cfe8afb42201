"""The non-degenerate twisted doublet, D = D_W + i mubar γ5 τ3 − epsbar τ1.

Its null vectors are one flavour's, and serve both.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import ClassVar

import numpy as np

from mgsetup.actions.protocol import Point
from mgsetup.actions.wilson.clients import doublet_notes
from mgsetup.actions.wilson.family import OddShift, WilsonFamily, mu_factors
from mgsetup.actions.wilson.parameters import DoubletMass
from mgsetup.kernels.wilson import SPINOR
from mgsetup.measure.correlators import Contraction, Correlator, Term, tabulated
from mgsetup.measure.settings import Measure
from mgsetup.multigrid.settings import FullLevel
from mgsetup.storage.formats.quda_settings import ClientNotes
from mgsetup.storage.tables import Real

PIONS = {"pion": np.eye(2), "pion_tau1": np.eye(2)[::-1], "pion_tau3": np.diag([1, -1])}
"""Each is tr[S′† τ S], with this τ at the sink."""


def _pion_terms(name: str, vectors: int) -> Iterator[Term]:
    tau = PIONS[name]
    for (row, column), vector, spinor in product(np.argwhere(tau), range(vectors), range(SPINOR)):
        left, right = ((2 * vector + flavour) * SPINOR + spinor for flavour in (column, row))
        yield left, right, tau[row, column]


class Doublet(WilsonFamily):
    mubar: Real
    epsbar: Real
    mubar_odd_shift: OddShift = 0.0
    epsbar_odd_twist: OddShift = 0.0
    """Adds i γ5 τ1 times this on odd sites, as a pole of a rational approximation does."""
    epsbar_twist: OddShift = 0.0
    """The same on all sites."""

    other_names: ClassVar[dict[str, str]] = {
        **WilsonFamily.other_names,
        "mubar": "mu mu_sigma",
        "epsbar": "epsilon eps mu_delta",
        "mubar_odd_shift": "mu_odd_shift",
    }
    correlators: ClassVar[Mapping[str, Correlator]] = dict.fromkeys(
        PIONS, Correlator("mesons", beside_pion=True)
    )

    @property
    def targets(self) -> list[Point]:
        masses = self.model_dump(include=set(DoubletMass._fields))
        return [{"kappa": kappa, **masses} for kappa in self.kappas]

    @property
    def lightest_mu(self) -> float:
        return abs(abs(self.mubar) - abs(self.epsbar))

    def contractions(
        self,
        table: Measure,
        names: Sequence[str],
        quark: Point,
        antiquark: Point,
        indices: tuple[int, int],
    ) -> list[Contraction]:
        if not names:
            return []
        step = tabulated((_pion_terms(name, prod(indices)) for name in names), conjugate=True)
        return [Contraction(tuple(names), (quark, antiquark), (step,))]

    def client_notes(self, target: Point, levels: Sequence[FullLevel]) -> ClientNotes:
        one_flavour = self.parameters({"kappa": target["kappa"], "mu": self.lightest_mu})
        return doublet_notes(one_flavour, target, mu_factors(levels), self.link_stages.get("smear"))
