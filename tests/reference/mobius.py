"""Domain-wall fermions from their definition, on fields (T, Z, Y, X, vector, s, 4, 3).

(Dψ)_s = (b_s W + 1) ψ_s + (c_s W − 1) (Lψ)_s,   W = 4 − m5 − H/2
"""

import numpy as np

from tests.reference import wilson

PROJECTORS = [(np.eye(4) + sign * wilson.GAMMA5) / 2 for sign in (1, -1)]


class Twin:
    def __init__(self, mass, m5, ls, b=1.0, c=0.0, omega=None, time_boundary="antiperiodic"):
        omega = np.array([complex(*each) for each in omega]) if omega else np.ones(ls)
        self.b, self.c = (np.diag((b + c) / omega + sign * (b - c)) / 2 for sign in (1, -1))
        before = np.eye(ls, k=-1) - mass * np.eye(ls, k=ls - 1)
        self.shifts, self.m5 = np.array([before, before.T]), m5
        self.angles = 0, 0, 0, int(time_boundary == "antiperiodic")

    @staticmethod
    def in_s(matrices, psi):
        """A matrix for each chirality."""
        return np.einsum("hst,hij,...tjc->...sic", matrices, PROJECTORS, psi, optimize=True)

    def apply_w(self, links, psi):
        scaled = wilson.hopping_links(links, angles=self.angles)
        hopped = wilson.hop(scaled, psi.reshape(*psi.shape[:4], -1, 4, 3)).reshape(psi.shape)
        return (4 - self.m5) * psi - hopped / 2

    def apply_d(self, links, psi):
        weighted = self.in_s(self.b + self.c @ self.shifts, psi)
        return self.apply_w(links, weighted) + psi - self.in_s(self.shifts, psi)

    def apply_m(self, links, phi):
        """D B⁻¹."""
        return self.apply_d(links, self.in_s(np.linalg.inv(self.b + self.c @ self.shifts), phi))

    def propagator(self, links):
        """S as a dense matrix, for a tiny lattice."""
        sites, ls = links.shape[:4], len(self.b)

        def units(*axes):
            size = np.prod(sites) * np.prod(axes)
            return np.moveaxis(np.eye(size, dtype=complex).reshape(size, *sites, *axes), 0, 4)

        def columns(batch):
            return np.moveaxis(batch, 4, -1).reshape(-1, batch.shape[4])

        ends = np.eye(ls)[[0, -1]]
        walls = np.einsum("hs,hij,...jc->...sic", ends, PROJECTORS, units(4, 3))
        right = walls - self.apply_w(links, self.in_s([self.c] * 2, walls))
        psi = np.linalg.solve(columns(self.apply_d(links, units(ls, 4, 3))), columns(right))
        psi = psi.reshape(np.prod(sites), ls, 4, 3, -1)
        return np.einsum("hs,hij,xsjcv->xicv", ends[::-1], PROJECTORS, psi).reshape(
            -1, psi.shape[-1]
        )
