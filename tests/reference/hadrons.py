"""Correlators by Wick's theorem, from a dense inverse of D.

A propagator is (T, Z, Y, X, sink spin, sink colour, source spin, source colour).
"""

from itertools import permutations

import numpy as np
from scipy.linalg import lu_factor, lu_solve

from tests.reference.wilson import GAMMA, GAMMA5, apply_m

EPSILON = np.zeros((3, 3, 3))
for order in permutations(range(3)):
    EPSILON[order] = np.linalg.det(np.eye(3)[list(order)])


def gamma_named(name):
    matrix = np.eye(4)
    for letter in name.split("gamma")[1:]:
        matrix = matrix @ (GAMMA5 if letter == "5" else GAMMA["XYZT".index(letter)])
    return matrix


class Inverse:
    """D⁻¹ on fields (T, Z, Y, X, vector, 4, 3)."""

    def __init__(self, links, **action):
        self.shape, size = links.shape[:4], 12 * links[..., 0, 0, 0].size
        units = np.moveaxis(np.eye(size).reshape(size, *self.shape, 4, 3), 0, 4)
        dense = np.moveaxis(apply_m(links, units, **action), 4, -1).reshape(size, size)
        self.factors = lu_factor(dense / (2 * action["kappa"]))

    def __call__(self, source, dagger=False):
        columns = np.moveaxis(source, 4, -1)
        solved = lu_solve(self.factors, columns.reshape(-1, source.shape[4]), 2 * dagger)
        return np.moveaxis(solved.reshape(columns.shape), -1, 4)


def unit_sources(profile):
    """Twelve, from a number for each site."""
    return np.multiply.outer(profile, np.eye(12).reshape(12, 4, 3))


def point_profile(shape, position):
    profile = np.zeros(shape)
    profile[tuple(position[::-1])] = 1
    return profile


def as_matrix(solutions, spins=4):
    by_source = solutions.reshape(*solutions.shape[:4], spins, -1, 4, 3)
    return by_source.transpose(0, 1, 2, 3, 6, 7, 4, 5)


def way_back(inverse, source):
    """source† D⁻¹, from the sink to the source, in the order of a propagator's indices."""
    return as_matrix(inverse(source, dagger=True)).conj()


def wave(shape, position, momentum):
    """exp(ip·(x − x₀))."""
    places = np.indices(shape)[::-1]
    turns = sum(n * (places[mu] - position[mu]) / shape[3 - mu] for mu, n in enumerate(momentum))
    return np.exp(2j * np.pi * turns)


def projected(values, position, momentum):
    sums = (values / wave(values.shape, position, momentum)).sum(axis=(1, 2, 3))
    return np.roll(sums, -position[3])


def rotated(propagator, angle):
    turn = np.cos(angle / 2) * np.eye(4) + 1j * np.sin(angle / 2) * GAMMA5
    return np.einsum("ij,...jakb,kl->...ialb", turn, propagator, turn)


def meson(name, forward, backward):
    """Tr[Γ S(x, 0) Γ† S′(0, x)] at each site. `backward` is from `way_back`."""
    gamma = gamma_named(name)
    return np.einsum(
        "ij,...jakb,lk,...ialb->...", gamma, forward, gamma.conj(), backward, optimize=True
    )


def nucleon(name, up, down):
    """⟨N N̄⟩ for N = ε (uᵀ Cγ5 d) u: the two ways to pair the u quarks."""
    binding = GAMMA[1] @ GAMMA[3] @ GAMMA5
    projector = (np.eye(4) + (-1 if "negative" in name else 1) * GAMMA[3]) / 2
    fixed = EPSILON, EPSILON, binding, binding.conj(), projector
    direct, exchanged = (
        np.einsum(f"abc,ABC,ij,IJ,Kk,...jbJB,{pairing}->...", *fixed, down, up, up, optimize=True)
        for pairing in ("...iaIA,...kcKC", "...iaKC,...kcIA")
    )
    return direct - exchanged
