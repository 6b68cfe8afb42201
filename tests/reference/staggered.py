"""Staggered fermions, sum by sum. Fields are (T, Z, Y, X, …, colour)."""

from itertools import permutations

import numpy as np


def _at(field, mu, steps):
    return np.roll(field, -steps, 3 - mu)


def _dag(matrices):
    return matrices.conj().swapaxes(-1, -2)


def _smeared(links, one, three, five, seven, lepage):
    def staples(z, mu, *through):
        for nu in through:
            g = links[..., nu, :, :]
            z = g @ _at(z, nu, 1) @ _dag(_at(g, mu, 1)) + _at(_dag(g) @ z @ _at(g, mu, 1), nu, -1)
        return z

    fat = one * links
    for mu in range(4):
        thin, others = links[..., mu, :, :], set(range(4)) - {mu}
        for count, weight in enumerate((three, five, seven), 1):
            for through in permutations(others, count):
                fat[..., mu, :, :] += weight * staples(thin, mu, *through)
        for nu in others:
            fat[..., mu, :, :] += lepage * (staples(thin, mu, nu, nu) - 2 * thin)
    return fat


def unitary_part(matrices):
    left, _, right = np.linalg.svd(matrices)
    return left @ right


def fat_and_long(links, kind, u0=1.0, naik_epsilon=0.0):
    if kind == "staggered":
        return links, 0 * links
    if kind == "asqtad":
        weights = 1 / (16 * u0**2), 1 / (64 * u0**4), 1 / (384 * u0**6), -1 / (16 * u0**4)
        fat, naik = _smeared(links, 5 / 8, *weights), -1 / (24 * u0**2)
    else:
        links = unitary_part(_smeared(links, 1 / 8, 1 / 16, 1 / 64, 1 / 384, 0))
        fat = _smeared(links, 1 + naik_epsilon / 8, 1 / 16, 1 / 64, 1 / 384, -1 / 8)
        naik = -(1 + naik_epsilon) / 24
    thin = np.moveaxis(links, 4, 0)
    paths = [each @ _at(each, mu, 1) @ _at(each, mu, 2) for mu, each in enumerate(thin)]
    return fat, naik * np.stack(paths, 4)


def _hops(links, psi, length, antiperiodic, keep=None):
    t, _, y, x = np.indices(links.shape[:4])
    total = np.zeros_like(psi)
    for mu, exponent in enumerate([t, t + x, t + x + y, 0 * t]):
        if mu == 3 and antiperiodic:
            exponent = (t + length) // len(links)
        link = (-1) ** exponent[..., None, None] * links[..., mu, :, :]
        link = link if keep is None else link * keep[mu][..., None, None]
        total += np.einsum("tzyxab,tzyx...b->tzyx...a", link, _at(psi, mu, length), optimize=True)
        total -= _at(
            np.einsum("tzyxba,tzyx...b->tzyx...a", link.conj(), psi, optimize=True), mu, -length
        )
    return total


def apply_d(links, psi, kind, mass, time_boundary="antiperiodic", **more):
    fat, long = fat_and_long(links, kind, **more)
    flips = time_boundary == "antiperiodic"
    return 2 * mass * psi + _hops(fat, psi, 1, flips) + _hops(long, psi, 3, flips)


def apply_b(links, psi, kind, mass, time_boundary="antiperiodic", **more):
    """The Kähler-Dirac block. The links within a hypercube start at even coordinates."""
    inside = np.indices(links.shape[:4])[::-1] % 2 == 0
    return 2 * mass * psi + _hops(fat_and_long(links, kind, **more)[0], psi, 1, False, inside)


def local_sign(name, dims, position):
    """Of MILC's meson with the same spin and taste: ε, times (−1)^xμ ε for each γμ."""
    gammas = {"pion5": "xyzt", "pion05": ""}.get(name, name[3:].replace("0", "t"))
    offsets = {
        a: n - p for a, n, p in zip("xyzt", np.indices(dims[::-1])[::-1], position, strict=True)
    }
    parity = sum(offsets.values())
    return 1 - 2 * ((parity + sum(offsets[axis] + parity for axis in gammas)) % 2)
