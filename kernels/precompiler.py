"""Compiles CUDA kernels into the cache before they are needed. It needs no GPU."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mgsetup.kernels import BackendUnavailableError
from mgsetup.kernels.cuda import nvrtc
from mgsetup.kernels.cuda.backend import CudaBackend
from mgsetup.kernels.cuda.cache import Binaries, require_writable, write_entry
from mgsetup.kernels.cuda.device import OLDEST_ARCHITECTURE
from mgsetup.kernels.cuda.sources import all_sources
from mgsetup.kernels.cuda.stand_in import StandInBackend
from mgsetup.kernels.protocol import Backend


@dataclass(frozen=True)
class Precompiled:
    kernels: int
    compiled: int
    """The others were in the cache."""
    cache: Path


def architecture_of(backend: Backend) -> int | None:
    """None for one that is no GPU."""
    return backend.device.architecture if isinstance(backend, CudaBackend) else None


class Precompiler:
    def __init__(self, architecture: int, purpose: str) -> None:
        """`purpose` identifies the work whose kernels are wanted."""
        try:
            known = [each for each in nvrtc.architectures() if each >= OLDEST_ARCHITECTURE]
        except nvrtc.CompilerError as error:
            raise BackendUnavailableError(f"no kernel can be compiled: {error}") from error
        if architecture not in known:
            raise BackendUnavailableError(
                f"no kernel can be compiled for sm_{architecture}; with NVRTC {nvrtc.version()} "
                f"the architectures are {', '.join(map(str, known))}"
            )
        self._binaries = Binaries(architecture)
        self._mark = self._binaries.path(purpose + all_sources(), "done")

    def is_due(self) -> bool:
        """Whether the cache may lack some of the kernels, and can take them."""
        with suppress(OSError):
            if not self._mark.exists():
                require_writable(self._binaries.folder)
                return True
        return False

    def compile(
        self, rehearse: Callable[[Backend], object], free_bytes: int, defect: float, threads: int
    ) -> Precompiled:
        """Each kernel that `rehearse` asks for, in that order, while it goes on.

        Its back end seems to have `free_bytes`, and links that are `defect` away from SU(3).
        """
        require_writable(self._binaries.folder)
        pool, jobs = ThreadPoolExecutor(threads), dict[str, Future[bool]]()

        def meet(source: str) -> None:
            if source not in jobs:
                jobs[source] = pool.submit(self._binaries.add, source)

        try:
            rehearse(StandInBackend(meet, free_bytes, defect))
            compiled = sum(job.result() for job in jobs.values())
        finally:
            pool.shutdown(cancel_futures=True)
        write_entry(self._mark, b"")
        return Precompiled(len(jobs), compiled, self._binaries.folder)
