"""Gauge fields (T, Z, Y, X, 4, 3, 3) on a periodic lattice."""

import numpy as np


def fetch(field, direction):
    """The field whose value at x is the given one's at the next site in this direction."""
    return np.roll(field, -1 if direction < 4 else 1, axis=3 - direction % 4)


def dag(matrices):
    return matrices.conj().swapaxes(-1, -2)


def gaussian(shape, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def exp_of_projection(matrices):
    """The exponential of the traceless anti-Hermitian part."""
    hermitian = (matrices - dag(matrices)) / 2j
    angles, vectors = np.linalg.eigh(hermitian)
    angles -= angles.mean(axis=-1, keepdims=True)
    return (vectors * np.exp(1j * angles)[..., None, :]) @ dag(vectors)


def random_links(dims, seed, disorder=1.0):
    """SU(3) links: all 1 at disorder 0, a plaquette near 0.6 at 0.3, and near 0 from 1 on."""
    return exp_of_projection(disorder * gaussian((*dims[::-1], 4, 3, 3), seed))


def charged_links(extent, seed, disorder):
    """Random links times one unit of flux through the xy and zt planes: topological charge 2."""
    t, z, y, x = np.indices((extent,) * 4)
    last = extent - 1
    turns = np.stack([-extent * y * (x == last), x, -extent * t * (z == last), z], axis=-1)
    phases = np.exp(2j * np.pi / extent**2 * turns[..., None] * [1, -1, 0])
    return phases[..., None] * random_links((extent,) * 4, seed, disorder)


def random_transform(dims, seed):
    """A gauge transformation (T, Z, Y, X, 3, 3)."""
    return exp_of_projection(2 * gaussian((*dims[::-1], 3, 3), seed))


def transform_links(links, transform):
    moved = [transform @ links[..., mu, :, :] @ dag(fetch(transform, mu)) for mu in range(4)]
    return np.stack(moved, axis=4)


def transform_spinors(psi, transform):
    return np.einsum("...ab,...vsb->...vsa", transform, psi)


def link_towards(links, direction):
    """The link from each site to the next one in this direction."""
    forward = links[..., direction % 4, :, :]
    return forward if direction < 4 else dag(fetch(forward, direction))


def path(links, first, *rest):
    """The product of links along these directions, starting at each site."""
    link = link_towards(links, first)
    return link @ fetch(path(links, *rest), first) if rest else link


def plaquette(links):
    """The mean of Re tr / 3 over all plaquettes."""
    loops = [path(links, mu, nu, mu + 4, nu + 4) for mu in range(4) for nu in range(mu)]
    return float(np.trace(np.array(loops), axis1=-2, axis2=-1).real.mean()) / 3


def stout(links, weight):
    """One step of Morningstar and Peardon's smearing."""
    smeared = np.empty_like(links)
    for mu in range(4):
        link = links[..., mu, :, :]
        sides = [nu for nu in range(4) if nu != mu]
        staples = sum(path(links, nu, mu, nu + 4) + path(links, nu + 4, mu, nu) for nu in sides)
        smeared[..., mu, :, :] = exp_of_projection(weight * staples @ dag(link)) @ link
    return smeared


def field_strength(links, mu, nu):
    """Fμν = (Qμν − Qμν†) / 8."""
    leaves = (
        path(links, mu, nu, mu + 4, nu + 4)
        + path(links, nu, mu + 4, nu + 4, mu)
        + path(links, mu + 4, nu + 4, mu, nu)
        + path(links, nu + 4, mu, nu, mu + 4)
    )
    return (leaves - dag(leaves)) / 8
