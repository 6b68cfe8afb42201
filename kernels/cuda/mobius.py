"""The `MobiusKernels` part of the CUDA back end."""

import numpy as np

from mgsetup.kernels.cuda.fields import CudaFields
from mgsetup.kernels.cuda.launcher import PRECISION_CODES, Cost, Shape, cover
from mgsetup.kernels.cuda.memory import REAL_TYPES
from mgsetup.kernels.cuda.products import WARP, added_arguments, also_read
from mgsetup.kernels.cuda.wilson import HOP_FLOPS
from mgsetup.kernels.mobius import MOST_ADDED, Chain, MobiusForm
from mgsetup.kernels.records import Field, HostArray, Neighbours, Precision
from mgsetup.kernels.wilson import SPINOR, HopLinks

CHAIN_FLOPS = 192
"""Of one slice and vector, with real numbers."""
MOST_THREADS = 256
"""Their spinors fill the static shared memory in double precision."""
RESIDENT_THREADS = {"half": (512, 384), "single": (512, 384), "double": (288, 384)}
"""Of a multiprocessor. They set the registers that a thread may use."""


def _hop_shapes(columns: int, slices: int, precision: Precision) -> list[Shape]:
    """Whole warps come first."""
    widths = [width for width in (8, 16, 32, 64) if 64 <= width * slices <= MOST_THREADS]
    widths.sort(key=lambda width: bool(width * slices % WARP))
    choices = [(w, n // (w * slices)) for w in widths[:2] for n in RESIDENT_THREADS[precision]]
    return [
        Shape(-(-columns // width), width * slices, {"COLUMNS": width, "RESIDENT_BLOCKS": resident})
        for width, resident in dict.fromkeys(choices)
    ]


def _constants(field: Field, chain: Chain | None, dagger: bool) -> dict[str, int]:
    return {
        "FIELD": PRECISION_CODES[field.precision],
        "LS": field.components // SPINOR,
        "REAL": chain is None or chain.is_real,
        "DAGGER": dagger,
    }


def _chain_flops(chain: Chain | None) -> int:
    return 0 if chain is None else CHAIN_FLOPS * (2 - chain.is_real)


class CudaMobius(CudaFields):
    def chain(self, numbers: HostArray, precision: Precision) -> Chain:
        is_real = not numbers.imag.any()
        parts = np.stack([numbers.real, numbers.imag][: 2 - is_real], -1)
        # In 16 bits a lane is two vectors.
        lanes = np.repeat(parts[..., None], 1 + (precision == "half"), -1)
        return Chain(self.to_device(lanes.astype(REAL_TYPES[precision])), is_real)

    def apply_chain(self, out: Field, source: Field, chain: Chain, dagger: bool) -> None:
        count, lanes = len(out.sites), out.data.shape[2]
        spinors = count * out.vectors * out.components // SPINOR
        self.launch(
            "chain",
            _constants(out, chain, dagger),
            (out.data, source.data, chain.data, count, lanes),
            cover(count * lanes * SPINOR),
            Cost(_chain_flops(chain) * spinors, 2 * out.data.nbytes),
        )

    def mobius_hop(
        self, out: Field, source: Field, links: HopLinks, neighbours: Neighbours, form: MobiusForm
    ) -> None:
        scale, dagger, after, plus, also = form
        count = len(out.sites if neighbours.sites is None else neighbours.sites)
        lanes, slices, outputs = out.data.shape[2], out.components // SPINOR, 1 + (also is not None)
        constants = {
            **_constants(out, after, dagger),
            "MATRIX": PRECISION_CODES[links.precision],
            "LANES": lanes,
            "COMPRESSED": links.third_row is not None,
            "LISTED": neighbours.sites is not None,
            "GHOSTS": neighbours.ghost is not None,
            "PLUS": len(plus),
            "AFTER": after is not None,
            "ALSO": also is not None,
        }
        arguments = (
            *(out.data, also and also.data, source.data),
            *(neighbours.ghost, neighbours.table, neighbours.sites),
            *(links.data, links.third_row, after and after.data),
            *(count, out.sites.start, source.sites.start),
            *(neighbours.first_ghost, len(neighbours.table), float(scale)),
            *added_arguments(plus, MOST_ADDED),
        )
        spinors = slices * out.vectors
        flops = HOP_FLOPS + outputs * _chain_flops(after) + 48 * len(plus)
        numbers = (1 + outputs + len(plus)) * 24 * spinors + 8 * 20
        self.launch(
            "mobius_hop",
            constants,
            arguments,
            lambda: _hop_shapes(count * lanes, slices, out.precision),
            Cost(
                count * spinors * flops,
                count * numbers * out.data.itemsize,
                f"{out.precision} {slices}×{out.vectors} +{len(plus)}",
            ),
            count,
            also_read(out, plus),
        )
