"""The links of the hop H, in each precision asked for."""

from copy import copy
from dataclasses import replace
from typing import Literal, Self

import numpy as np

from mgsetup.actions.wilson.parameters import WilsonParameters
from mgsetup.errors import InputError
from mgsetup.kernels.records import LinkSites, Precision
from mgsetup.kernels.wilson import HopLinks
from mgsetup.lattice.boundary import link_sites
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.halo import Halo
from mgsetup.lattice.stencil import NEAREST

COMPRESSIBLE_DEFECT = {"double": 1e-13, "half": 1e-4}
"""How far from SU(3) links may be for a rebuilt third row to be as good as a stored one.

There is no 8-number form: with many vectors, rebuilding costs more arithmetic than it saves bytes.
"""


def compression_objection(links: Literal["auto", 18, 12], defect: float) -> str:
    if links != 12 or defect <= COMPRESSIBLE_DEFECT["double"]:
        return ""
    return (
        f"links = 12 needs a field within {COMPRESSIBLE_DEFECT['double']:.0e} of SU(3), "
        f'and this one is {defect:.1e} away; use links = "auto"'
    )


class Links:
    def __init__(self, gauge: GaugeField, action: WilsonParameters) -> None:
        """Collective."""
        self._action, self.lattice = action, gauge.lattice
        self._defect = max(gauge.unitarity_defect, gauge.determinant_defect)
        if objection := (
            action.boundary.objection(gauge.is_open)
            or compression_objection(action.links, self._defect)
        ):
            raise InputError(objection)
        self.halo = Halo(self.lattice, NEAREST)
        self.sites = link_sites(gauge, self.halo)
        self._held: dict[tuple[Precision, bool], HopLinks] = {}

    def retuned(self, action: WilsonParameters, share: bool) -> Self:
        """At another point. To `share` is to hold and release the same links for good."""
        other, same_mass = copy(self), action.kappa == self._action.kappa
        other._action = action
        if not share:
            other._held = {k: v for k, v in self._held.items() if k[0] != "half" or same_mass}
        return other

    def release(self) -> None:
        """Keeps only what a solve's inner iterations use."""
        unused = {("half", False)} if ("half", True) in self._held else set()
        for key in [key for key in self._held if key[0] == "double" or key in unused]:
            del self._held[key]

    def stored_as(self, precision: Precision, compress: bool) -> HopLinks:
        """16-bit links hold κU: rounding κ by itself would shift the quark mass."""
        action, backend = self._action, self.lattice.backend
        compress &= action.links != 18 and self._defect < COMPRESSIBLE_DEFECT.get(precision, 0)
        if (precision, compress) not in self._held:
            factors = action.link_factors(self.lattice)
            factors = factors * action.kappa if precision == "half" else factors
            sites = self._off_the_boundary() if action.open_ends else self.sites
            self._held[precision, compress] = backend.hop_links(sites, factors, precision, compress)
        return self._held[precision, compress]

    def _off_the_boundary(self) -> LinkSites:
        """Without the links that touch an open boundary, so that the hop needs no branch."""
        lattice, links = self.lattice, self.sites.links
        extent, first = lattice.dims[3], lattice.origin[3] - links.depth[3]
        times = (first + np.arange(len(links.data))) % extent
        ends = times[:, None] + [0, 0, 0, 1]
        kept = ((times[:, None] > 0) & (ends < extent - 1)).astype(np.float64)
        mask = lattice.backend.to_device(kept.reshape(-1, 1, 1, 1, 4, 1, 1))
        return self.sites._replace(links=replace(links, data=links.data * mask))
