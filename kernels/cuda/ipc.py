"""An `Inbox` made of CUDA's interprocess memory and events."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mgsetup.kernels.inbox import SLOTS, RefusedError


@contextmanager
def _refusable() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RefusedError(str(error)) from error


class IpcInbox:
    def __init__(self, cupy: Any, size: int) -> None:
        cuda = cupy.cuda
        self._runtime, self._stream = cuda.runtime, cuda.get_current_stream
        self._others: dict[int, list[int]] = {}
        with _refusable():
            # A handle stands for a whole allocation, so this one does not come from the pool.
            self.memory = cupy.ndarray(size, np.uint8, cuda.MemoryPointer(cuda.Memory(size), 0))
            self._marks = [cuda.Event(disable_timing=True, interprocess=True) for _ in range(SLOTS)]
            self.handle = (
                self._runtime.ipcGetMemHandle(self.memory.data.ptr),
                [self._runtime.ipcGetEventHandle(mark.ptr) for mark in self._marks],
            )

    def open(self, rank: int, handle: Any) -> int:
        memory, marks = handle
        with _refusable():
            if rank not in self._others:
                self._others[rank] = list(map(self._runtime.ipcOpenEventHandle, marks))
            return int(self._runtime.ipcOpenMemHandle(memory) - self.memory.data.ptr)

    def mark(self, slot: int) -> None:
        self._marks[slot].record()

    def wait_for(self, rank: int, slot: int) -> None:
        self._runtime.streamWaitEvent(self._stream().ptr, self._others[rank][slot])
