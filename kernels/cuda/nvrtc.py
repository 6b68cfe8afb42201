"""NVRTC by itself. Through CuPy it would need a GPU.

The library is found as CuPy finds it, so both use the same compiler.
"""

import ctypes
from functools import cache

from mgsetup.kernels.cuda.sources import COMPILE_OPTIONS

OPTIONS = (*COMPILE_OPTIONS, "-ftz=true", "--device-as-default-execution-space")
"""With those that CuPy adds, so that a kernel has the same code whichever compiles it."""


class CompilerError(RuntimeError):
    """NVRTC is missing, or has refused."""


@cache
def _library() -> ctypes.CDLL:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        raise CompilerError("NVRTC is not installed (extras cuda12 and cuda13)") from error


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), f"nvrtc{name}")(*arguments):
        raise CompilerError(f"nvrtc{name} failed with status {status}")


def _result(program: ctypes.c_void_p, name: str) -> bytes:
    _call(f"Get{name}Size", program, ctypes.byref(size := ctypes.c_size_t()))
    _call(f"Get{name}", program, buffer := ctypes.create_string_buffer(size.value))
    return buffer.raw


def version() -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _call("Version", ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"


def architectures() -> list[int]:
    _call("GetNumSupportedArchs", ctypes.byref(count := ctypes.c_int()))
    _call("GetSupportedArchs", found := (ctypes.c_int * count.value)())
    return list(found)


def compiled(source: str, architecture: int) -> bytes:
    """The cubin. Other threads run meanwhile."""
    options = [option.encode() for option in (*OPTIONS, f"-arch=sm_{architecture}")]
    program = ctypes.c_void_p()
    _call("CreateProgram", ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    try:
        _call("CompileProgram", program, len(options), (ctypes.c_char_p * len(options))(*options))
        return _result(program, "CUBIN")
    except CompilerError as error:
        log = _result(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        raise CompilerError(f"{error}: {log.strip()}") from None
    finally:
        _call("DestroyProgram", ctypes.byref(program))
