"""Links and site terms on a back end, each beside its twin."""

import numpy as np

from mgsetup.kernels.records import LinkSites
from mgsetup.kernels.wilson import PLANES, SiteTerm
from tests.reference import wilson
from tests.reference.coarse import chiral_shift
from tests.reference.gauge import random_links

KAPPA, CSW_SPACE, CSW_TIME = 0.13, 1.7, 1.1
ANISOTROPY, ANGLES = 1.25, (0.3, 0.0, -0.6, 1.0)
SHIFT = 0.1 + 0.25j


class WilsonInputs:
    def __init__(self, box):
        self.box = box
        self.backend = box.backend
        self.links = random_links(box.dims, seed=1, disorder=0.5)
        self.gauge = box.gauge_links(self.links)
        self.sites = LinkSites(self.gauge, box.volume, box.positions(), box.last_slice())

    def hop_links(self, precision, compress=False, spread=False):
        """Anisotropic links with a boundary angle in three directions."""
        phases = np.exp(1j * np.pi * np.divide(ANGLES, self.box.dims if spread else 1))
        factors = np.column_stack([phases if spread else np.ones(4), phases])
        factors[:3] /= ANISOTROPY
        links = self.backend.hop_links(self.sites, factors, precision, compress)
        return links, wilson.hopping_links(self.links, ANISOTROPY, ANGLES, spread)

    def clover(self, rho=0.0, rho_sites=range(0)):
        coefficients = [KAPPA * (CSW_TIME if mu == 3 else CSW_SPACE) for mu, _ in PLANES]
        term = self.backend.clover(self.sites, coefficients, rho, rho_sites)
        twin = wilson.site_term(self.links, kappa=KAPPA, csw_space=CSW_SPACE, csw_time=CSW_TIME)
        shifted = np.isin(self.box.numbers, rho_sites)[..., None, None]
        return term, twin + rho * shifted * np.eye(12)

    def term(self, kind, precision):
        """`hermitian`, `shifted`, `inverse`, `inverse-twisted`, `block-free`, `general` or
        `inverse-general`."""
        if kind == "block-free":
            twin = np.broadcast_to(chiral_shift(1 + SHIFT, 12), (*self.box.shape, 12, 12))
            return SiteTerm(None, True, precision, 1 + SHIFT), twin
        if kind.endswith("general"):
            (clover, twin), on, inverse = self.clover(), range(3, 21), kind.startswith("inverse")
            more = np.isin(self.box.numbers, on)[..., None, None] * chiral_shift(0.3j, 12)
            twin = twin + chiral_shift(SHIFT, 12) + more
            shifted = SiteTerm(clover.blocks, True, "double", SHIFT)
            term = self.backend.general_term(shifted, precision, inverse, 0.3j, on)
            return term, np.linalg.inv(twin) if inverse else twin
        shift = {"hermitian": 0j, "shifted": SHIFT, "inverse": 0j, "inverse-twisted": SHIFT}[kind]
        clover, twin = self.clover()
        twin = twin + chiral_shift(shift, 12)
        inverse = kind.startswith("inverse")
        shifted = SiteTerm(clover.blocks, True, "double", shift)
        term = self.backend.convert_term(shifted, precision, inverse)
        return term, np.linalg.inv(twin) if inverse else twin
