"""Halos that NVSHMEM puts into the memory of other GPUs, on any node.

The symmetric heap holds an outbox, and two slots which rounds use in turn. A round ends with a
barrier on the stream, since ranks that share a GPU without MPS may not wait for signals.
"""

import atexit
import ctypes
import os
import sys
from ctypes import c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from mgsetup.errors import InputError
from mgsetup.kernels.inbox import SharesMemory
from mgsetup.kernels.records import HostArray, Packer
from mgsetup.parallel.peers import NodeRanks, row_bytes
from mgsetup.parallel.route import NOBODY, Arrival, Route

OVERRIDE = "MGSETUP_NVSHMEM"
LIBRARY, WHEEL_FOLDER = "libnvshmem_host.so.3", "nvidia/nvshmem/lib"
DEFAULTS = {
    "NVSHMEM_SYMMETRIC_SIZE": "128M",
    "NVSHMEM_CUMEM_GRANULARITY": "128M",
    "NVSHMEM_DISABLE_NCCL": "1",
}
"""By itself it takes up to a gigabyte, and starts NCCL for collectives that halos do not need."""
VERSION_1, WITH_UNIQUE_ID = 1 << 16, 8


class Ranks(NodeRanks, Protocol):
    def sum(self, values: HostArray) -> HostArray: ...


def wish(comm: Ranks) -> str:
    """The value of the variable, which all ranks must share."""
    said = set[str](comm.allgather(os.environ.get(OVERRIDE) or "0"))
    if said not in ({"0"}, {"1"}, {"auto"}):
        raise InputError(f"{OVERRIDE} must be 0, 1 or auto on all ranks alike, not {sorted(said)}")
    return said.pop()


def load() -> Any:
    """The site's library, or else a wheel's. Raises `OSError`."""
    try:
        return ctypes.CDLL(LIBRARY, ctypes.RTLD_GLOBAL)
    except OSError:
        for folder in sys.path:
            if (path := Path(folder, WHEEL_FOLDER, LIBRARY)).exists():
                return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        raise


def _loaded_by_all(comm: Ranks) -> Any:
    library, reason = None, ""
    try:
        library = load()
    except OSError as error:
        reason = f"rank {comm.rank} cannot load it: {error}"
    for found in filter(None, comm.allgather(reason)):
        raise InputError(f"{OVERRIDE} asks for NVSHMEM 3, but {found}")
    return library


def _blank(size: int) -> ctypes.Array[c_int]:
    """One of NVSHMEM's structs, which each begin with their version and size."""
    return (c_int * (size // 4))(VERSION_1 + size)


def _check(failed: int, action: str) -> None:
    if failed:
        raise InputError(f"{OVERRIDE} asks for NVSHMEM, which cannot {action}")


def _start(library: Any, comm: Ranks) -> None:
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)
    unique_id, attributes = _blank(128), _blank(144)
    attributes[4], attributes[6] = VERSION_1 + 128, VERSION_1 + 24  # Two nested structs.
    if comm.rank == 0:
        _check(library.nvshmemx_get_uniqueid(unique_id), "find a network interface")
    unique_id[:] = comm.allgather(list(unique_id))[0]
    library.nvshmemx_set_attr_uniqueid_args(comm.rank, comm.size, unique_id, attributes)
    _check(library.nvshmemx_hostlib_init_attr(WITH_UNIQUE_ID, attributes), "start")


class Heap:
    """A process has at most one, on all ranks of its job, and keeps it to its end. Collective."""

    slot_bytes = 32 << 20

    def __init__(self, comm: Ranks, backend: SharesMemory) -> None:
        self._library = library = _loaded_by_all(comm)
        _start(library, comm)
        library.nvshmem_malloc.restype = c_void_p
        self._address = library.nvshmem_malloc(c_size_t(size := 3 * self.slot_bytes))
        _check(not self._address, f"allocate {size >> 20} MiB")
        atexit.register(library.nvshmemx_hostlib_finalize)
        self._backend, self._memory = backend, backend.memory_at(self._address, size)
        self._turn = 0

    def deliver(self, comm: Ranks, route: Route, packer: Packer) -> Arrival:
        leg, ghost, width = route.leg(NOBODY, False), route.room(packer), row_bytes(packer)
        outgoing = route.packed(packer, leg).reshape(-1).view(np.uint8)
        incoming = ghost.reshape(-1).view(np.uint8)
        stream, outbox = c_void_p(self._backend.stream_handle()), c_void_p(self._address)
        # A round brings a slot's worth of every rank's ghosts, from the byte `first` on.
        for first in range(0, route.most_rows * width, self.slot_bytes):
            slot, end = (1 + self._turn) * self.slot_bytes, first + self.slot_bytes
            for message, landing in zip(leg.sends, route.landings, strict=True):
                shift = (landing - message.rows.start) * width
                start, stop = (
                    max(landing * width, first),
                    min(message.rows.stop * width + shift, end),
                )
                if start < stop:
                    self._memory[: stop - start] = outgoing[start - shift : stop - shift]
                    target = c_void_p(self._address + slot + start - first)
                    self._library.nvshmemx_putmem_on_stream(
                        target, outbox, c_size_t(stop - start), message.rank, stream
                    )
            # Nothing interrupts the barrier, so a rank that has failed must stop the others here.
            comm.sum(np.zeros(1))
            self._library.nvshmemx_barrier_all_on_stream(stream)
            if count := len(arrived := incoming[first:end]):
                arrived[:] = self._memory[slot : slot + count]
            self._turn = 1 - self._turn
        return Arrival(ghost)
