"""Typed pointers for kernels. Unlike array views, they cost no reference counting."""

from typing import Any, TypeAlias

from numba import types
from numba.core import cgutils

from mgsetup.kernels.cpu.jit import intrinsic
from mgsetup.kernels.cpu.registers import VOID, call_llvm

Pointer: TypeAlias = Any


@intrinsic
def at(typing: Any, base: Any, offset: Any) -> Any:
    """The element `offset` places into a C-contiguous array, or past a pointer."""
    is_array = isinstance(base, types.Array)
    if is_array and base.layout != "C":
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = values[0]
        if is_array:
            start = context.make_array(base)(context, builder, start).data
        return builder.gep(start, [values[1]], inbounds=True)

    return types.CPointer(base.dtype)(base, types.intp), emit


@intrinsic
def from_address(typing: Any, like: Any, address: Any) -> Any:
    """The pointer with this address to elements of the type that `like` holds."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[1], context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(like, types.uintp), emit


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:
    """Starts fetching a cache line. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(values[0], cgutils.voidptr_t)
        for_reading, keep_close, is_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        call_llvm(builder, "prefetch.p0", VOID, address, for_reading, keep_close, is_data)

    return types.none(pointer), emit
