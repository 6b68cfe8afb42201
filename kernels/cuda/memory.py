"""Raw arrays on the GPU: the `Memory` part of the back end, and the base of the other parts."""

from contextlib import AbstractContextManager
from math import gcd, prod
from typing import Any

import numpy as np

from mgsetup.kernels.cuda.device import Device
from mgsetup.kernels.cuda.launcher import Cost, Launcher, cover
from mgsetup.kernels.inbox import Inbox
from mgsetup.kernels.records import Array, Delivery, Packer, Precision

REAL_TYPES = {"double": np.float64, "single": np.float32, "half": np.float16}


def signed(bits: int) -> int:
    """An unsigned 64-bit number as the launcher packs it."""
    return bits - (bits >> 63 << 64)


def delivery_arguments(out: Array, delivery: Delivery) -> tuple[Any, ...]:
    """See delivery.cuh."""
    table, distances, first_row = delivery
    return out, table, distances, len(table), first_row


class CudaMemory:
    name = "cuda"
    lowest_precision: Precision = "half"

    def __init__(self, device: Device) -> None:
        self.device, self.launch = device, Launcher(device)
        self.description, self.location = device.description, device.location
        self.empty, self.staging, self.free_bytes = device.empty, device.staging, device.free_bytes
        self.to_device, self.to_host = device.to_device, device.to_host
        self.synchronize, self.side_stream = device.synchronize, device.side_stream
        self.profile, self.replayable = self.launch.profile, self.launch.replayable

    @property
    def compile_seconds(self) -> float:
        return self.launch.compile_seconds

    def peak_bytes(self) -> int:
        return self.device.peak_bytes

    def serving(self) -> AbstractContextManager[object]:
        return self.device.serving()

    def adopt(self, array: Any) -> Array:
        return self.device.adopt(array)

    def give_back(self) -> None:
        self.device.give_back()

    def inbox(self, size: int) -> Inbox:
        return self.device.inbox(size)

    def memory_at(self, address: int, size: int) -> Array:
        return self.device.memory_at(address, size)

    def stream_handle(self) -> int:
        return self.device.stream_handle()

    def gather(self, array: Array, rows: Array, first: int = 0) -> Array:
        out = self.empty((len(rows), *array.shape[1:]), array.dtype)
        row_bytes = prod(array.shape[1:]) * array.itemsize
        word = gcd(row_bytes, 16)
        arguments = (out, array, rows, len(rows), row_bytes // word, first)
        shape, cost = cover(out.nbytes // word, 256), Cost(0, 2 * out.nbytes)
        self.launch("gather", {"WORD_BYTES": word}, arguments, shape, cost)
        return out

    def row_packer(self, array: Array, first: int = 0) -> Packer:
        def pack(out: Array, delivery: Delivery) -> None:
            row_bytes = prod(row_shape) * array.itemsize
            word, moved = gcd(row_bytes, 16), len(delivery.table) * row_bytes
            arguments = (*delivery_arguments(out, delivery), array, row_bytes // word, first)
            shape, cost = cover(moved // word, 256), Cost(0, 2 * moved)
            self.launch("row_pack", {"WORD_BYTES": word}, arguments, shape, cost)

        row_shape = array.shape[1:]
        return Packer(row_shape, array.dtype, pack)

    def _new_flag(self) -> Array:
        """An int that a kernel sets to report a failure."""
        return self.to_device(np.zeros(1, np.int32))
