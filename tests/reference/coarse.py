"""Transfers and coarse operators, on fields (T, Z, Y, X, vectors, components).

A stencil is X − κ Σ_d Y_d T_d, where T_d fetches from direction d. Its links Y are
(T, Z, Y, X, 8, n, n) and its diagonal X is (T, Z, Y, X, n, n). `block` is in the order x, y, z, t.
"""

import numpy as np

from tests.reference.gauge import dag, fetch


def to_blocks(field, block):
    """(T, Z, Y, X, …) as (coarse T, Z, Y, X, sites of a block, …)."""
    coarse = [extent // side for extent, side in zip(field.shape[:4], block[::-1], strict=True)]
    pairs = np.column_stack([coarse, block[::-1]]).ravel()
    split = np.moveaxis(field.reshape(*pairs, *field.shape[4:]), (1, 3, 5, 7), (4, 5, 6, 7))
    return split.reshape(*coarse, -1, *field.shape[4:])


def from_blocks(blocked, block):
    coarse, rest = blocked.shape[:4], blocked.shape[5:]
    split = np.moveaxis(blocked.reshape(*coarse, *block[::-1], *rest), (4, 5, 6, 7), (1, 3, 5, 7))
    return split.reshape(*np.multiply(coarse, block[::-1]), *rest)


def block_qr(vectors, block):
    """V, and R as (coarse T, Z, Y, X, chirality, N, N) with a positive diagonal."""
    halves, factors = [], []
    for half in np.split(to_blocks(vectors, block).swapaxes(-1, -2), 2, axis=-2):
        q, r = np.linalg.qr(half.reshape(*half.shape[:4], -1, half.shape[-1]))
        phases = np.exp(1j * np.angle(np.diagonal(r, axis1=-2, axis2=-1)))
        halves.append((q * phases[..., None, :]).reshape(half.shape))
        factors.append(r / phases[..., None])
    basis = np.concatenate(halves, axis=-2).swapaxes(-1, -2)
    return from_blocks(basis, block), np.stack(factors, axis=4)


def prolongator(basis):
    """P on each site, as (T, Z, Y, X, components, chirality × vectors)."""
    upper = np.arange(basis.shape[-1]) < basis.shape[-1] // 2
    return np.concatenate([basis * upper, basis * ~upper], axis=-2).swapaxes(-1, -2)


def restrict(basis, psi, block):
    return to_blocks(psi @ prolongator(basis).conj(), block).sum(axis=4)


def prolong(basis, coarse, block):
    for axis, side in enumerate(block[::-1]):
        coarse = np.repeat(coarse, side, axis=axis)
    return apply_diagonal(prolongator(basis), coarse)


def apply_diagonal(diagonal, psi):
    return psi @ diagonal.swapaxes(-1, -2)


def apply_links(links, psi, dagger=False):
    """Σ_d Y_d T_d psi, or the adjoint of that sum."""
    slots = enumerate(np.moveaxis(links, 4, 0))
    if dagger:
        return sum(fetch(apply_diagonal(dag(link), psi), (d + 4) % 8) for d, link in slots)
    return sum(apply_diagonal(link, fetch(psi, d)) for d, link in slots)


def apply_stencil(links, diagonal, kappa, psi, dagger=False):
    local = apply_diagonal(dag(diagonal) if dagger else diagonal, psi)
    return local - kappa * apply_links(links, psi, dagger)


def chiral_shift(shift, size):
    """Re(shift) + i Im(shift) γ5."""
    return np.diag(np.repeat([shift, np.conj(shift)], size // 2))


def galerkin(basis, links, diagonal, kappa, block, preconditioned=False):
    """(Y, X) of P† M P for the stencil M, or of P† diagonal⁻¹ M P."""
    right = prolongator(basis)
    left = dag(right) @ np.linalg.inv(diagonal) if preconditioned else dag(right)
    local, hops = left @ diagonal @ right, []
    for direction in range(8):
        hop = left @ links[..., direction, :, :] @ fetch(right, direction)
        side = block[direction % 4]
        within = np.indices(basis.shape[:4])[3 - direction % 4] % side
        leaves = (within == (side - 1 if direction < 4 else 0))[..., None, None]
        hops.append(to_blocks(hop * leaves, block).sum(axis=4))
        local = local - kappa * hop * ~leaves
    return np.stack(hops, axis=4), to_blocks(local, block).sum(axis=4)
