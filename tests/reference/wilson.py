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


def _exponential(hermitian):
    values, vectors = np.linalg.eigh(hermitian)
    return vectors * np.exp(values)[..., None, :] @ dag(vectors)


def site_term(
    links,
    *,
    kappa,
    csw_space=0,
    csw_time=0,
    mu=0,
    mu_odd_shift=0,
    exponential=False,
    open_ends=None,
):
    """A as (T, Z, Y, X, 12, 12). On an open boundary it is 1 and the twist."""
    clover = np.zeros((*links.shape[:4], 12, 12), complex)
    for first in range(4):
        csw = csw_time if first == 3 else csw_space
        for second in range(first if csw else 0):
            strength = field_strength(links, first, second)
            clover -= kappa * csw * spin_colour(GAMMA[first] @ GAMMA[second], strength)
    weight = np.ones((len(links), 1, 1, 1, 1, 1))
    if open_ends:
        weight[1], weight[-2] = (1 + 2 * kappa * (value - 1) for value in open_ends)
        clover[0] = clover[-1] = 0
    term = weight * _exponential(clover) if exponential else weight * np.eye(12) + clover
    twist = (mu + mu_odd_shift * parity_mask(links.shape, 1))[..., None, None]
    return term + 2j * kappa * twist * np.kron(GAMMA5, np.eye(3))


def opened(links):
    """The field with its last time links zeroed."""
    links = links.copy()
    links[-1, ..., 3, :, :] = 0
    return links


def off_the_boundary(psi):
    psi = psi.copy()
    psi[0] = psi[-1] = 0
    return psi


def apply_term(term, psi, dagger=False):
    flat = psi.reshape(*psi.shape[:-2], 12)
    return (flat @ (dag(term) if dagger else term).swapaxes(-1, -2)).reshape(psi.shape)


def apply_m(
    links, psi, *, kappa, anisotropy=1, angles=(0, 0, 0, 1), spread=False, dagger=False, **local
):
    term = site_term(links, kappa=kappa, **local)
    scaled = hopping_links(links, anisotropy, angles, spread)
    inside = off_the_boundary if local.get("open_ends") else np.asarray
    return apply_term(term, psi, dagger) - kappa * inside(hop(scaled, inside(psi), dagger))


def apply_doublet(
    links,
    psi,
    *,
    kappa,
    mubar,
    epsbar,
    mubar_odd_shift=0,
    epsbar_twist=0,
    epsbar_odd_twist=0,
    dagger=False,
    **rest,
):
    """On fields (T, Z, Y, X, vectors, flavour, 4, 3)."""
    batch = psi.reshape(*psi.shape[:4], -1, 4, 3)
    untwisted = apply_m(links, batch, kappa=kappa, dagger=dagger, **rest).reshape(psi.shape)
    odd = parity_mask(psi.shape, 1)[..., None, None, None, None]
    tau1, tau3 = psi[..., ::-1, :, :], psi * np.array([1, -1])[:, None, None]
    twisted = (mubar + odd * mubar_odd_shift) * tau3 + (
        epsbar_twist + odd * epsbar_odd_twist
    ) * tau1
    return untwisted + 2 * kappa * ((-1j if dagger else 1j) * GAMMA5 @ twisted - epsbar * tau1)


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
