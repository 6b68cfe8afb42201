"""Compiles CUDA source with NVRTC, which needs no GPU."""

import re
from dataclasses import dataclass

import pytest

from mgsetup.kernels.cuda.sources import COMPILE_OPTIONS


@dataclass
class Compiled:
    log: str
    cubin: bytes

    @property
    def spilled_bytes(self):
        return sum(map(int, re.findall(r"(\d+) bytes spill stores", self.log)))


def compile_for(architecture, source):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    options = [*COMPILE_OPTIONS, f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    return Compiled(log.decode(), bytes(cubin))
