"""The back ends. They take arrays and plain records and know nothing of the rest."""

from contextlib import suppress
from typing import Literal, TypeAlias

from mgsetup.kernels.protocol import Backend

BackendName: TypeAlias = Literal["auto", "cpu", "cuda"]


class BackendUnavailableError(RuntimeError):
    """The back end that was asked for cannot run here."""


def open_backend(name: BackendName = "auto", local_rank: int = 0) -> Backend:
    """The named back end; `auto` is CUDA if a usable GPU is present. Ranks take GPUs in turn."""
    if name != "cpu":
        from mgsetup.kernels.cuda.backend import CudaBackend
        from mgsetup.kernels.cuda.device import NoDeviceError, open_device

        try:
            return CudaBackend(open_device(local_rank))
        except NoDeviceError as error:
            if name == "cuda":
                raise BackendUnavailableError(f"the cuda back end cannot run: {error}") from error
    from mgsetup.kernels.cpu.backend import CpuBackend

    return CpuBackend()


def choose_gpu(name: BackendName, local_rank: int) -> None:
    """Makes current the GPU that `open_backend` will take, and leaves it to report any fault."""
    if name != "cpu":
        from mgsetup.kernels.cuda.device import open_device

        with suppress(Exception):
            open_device(local_rank)
