"""Builds the engine's objects from plain arrays (T, Z, Y, X, vector, …)."""

import numpy as np

from mgsetup.actions.wilson.operator import WilsonParameters, wilson_operator
from mgsetup.lattice.field import from_array, like, to_array
from mgsetup.lattice.gauge import checked_gauge
from mgsetup.lattice.geometry import Lattice
from mgsetup.multigrid.galerkin import coarsen
from mgsetup.multigrid.hierarchy import Hierarchy
from mgsetup.multigrid.nullspace import Recipe, null_space
from mgsetup.multigrid.transfer import build_transfer
from tests.reference.gauge import gaussian

CLOVER = {"kappa": 0.12, "csw_space": 1.3, "csw_time": 1.3}
EVERYTHING = {
    "kappa": 0.13,
    "csw_space": 0.9,
    "csw_time": 1.4,
    "mu": 0.2,
    "anisotropy": 1.7,
    "angles": (0.3, -0.2, 0.5, 1.0),
}


def box_of(lattice):
    """Where the rank's sites lie in a global array."""
    return tuple(slice(o, o + n) for o, n in zip(lattice.origin, lattice.local, strict=True))[::-1]


def gauge_on(backend, links, cut="", comm=None, grid=(1, 1, 1, 1)):
    lattice = Lattice(links.shape[3::-1], backend, comm, grid, tuple(a in cut for a in "xyzt"))
    return checked_gauge(lattice, links[box_of(lattice)].copy())


def operator_on(backend, links, /, cut="", **action):
    return wilson_operator(gauge_on(backend, links, cut), WilsonParameters(**action))


def spinors(links, vectors, seed=1):
    return gaussian((*links.shape[:4], vectors, 4, 3), seed)


def field_of(lattice, values, precision="single"):
    local = values[box_of(lattice)]
    return from_array(lattice, local.reshape(*local.shape[:5], -1), precision)


def values_of(lattice, field):
    return lattice.backend.to_host(to_array(lattice, field))


def applied(operator, values, dagger=False):
    source = field_of(operator.lattice, values, operator.precision)
    out = like(operator.lattice, source)
    operator.apply(out, source, dagger)
    return values_of(operator.lattice, out).reshape(*operator.lattice.shape, *values.shape[4:])


def deviation(found, expected):
    return np.linalg.norm(found.ravel() - expected.ravel()) / np.linalg.norm(expected)


def hierarchy_of(operator, levels, recipe=None, preconditioned=True):
    """`levels` holds (block, vectors) or (block, vectors, shift)."""
    operators, transfers = [operator], []
    for key, (block, count, *shift) in enumerate(levels):
        images = transfers[-1].factor if transfers else None
        vectors = null_space(operators[-1], recipe or Recipe(), count, key, images=images).vectors
        transfers.append(build_transfer(operators[-1].lattice, operators[-1].shape, vectors, block))
        operators.append(coarsen(operators[-1], transfers[-1], preconditioned, *shift)[0])
    return Hierarchy(operators, transfers, preconditioned, [(*level, 0j)[2] for level in levels])
