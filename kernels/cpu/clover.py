"""The clover term, as complex (sites, 2, 6, 6) chiral blocks."""

from collections.abc import Sequence

import numpy as np

from mgsetup.kernels.cpu.jit import allocating_kernel
from mgsetup.kernels.cpu.pointers import at
from mgsetup.kernels.cpu.products import clear
from mgsetup.kernels.cpu.spin import GAMMA
from mgsetup.kernels.cpu.su3 import backward, entry, sum_paths
from mgsetup.kernels.records import Array
from mgsetup.kernels.wilson import PLANES

LEAVES = np.array(
    [[np.roll((mu, nu, backward(mu), backward(nu)), k) for k in range(4)] for mu, nu in PLANES]
)
"""For each plane, the four plaquettes that start at a site and turn the same way."""


def spin_weights(coefficients: Sequence[float]) -> Array:
    """What multiplies Q − Q† in each plane, as (6, 4, 4)."""
    pairs = zip(coefficients, PLANES, strict=True)
    return np.array([-weight / 8 * GAMMA[mu] @ GAMMA[nu] for weight, (mu, nu) in pairs])


@allocating_kernel
def clover_sites(
    start: int,
    stop: int,
    out: Array,
    links: Array,
    positions: Array,
    leaves: Array,
    weights: Array,
    diagonal: Array,
) -> None:
    work = np.empty(18, np.complex128)
    loops = at(work, 0)
    for site in range(start, stop):
        clear(at(out, 72 * site), 72)
        for plane in range(6):
            sum_paths(loops, links, positions[site], leaves[plane], at(work, 9))
            for element in range(9):
                a, b = element // 3, element % 3
                strength = loops[element] - entry(loops, a, b, True)
                for spins in range(8):
                    chirality, s, t = spins >> 2, spins >> 1 & 1, spins & 1
                    weight = weights[plane, 2 * chirality + s, 2 * chirality + t]
                    out[site, chirality, 3 * s + a, 3 * t + b] += weight * strength
        for component in range(12):
            out[site, component // 6, component % 6, component % 6] += diagonal[site]
