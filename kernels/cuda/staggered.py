"""The `StaggeredKernels` part of the CUDA back end."""

from typing import NamedTuple

import numpy as np

from mgsetup.kernels.cuda.gauge import PRODUCT_FLOPS, link_array_arguments
from mgsetup.kernels.cuda.launcher import PRECISION_CODES, Cost, Shape, cover
from mgsetup.kernels.cuda.memory import REAL_TYPES
from mgsetup.kernels.cuda.products import CudaProducts, added_arguments, also_read
from mgsetup.kernels.records import (
    Array,
    Field,
    GaugeLinks,
    Neighbours,
    Precision,
    Terms,
)
from mgsetup.kernels.staggered import ColourLinks

LINK_GROUP, WORD_BYTES = 8, 16
"""See colour_links.cuh."""
LINK_FLOPS = 72
NO_GHOSTS = (0, 0, 0, 0)
WIDE_LANES = 32
"""From so many 16-bit lanes on, the source's time slices crowd the L2 cache."""


class _Choice(NamedTuple):
    share: int
    threads: int
    resident_blocks: int
    stream: bool = False


def _padded_choices(lanes: int, precision: Precision) -> list[_Choice]:
    """Two threads of a site, side by side, fill a sector of memory."""
    shares = [n for n in (4, 3, 2) if lanes % n == 0 and (lanes == n or lanes // n % 2 == 0)]
    choices = []
    for share in [*shares[:2], 1]:
        fewest = 2 if precision == "double" else 3 if share > 1 else 4
        choices += [_Choice(share, 128, n) for n in (fewest, fewest + 1 + (precision != "double"))]
    return choices


def _half_choices(lanes: int) -> list[_Choice]:
    """Two lanes fill the widest load."""
    choices = [_Choice(2 - lanes % 2, 128, resident) for resident in (4, 6)]
    if lanes % 8 == 0:
        choices.append(_Choice(4, 256, 2))
    if lanes >= WIDE_LANES:
        choices.append(choices[-1]._replace(stream=True))
    return choices


def hop_shapes(sites: int, lanes: int, precision: Precision) -> list[Shape]:
    is_half = precision == "half"
    choices = _half_choices(lanes) if is_half else _padded_choices(lanes, precision)
    return [
        Shape(
            -(-sites * (lanes // share) // threads),
            threads,
            {"SHARE": share, "THREADS": threads, "RESIDENT_BLOCKS": resident}
            | {"SPREAD": is_half and share > 1, "STREAM": stream},
        )
        for share, threads, resident, stream in choices
    ]


class CudaStaggered(CudaProducts):
    def staples(self, links: Array, middle: Array, mu: int, nu: int) -> Array:
        out, count = self.empty(middle.shape, np.complex128), middle.size // 9
        arguments = (out, middle, mu, nu, *link_array_arguments(GaugeLinks(links, NO_GHOSTS)))
        cost = Cost(4 * PRODUCT_FLOPS * count, 3 * out.nbytes)
        self.launch("fat_links.staples", {}, arguments, cover(count), cost)
        return out

    def straight_paths(self, links: Array) -> Array:
        out, count = self.empty(links.shape, np.complex128), links.size // 9
        arguments = (out, *link_array_arguments(GaugeLinks(links, NO_GHOSTS)))
        cost = Cost(2 * PRODUCT_FLOPS * count, 2 * out.nbytes)
        self.launch("fat_links.straight_paths", {}, arguments, cover(count), cost)
        return out

    def unitarise(self, links: Array) -> None:
        count = links.size // 9
        cost = Cost(8 * PRODUCT_FLOPS * count, 2 * links.nbytes)
        self.launch("fat_links.unitarise", {}, (links, count), cover(count), cost)

    def colour_links(self, volume: int, directions: int, precision: Precision) -> ColourLinks:
        reals = WORD_BYTES // np.dtype(REAL_TYPES[precision]).itemsize
        shape = (-(-volume // LINK_GROUP), 18 * directions // reals, LINK_GROUP, reals)
        return ColourLinks(self.empty(shape, REAL_TYPES[precision]), directions, precision)

    def load_colour_links(self, out: ColourLinks, values: Array, sites: Array) -> None:
        placed = self.to_device(values.reshape(len(sites), -1, 4, 9).swapaxes(1, 2))
        parts = placed.view(values.real.dtype).astype(out.data.dtype, copy=False)
        words = parts.reshape(len(sites), out.data.shape[1], -1)
        out.data[sites // LINK_GROUP, :, sites % LINK_GROUP] = words

    def colour_hop(
        self,
        out: Field,
        source: Field,
        links: ColourLinks,
        neighbours: Neighbours,
        scale: float,
        plus: Terms,
    ) -> None:
        count = len(out.sites if neighbours.sites is None else neighbours.sites)
        lanes, vectors = out.data.shape[2], out.vectors
        constants = {
            "FIELD": PRECISION_CODES[out.precision],
            "MATRIX": PRECISION_CODES[links.precision],
            "DIRECTIONS": links.directions,
            "LANES": lanes,
            "LISTED": neighbours.sites is not None,
            "GHOSTS": neighbours.ghost is not None,
            "PLUS": len(plus),
        }
        arguments = (
            *(out.data, source.data, neighbours.ghost, neighbours.table, neighbours.sites),
            *(links.data, count, out.sites.start, source.sites.start, neighbours.first_ghost),
            *(len(neighbours.table), float(scale), *added_arguments(plus)),
        )
        moved = (2 + len(plus)) * 6 * vectors * out.data.itemsize
        self.launch(
            "colour_hop",
            constants,
            arguments,
            lambda: hop_shapes(count, lanes, out.precision),
            Cost(
                count * vectors * (LINK_FLOPS * links.directions - 6 + 12 * len(plus)),
                count * (moved + 18 * links.directions * links.data.itemsize),
                f"{out.precision}/{links.precision} ×{vectors} +{len(plus)}",
            ),
            count,
            also_read(out, plus),
        )
