"""Products of small row-major matrices inside kernels, too small to repay a call to BLAS."""

from mgsetup.kernels.cpu.jit import helper, inlined
from mgsetup.kernels.cpu.pointers import Pointer, at, prefetch
from mgsetup.kernels.cpu.tiles import (
    add_lanewise,
    add_product,
    load,
    store,
    sum_lanes,
    width,
    zeros,
)

# Enough independent sums to hide the latency of a fused multiply-add.
ROWS = 8


@helper
def accumulate(
    out: Pointer,
    out_stride: int,
    left: Pointer,
    left_stride: int,
    adjoint: bool,
    right: Pointer,
    shape: tuple[int, int, int],
    scale: float,
) -> None:
    """out += scale · left · right, or with left†, for `shape` = (rows, inner, columns).

    The rows of `right` follow one another without gaps.
    """
    height, inner, columns = shape
    down, across = (1, left_stride) if adjoint else (left_stride, 1)
    blank, one_row = zeros(out, ROWS), zeros(out, 1)
    for top in range(0, height, ROWS):
        rows = min(ROWS, height - top)
        # A band is read down its columns, which the hardware's own prefetching does not follow.
        band = at(left, top * down)
        for column in range(0, columns, width(out)):
            lanes = columns - column
            total = blank
            if columns == 1 and not adjoint:
                # A single vector would fill one lane, so the lanes run along the rows instead.
                for k in range(0, inner, width(out)):
                    for line in range(ROWS):
                        prefetch(at(band, 2 * ROWS * down + ROWS * k + line * width(out)))
                    factors = load(one_row, at(right, k), 0, 1, inner - k)
                    entries = load(blank, at(band, k), down, rows, inner - k)
                    total = add_lanewise(total, factors, False, entries)
                total = sum_lanes(total)
            else:
                for k in range(inner):
                    prefetch(at(band, ROWS * (down + k)))
                    row = load(one_row, at(right, k * columns + column), 0, 1, lanes)
                    total = add_product(total, at(band, k * across), (down, 0), rows, adjoint, row)
            target = at(out, top * out_stride + column)
            total = load(blank, target, out_stride, rows, lanes) + scale * total
            store(total, target, out_stride, rows, lanes)


@inlined
def clear(out: Pointer, count: int) -> None:
    for index in range(count):
        out[index] = 0


@inlined
def assign(out: Pointer, source: Pointer, count: int) -> None:
    for index in range(count):
        out[index] = source[index]
