"""The DeGrand-Rossi gamma matrices. In chiral halves, γμ = [[0, σμ], [σμ†, 0]]."""

import numpy as np

from mgsetup.kernels.cpu.jit import inlined
from mgsetup.kernels.cpu.tiles import Tile, times_i

SIGMA = np.array([[[0, 1j], [1j, 0]], [[0, -1], [1, 0]], [[1j, 0], [0, -1j]], [[1, 0], [0, 1]]])
GAMMA = np.zeros((4, 4, 4), np.complex128)
GAMMA[:, :2, 2:] = SIGMA
GAMMA[:, 2:, :2] = SIGMA.conj().swapaxes(1, 2)


@inlined
def add_sigma(
    total: tuple[Tile, Tile], mu: int, sign: float, half: tuple[Tile, Tile]
) -> tuple[Tile, Tile]:
    """total + sign · σμ · half, for two spins of colour tiles. σμ† is −σμ in space, σμ in time."""
    if mu == 0:
        return total[0] + times_i(sign, half[1]), total[1] + times_i(sign, half[0])
    if mu == 1:
        return total[0] + -sign * half[1], total[1] + sign * half[0]
    if mu == 2:
        return total[0] + times_i(sign, half[0]), total[1] + times_i(-sign, half[1])
    return total[0] + sign * half[0], total[1] + sign * half[1]
