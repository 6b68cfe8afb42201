"""LLVM instructions on SIMD registers that hold complex numbers as (real, imaginary) pairs."""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

INDEX = ir.IntType(32)
VOID = ir.VoidType()


@cache
def _register_bits() -> int:
    """The widest register with masked loads on the CPU that Numba compiles for, else 0."""
    features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    return 512 if "+avx512f" in features else 256 if "+avx" in features else 0


def lanes_of(dtype: Any) -> int:
    """How many complex numbers of this Numba type share a register."""
    return max(1, _register_bits() // int(dtype.bitwidth))


def register_type(dtype: Any, lanes: int | None = None) -> Any:
    real = ir.FloatType() if dtype.bitwidth == 64 else ir.DoubleType()
    return ir.VectorType(real, 2 * (lanes or lanes_of(dtype)))


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments)


class Registers:
    """Emits instructions on the registers of one precision."""

    def __init__(self, context: Any, builder: Any, dtype: Any) -> None:
        self.context, self.builder, self.dtype = context, builder, dtype
        self.lanes, self.type = lanes_of(dtype), register_type(dtype)

    def split(self, aggregate: Any) -> list[Any]:
        return list(cgutils.unpack_tuple(self.builder, aggregate))

    def join(self, rows: list[Any]) -> Any:
        return cgutils.pack_array(self.builder, rows)

    def add(self, left: Any, right: Any) -> Any:
        return self.builder.fadd(left, right, flags=("contract",))

    def multiply(self, left: Any, right: Any) -> Any:
        return self.builder.fmul(left, right, flags=("contract",))

    def fuse(self, left: Any, right: Any, addend: Any) -> Any:
        name = f"fmuladd.{self._suffix(self.dtype)}"
        return call_llvm(self.builder, name, self.type, left, right, addend)

    def permute(self, row: Any, origin: Callable[[int], int]) -> Any:
        """Element i of the result is element origin(i) of the row."""
        return self.builder.shuffle_vector(row, row, self._indices(origin))

    def swap(self, row: Any) -> Any:
        """Exchanges real and imaginary parts."""
        return self.permute(row, lambda index: index ^ 1)

    def signs_of_i(self, conjugate: Any = cgutils.false_bit) -> Any:
        """The factors that turn swap(z) into i z, or −i z if `conjugate`."""
        minus, plus = (self.type([sign, -sign] * self.lanes) for sign in (1.0, -1.0))
        return self.builder.select(conjugate, minus, plus)

    def sum_lanes(self, row: Any) -> Any:
        for level in range(1, self.lanes.bit_length()):
            row = self.add(row, self.permute(row, (1 << level).__xor__))
        return row

    def repeat(self, value: Any, numba_type: Any) -> Any:
        """A real number in every element."""
        real = self.context.cast(self.builder, value, numba_type, self.dtype.underlying_float)
        return self._splat(real)

    def repeat_entry(self, pointer: Any) -> list[Any]:
        """The real part of a number in memory in every element, and its imaginary part."""
        parts = (cgutils.gep_inbounds(self.builder, pointer, 0, part) for part in range(2))
        return [self._splat(self.builder.load(part)) for part in parts]

    def row_starts(self, pointer: Any, stride: Any, rows: Any, count: int) -> list[Any]:
        """`count` pointers a stride apart, which stop advancing at row `rows` − 1."""
        starts = [pointer]
        for row in range(1, count):
            exists = self.builder.icmp_signed("<", rows.type(row), rows)
            step = self.builder.select(exists, stride, stride.type(0))
            starts.append(self.builder.gep(starts[-1], [step]))
        return starts

    def load(self, pointer: Any, stored: Any, lanes: Any) -> Any:
        kind = register_type(stored, self.lanes)
        pointer = self.builder.bitcast(pointer, kind.as_pointer())
        if self.lanes == 1:
            row = self.builder.load(pointer, align=4)
        else:
            name = f"masked.load.{self._suffix(stored)}.p0"
            row = call_llvm(
                self.builder, name, kind, pointer, INDEX(4), self._mask(lanes), kind(None)
            )
        return self._convert(row, self.type)

    def store(self, row: Any, pointer: Any, stored: Any, lanes: Any) -> None:
        row = self._convert(row, register_type(stored, self.lanes))
        pointer = self.builder.bitcast(pointer, row.type.as_pointer())
        if self.lanes == 1:
            self.builder.store(row, pointer, align=4)
        else:
            name = f"masked.store.{self._suffix(stored)}.p0"
            call_llvm(self.builder, name, VOID, row, pointer, INDEX(4), self._mask(lanes))

    def _convert(self, row: Any, kind: Any) -> Any:
        if row.type == kind:
            return row
        widens = kind.element == ir.DoubleType()
        return (self.builder.fpext if widens else self.builder.fptrunc)(row, kind)

    def _mask(self, lanes: Any) -> Any:
        limit = self._splat(self.builder.trunc(lanes, INDEX))
        return self.builder.icmp_signed("<", self._indices(lambda index: index // 2), limit)

    def _indices(self, value: Callable[[int], int]) -> Any:
        count = 2 * self.lanes
        return ir.VectorType(INDEX, count)([value(index) for index in range(count)])

    def _splat(self, value: Any) -> Any:
        blank = ir.VectorType(value.type, 2 * self.lanes)(None)
        return self.permute(self.builder.insert_element(blank, value, INDEX(0)), lambda _: 0)

    def _suffix(self, dtype: Any) -> str:
        return f"v{2 * self.lanes}f{dtype.bitwidth // 2}"
