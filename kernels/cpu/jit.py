"""How kernels are compiled and cached, and how long that took."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import extending
from numba.core import event

from mgsetup.kernels.cpu.cache import cache_for

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:12]

# Numba holds this lock both while it compiles and while it loads from its cache.
_CLOCK = event.TimingListener()
event.register("numba:compiler_lock", _CLOCK)


def compile_seconds() -> float:
    """Wall time that this process has spent compiling and loading kernels."""
    return float(_CLOCK.duration) if _CLOCK.done else 0.0


def _compile(function: Function, allocates: bool) -> Function:
    # Numba's cache watches only the kernel's own file, so its name must cover the helpers.
    function.__qualname__ += f"_{_DIGEST}"
    options = {"nogil": True, "no_cfunc_wrapper": True, "_nrt": allocates}
    dispatcher = numba.jit(error_model="numpy", **options)(function)
    dispatcher._cache = cache_for(function)
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compiles a function that Python calls. It runs without the GIL and creates no arrays.

    That spares it Numba's atomic reference counts, for which threads would compete.
    """
    return _compile(function, allocates=False)


def allocating_kernel(function: Function) -> Function:
    """A `kernel` that creates its own scratch arrays."""
    return _compile(function, allocates=True)


def helper(function: Function, forceinline: bool = False) -> Function:
    """Lets kernels call a function that creates no arrays."""
    register = extending.register_jitable(error_model="numpy", _nrt=False, forceinline=forceinline)
    return cast(Function, register(function))


def inlined(function: Function) -> Function:
    """A `helper` that is always inlined, which keeps its tiles in registers."""
    return helper(function, forceinline=True)


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Lets kernels call a function that emits LLVM code. They leave out its first argument."""
    return cast(Callable[..., Any], extending.intrinsic(prefer_literal=True)(definition))
