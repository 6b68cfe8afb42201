"""The Wilson-clover operator M = A − κH on spinors (T, Z, Y, X, vectors, 4, 3).

Site terms and hop matrices are dense, with the index spin × 3 + colour.
"""

import numpy as np

from tests.reference.gauge import dag, fetch, field_strength, link_towards

GAMMA = np.array(
    [
        [[0, 0, 0, 1j], [0, 0, 1j, 0], [0, -1j, 0, 0], [-1j, 0, 0, 0]],
        [[0, 0, 0, -1], [0, 0, 1, 0], [0, 1, 0, 0], [-1, 0, 0, 0]],
        [[0, 0, 1j, 0], [0, 0, 0, -1j], [-1j, 0, 0, 0], [0, 1j, 0, 0]],
        [[0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0], [0, 1, 0, 0]],
    ]
)
GAMMA5 = GAMMA[0] @ GAMMA[1] @ GAMMA[2] @ GAMMA[3]


def spin_colour(spin, colour):
    product = np.einsum("st,...ab->...satb", spin, colour)
    return product.reshape(*colour.shape[:-2], 12, 12)


def parity_mask(shape, parity):
    """True on the sites of a lattice (T, Z, Y, X) whose coordinates sum to this parity."""
    return np.indices(shape[:4]).sum(axis=0) % 2 == parity


def hopping_links(links, anisotropy=1, angles=(0, 0, 0, 1), spread=False):
    """The links as H uses them."""
    scaled = links.astype(complex)
    scaled[..., :3, :, :] /= anisotropy
    for mu, angle in enumerate(angles):
        slices = np.moveaxis(scaled[..., mu, :, :], 3 - mu, 0)
        if spread:
            slices *= np.exp(1j * np.pi * angle / len(slices))
        else:
            slices[-1] *= np.exp(1j * np.pi * angle)
    return scaled


def hop_matrices(links):
    """(T, Z, Y, X, 8, 12, 12): what multiplies the neighbour in each direction in H."""
    projectors = [*(np.eye(4) - GAMMA), *(np.eye(4) + GAMMA)]
    return np.stack([spin_colour(projectors[d], link_towards(links, d)) for d in range(8)], axis=4)


def hop(links, psi, dagger=False):
    """H psi, for links that `hopping_links` has prepared."""
    if dagger:
        return GAMMA5 @ hop(links, GAMMA5 @ psi)
    total = 0
    for direction in range(8):
        projector = np.eye(4) + (-1 if direction < 4 else 1) * GAMMA[direction % 4]
        link = link_towards(links, direction)[..., None, :, :]
        total = total + projector @ fetch(psi, direction) @ link.swapaxes(-1, -2)
    return total


def site_term(links, *, kappa, csw_space=0, csw_time=0, mu=0, mu_odd_shift=0):
    """A as (T, Z, Y, X, 12, 12)."""
    term = np.zeros((*links.shape[:4], 12, 12), complex)
    term += np.kron(np.eye(4) + 2j * kappa * mu * GAMMA5, np.eye(3))
    term[parity_mask(links.shape, 1)] += np.kron(2j * kappa * mu_odd_shift * GAMMA5, np.eye(3))
    for first in range(4):
        csw = csw_time if first == 3 else csw_space
        for second in range(first if csw else 0):
            strength = field_strength(links, first, second)
            term -= kappa * csw * spin_colour(GAMMA[first] @ GAMMA[second], strength)
    return term


def apply_term(term, psi, dagger=False):
    flat = psi.reshape(*psi.shape[:-2], 12)
    return (flat @ (dag(term) if dagger else term).swapaxes(-1, -2)).reshape(psi.shape)


def apply_m(
    links, psi, *, kappa, anisotropy=1, angles=(0, 0, 0, 1), spread=False, dagger=False, **local
):
    term = site_term(links, kappa=kappa, **local)
    scaled = hopping_links(links, anisotropy, angles, spread)
    return apply_term(term, psi, dagger) - kappa * hop(scaled, psi, dagger)


def apply_even_odd(links, term, psi, *, kappa, parity=0, symmetric=True, rho=0, dagger=False):
    """The Schur complement on one parity of psi, with zeros on the other.

    `links` come from `hopping_links` and `term` from `site_term`. The asymmetric form is
    A + rho − κ² H A⁻¹ H, and the symmetric form is A⁻¹ times that.
    """
    inverse = np.linalg.inv(term)
    psi = psi * parity_mask(psi.shape, parity)[..., None, None, None]
    if symmetric and dagger:
        psi = apply_term(inverse, psi, dagger)
    other = apply_term(inverse, hop(links, psi, dagger), dagger)
    result = apply_term(term, psi, dagger) + rho * psi - kappa**2 * hop(links, other, dagger)
    return apply_term(inverse, result) if symmetric and not dagger else result


def reconstruct(links, term, psi, *, kappa, parity=0):
    """One parity of psi, and κ A⁻¹ H of it on the other."""
    psi = psi * parity_mask(psi.shape, parity)[..., None, None, None]
    return psi + kappa * apply_term(np.linalg.inv(term), hop(links, psi))
