"""How much two sets of vectors have in common, from one pass over their time slices.

All follows from the Gram matrices of the two sets side by side, one for each block and chirality.
Their sum is the global Gram matrix. Only one layer of blocks in time is held at once.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mgsetup.kernels.records import Dims, HostArray
from mgsetup.lattice.shape import FieldShape

RANK_CUTOFF = 1e-12
"""Of a Gram matrix's eigenvalues: below it lies the rounding of single-precision vectors."""


@dataclass(frozen=True)
class Share:
    """How much of one set lies in the other's space, from 0 to 1."""

    a_in_b: float
    b_in_a: float


@dataclass(frozen=True)
class BlockOverlap:
    spaces: Share
    """The mean cos² between the spaces that the sets span in a block: |P_A† P_B|² / columns."""
    vectors: Share
    """|P_B† v|² / |v|², the mean over A's vectors, and the other way round."""
    chance: Share
    """What unrelated vectors would give for both."""


@dataclass(frozen=True)
class Overlap:
    whole: Share
    """The mean cos² between the spaces that the sets span on the whole lattice."""
    chance: Share
    blocks: BlockOverlap | None


def _adjoint(matrices: HostArray) -> HostArray:
    return np.asarray(matrices.conj().swapaxes(-1, -2))


def _whitening(gram: HostArray) -> HostArray:
    """W such that the vectors times W are orthonormal. Dependent directions become zero."""
    values, directions = np.linalg.eigh(gram)
    kept = values > RANK_CUTOFF * values[..., -1:]
    return np.asarray(directions * (kept / np.sqrt(np.where(kept, values, 1)))[..., None, :])


def _projections(gram: HostArray, count_a: int) -> tuple[float, HostArray]:
    """|Q_A† Q_B|², and each vector's squared length in the other set's span, summed over blocks."""
    a, b = slice(count_a), slice(count_a, None)
    white_a, white_b = _whitening(gram[:, a, a]), _whitening(gram[:, b, b])
    a_in_b, b_in_a = _adjoint(white_b) @ gram[:, b, a], _adjoint(white_a) @ gram[:, a, b]
    lengths = [(abs(each) ** 2).sum(axis=(0, 1)) for each in (a_in_b, b_in_a)]
    return float((abs(b_in_a @ white_b) ** 2).sum()), np.concatenate(lengths)


def _slice_grams(
    a: HostArray, b: HostArray, block: Dims, shape: FieldShape, time: int
) -> Iterator[HostArray]:
    """(block and chirality, vector, vector) for each layer of blocks in z."""
    side_x, side_y, side_z, _ = block
    parities = (np.indices((side_z, side_y, side_x)).sum(axis=0) + time) % 2
    halves = 2 * np.arange(shape.components) // shape.components
    chirality = np.array(shape.chirality)[parities][..., halves].ravel()
    for first in range(0, len(a), side_z):
        layer = slice(first, first + side_z)
        both = np.concatenate([a[layer], b[layer]], axis=3, dtype=np.complex128)
        _, y, x, count, _ = both.shape
        split = both.reshape(side_z, y // side_y, side_y, x // side_x, side_x, count, -1)
        rows = split.transpose(1, 3, 5, 0, 2, 4, 6).reshape(-1, count, len(chirality))
        parts = (rows.compress(chirality == c, axis=-1) for c in range(shape.chiralities))
        yield np.concatenate([part.conj() @ part.swapaxes(1, 2) for part in parts])


def overlap_of(
    slices: Iterable[tuple[HostArray, HostArray]], block: Dims | None, shape: FieldShape
) -> Overlap:
    """`slices` gives both sets, each (z, y, x, vector, component), for one time after another."""
    total: Any = 0
    layer: list[HostArray] = []
    inside: Any = 0
    common, pieces, numbers = 0.0, 0, 0
    for time, (a, b) in enumerate(slices, 1):
        counts = np.array([a.shape[3], b.shape[3]])
        numbers += a.size // counts[0] // (1 + shape.is_squared)
        sides = block or (a.shape[2], a.shape[1], 1, 1)
        for z, gram in enumerate(_slice_grams(a, b, sides, shape, time - 1)):
            total = total + gram.sum(axis=0)
            if z < len(layer):
                layer[z] += gram
            elif block:
                layer.append(gram)
        while block and layer and time % block[3] == 0:
            shared, lengths = _projections(gram := layer.pop(), counts[0])
            common, inside, pieces = common + shared, inside + lengths, pieces + len(gram)
    blocks = None
    if block:
        captured = np.split(inside / total.diagonal().real, counts[:1])
        blocks = BlockOverlap(
            spaces=Share(*common / pieces / counts),
            vectors=Share(*(each.mean() for each in captured)),
            chance=Share(*counts[::-1] / shape.capacity(block)),
        )
    whole = Share(*_projections(total[None], counts[0])[0] / counts)
    return Overlap(whole, Share(*counts[::-1] / numbers), blocks)
