"""Gauge fields for the format tests, and a plaquette that shares no code with the product."""

import itertools
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

DIMS = (4, 2, 6, 8)


def dagger(matrices):
    return matrices.conj().swapaxes(-1, -2)


def random_su3(rng, shape, spread):
    noise = rng.normal(size=(*shape, 3, 3)) + 1j * rng.normal(size=(*shape, 3, 3))
    generator = noise - dagger(noise)
    generator -= np.einsum("...ii", generator)[..., None, None] * np.eye(3) / 3
    angles, axes = np.linalg.eigh(-1j * spread * generator)
    return axes * np.exp(1j * angles)[..., None, :] @ dagger(axes)


@cache
def _field(dims, gauge_spread, conjugated):
    rng = np.random.default_rng(1)
    links = random_su3(rng, (*dims[::-1], 4), 0.1)
    rotation = random_su3(rng, dims[::-1], gauge_spread)
    for mu in range(4):
        ahead = np.roll(rotation, -1, axis=3 - mu)
        if "xyzt"[mu] in conjugated:
            beyond = np.moveaxis(ahead, 3 - mu, 0)[-1]
            beyond[...] = beyond.conj()
        links[..., mu, :, :] = rotation @ links[..., mu, :, :] @ dagger(ahead)
    return links


def field(dims=DIMS, gauge_spread=1.0, conjugated=""):
    """A smooth field in a random gauge, so that any misplaced link spoils the plaquette.

    It has G-parity boundaries in the `conjugated` directions.
    """
    return _field(dims, gauge_spread, conjugated).copy()


def unit_field(dims=DIMS):
    return np.tile(np.eye(3, dtype=complex), (*dims[::-1], 4, 1, 1))


def plaquette(links):
    values = []
    for mu, nu in itertools.combinations(range(4), 2):
        u, v = links[..., mu, :, :], links[..., nu, :, :]
        loop = u @ np.roll(v, -1, 3 - mu) @ dagger(np.roll(u, -1, 3 - nu)) @ dagger(v)
        values.append(np.einsum("...ii", loop).real.mean() / 3)
    return float(np.mean(values))


def boxes(dims, grid):
    """The origin and extent of every rank's box."""
    extent = tuple(size // ranks for size, ranks in zip(dims, grid, strict=True))
    for place in itertools.product(*map(range, grid)):
        yield tuple(at * side for at, side in zip(place, extent, strict=True)), extent


def cut(array, origin, extent):
    sides = zip(origin[::-1], extent[::-1], strict=True)
    return array[tuple(slice(start, start + side) for start, side in sides)]


def read_whole(file):
    values, part = file.read((0, 0, 0, 0), file.dims)
    file.check_checksums([part])
    return values


def real_file(name):
    if not os.environ.get("MGSETUP_TEST_DATA"):
        pytest.skip("MGSETUP_TEST_DATA does not name the folder of real gauge files")
    return Path(os.environ["MGSETUP_TEST_DATA"]) / name
