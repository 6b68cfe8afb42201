"""Covariant shifts and Gaussian smearing of fields (T, Z, Y, X, vector, spin, colour)."""

import numpy as np

from tests.reference.gauge import dag, exp_of_projection, fetch, link_towards, path


def shift(links, psi, direction):
    return np.einsum("...ab,...vsb->...vsa", link_towards(links, direction), fetch(psi, direction))


def smear(links, psi, steps, weight):
    for _ in range(steps):
        hops = sum(shift(links, psi, direction) for direction in (0, 1, 2, 4, 5, 6))
        psi = (psi + weight * hops) / (1 + 6 * weight)
    return psi


def spatial_stout(links, steps, weight):
    for _ in range(steps):
        links, before = links.copy(), links
        for mu in range(3):
            sides = [side for side in (0, 1, 2, 4, 5, 6) if side % 4 != mu]
            staples = sum(path(before, side, mu, side ^ 4) for side in sides)
            link = before[..., mu, :, :]
            links[..., mu, :, :] = exp_of_projection(weight * staples @ dag(link)) @ link
    return links
