"""Whether MPI may be handed GPU memory. A wrong yes crashes, and a wrong no costs two copies."""

import ctypes
import os

import psutil

from mgsetup.parallel.overrides import override

OVERRIDE = "MGSETUP_CUDA_AWARE_MPI"


def _ucx_lacks_cuda() -> bool:
    loaded = " ".join(each.path for each in psutil.Process().memory_maps())
    transports = os.environ.get("UCX_TLS") or "all"
    allowed = transports == "all" or ("cuda" in transports) != transports.startswith("^")
    return "/libucp." in loaded and not ("/libuct_cuda." in loaded and allowed)


def is_cuda_aware(library: ctypes.CDLL, vendor: str, version: tuple[int, ...]) -> bool:
    """For an MPI that has been started."""
    if (said := override(OVERRIDE)) is not None:
        return said
    query = getattr(library, "MPIX_Query_cuda_support", None)
    if query is None or query() != 1:
        return False
    if vendor != "Open MPI" or version >= (5,):
        return True
    # Before version 5 the query says only how the library was built.
    try:
        switched_on = ctypes.c_bool.in_dll(library, "opal_cuda_support").value
    except ValueError:
        return False
    return switched_on and not _ucx_lacks_cuda()
