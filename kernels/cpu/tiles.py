"""Explicit SIMD for kernels. A tile is a few rows of complex numbers, one register to a row.

A row's lanes are consecutive numbers in memory, usually the vectors of a batch. Loads and stores
take the number of lanes in use, so one compiled kernel serves every batch size. Where they take a
number of `rows` below the tile's, the surplus rows repeat the last one.

Tiles add with `+`, and a real number scales one with `*`.
"""

import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from mgsetup.kernels.cpu.jit import intrinsic
from mgsetup.kernels.cpu.registers import Registers, lanes_of, register_type

Tile: TypeAlias = Any


class TileType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, rows: int) -> None:
        self.dtype = dtype
        self.rows = rows
        super().__init__(f"Tile({dtype}, {rows})")


@register_model(TileType)
class TileModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, tile: TileType) -> None:
        super().__init__(manager, tile, ir.ArrayType(register_type(tile.dtype), tile.rows))


def _type_add(context: Any) -> Any:
    return lambda left, right: left if isinstance(left, TileType) and left == right else None


def _add(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    code = Registers(context, builder, signature.return_type.dtype)
    pairs = zip(code.split(values[0]), code.split(values[1]), strict=True)
    return code.join([code.add(left, right) for left, right in pairs])


def _type_scale(context: Any) -> Any:
    def typer(weight: Any, tile: Any) -> Any:
        return tile if isinstance(weight, types.Float) and isinstance(tile, TileType) else None

    return typer


def _scale(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    code = Registers(context, builder, signature.return_type.dtype)
    weight = code.repeat(values[0], signature.args[0])
    return code.join([code.multiply(weight, row) for row in code.split(values[1])])


type_callable(operator.add)(_type_add)
lower_builtin(operator.add, TileType, TileType)(_add)
type_callable(operator.mul)(_type_scale)
lower_builtin(operator.mul, types.Float, TileType)(_scale)


@intrinsic
def times_i(typing: Any, weight: Any, tile: Any) -> Any:
    """i · weight · tile, for a real weight."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code = Registers(context, builder, tile.dtype)
        factor = code.multiply(code.repeat(values[0], weight), code.signs_of_i())
        return code.join([code.multiply(factor, code.swap(row)) for row in code.split(values[1])])

    return tile(weight, tile), emit


@intrinsic
def zeros(typing: Any, like: Any, rows: Any) -> Any:
    """A tile of zeros in the precision of `like`. The number of rows is a constant."""
    if not isinstance(rows, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return TileType(like.dtype, rows.literal_value)(like, rows), emit


@intrinsic
def width(typing: Any, like: Any) -> Any:
    """How many lanes a row has in the precision of `like`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant(types.intp, lanes_of(like.dtype))

    return types.intp(like), emit


@intrinsic
def load(typing: Any, like: Any, pointer: Any, stride: Any, rows: Any, lanes: Any) -> Any:
    """A tile of the shape and precision of `like`, with zeros in its unused lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code = Registers(context, builder, like.dtype)
        starts = code.row_starts(values[1], values[2], values[3], like.rows)
        return code.join([code.load(start, pointer.dtype, values[4]) for start in starts])

    return like(like, pointer, types.intp, types.intp, types.intp), emit


@intrinsic
def store(typing: Any, tile: Any, pointer: Any, stride: Any, rows: Any, lanes: Any) -> Any:
    """Writes the used lanes of a tile, in the precision of the pointer."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        code = Registers(context, builder, tile.dtype)
        starts = code.row_starts(values[1], values[2], values[3], tile.rows)
        for row, start in zip(code.split(values[0]), starts, strict=True):
            code.store(row, start, pointer.dtype, values[4])

    return types.none(tile, pointer, types.intp, types.intp, types.intp), emit


@intrinsic
def add_product(
    typing: Any, total: Any, matrix: Any, strides: Any, rows: Any, conjugate: Any, tile: Any
) -> Any:
    """total[r] + Σ_k matrix[r · strides[0] + k · strides[1]] tile[k], or with its conjugate."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code = Registers(context, builder, total.dtype)
        sums = code.split(values[0])
        down, across = code.split(values[2])
        signs = code.signs_of_i(values[4])
        column = values[1]
        for row in code.split(values[5]):
            turned = code.multiply(signs, code.swap(row))
            for index, entry in enumerate(code.row_starts(column, down, values[3], total.rows)):
                real, imaginary = code.repeat_entry(entry)
                sums[index] = code.fuse(imaginary, turned, code.fuse(real, row, sums[index]))
            column = builder.gep(column, [across])
        return code.join(sums)

    pair = types.UniTuple(types.intp, 2)
    return total(total, matrix, pair, types.intp, types.boolean, tile), emit


@intrinsic
def add_lanewise(typing: Any, total: Any, factors: Any, conjugate: Any, tile: Any) -> Any:
    """total + factors · tile lane by lane, or with their conjugates. `factors` has one row."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code = Registers(context, builder, total.dtype)
        (factor,) = code.split(values[1])
        real = code.permute(factor, lambda index: index & ~1)
        imaginary = code.permute(factor, lambda index: index | 1)
        imaginary = code.multiply(imaginary, code.signs_of_i(values[2]))
        pairs = zip(code.split(values[0]), code.split(values[3]), strict=True)
        return code.join(
            [code.fuse(imaginary, code.swap(row), code.fuse(real, row, old)) for old, row in pairs]
        )

    return total(total, factors, types.boolean, tile), emit


@intrinsic
def sum_lanes(typing: Any, tile: Any) -> Any:
    """The sum of each row, in all of its lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code = Registers(context, builder, tile.dtype)
        return code.join([code.sum_lanes(row) for row in code.split(values[0])])

    return tile(tile), emit
