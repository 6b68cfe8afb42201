"""Where a C program keeps each site or link, and the moves between that order and ours."""

from functools import cached_property

import numpy as np

from mgsetup.capi.memory import Copier, device_view, host_view, not_null
from mgsetup.errors import InputError
from mgsetup.kernels.guest import GpuGuest
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Array, HostArray

COMPLEX_BYTES = 16
FARTHEST = 1 << 44
"""Complex numbers: more than any address space holds."""


class Placement:
    """Items of `length` complex numbers, `stride` apart. Gaps are neither read nor written."""

    def __init__(
        self,
        backend: Backend,
        copier: Copier,
        offsets: HostArray,
        length: int,
        stride: int,
        kind: str,
    ) -> None:
        self._backend, self._copier, self._length = backend, copier, length
        self._first, last = int(offsets.min()), int(offsets.max())
        if stride < 1 or max(-self._first, last + length * stride) > FARTHEST:
            raise InputError(f"the {kind}s' offsets or their stride, {stride}, are out of range")
        self._span = last - self._first + (length - 1) * stride + 1
        self._is_dense = self._span == offsets.size * length
        starts = offsets.ravel() - self._first
        # Moving whole items makes the table that many times shorter.
        self._word = length if stride == 1 and not (starts % length).any() else 1
        self._words = starts[:, None] // self._word + stride * np.arange(length // self._word)
        if not np.diff(np.sort(self._words, axis=None)).all():
            raise InputError(f"the offsets make two {kind}s overlap")

    @cached_property
    def _device_words(self) -> Array:
        return self._backend.to_device(self._words)

    def _view(self, address: int | None, on_device: bool, name: str) -> Array:
        start = not_null(address, name) + COMPLEX_BYTES * self._first
        if on_device:
            return device_view(self._backend, start, self._span, name)
        return host_view(start, self._span, np.complex128, name)

    @property
    def _travels_whole(self) -> bool:
        return self._is_dense and isinstance(self._backend, GpuGuest)

    def read(self, address: int | None, on_device: bool, name: str) -> Array:
        """A copy on the device, as (item, number)."""
        given = self._view(address, on_device, name)
        if on_device or self._travels_whole:
            given = given if on_device else self._copier.upload(given)
            values = given.reshape(-1, self._word)[self._device_words]
        else:
            values = self._backend.to_device(given.reshape(-1, self._word).take(self._words, 0))
        return values.reshape(-1, self._length)

    def write(self, address: int | None, on_device: bool, name: str, values: Array) -> None:
        target = self._view(address, on_device, name)
        values = values.reshape(*self._words.shape, self._word)
        if on_device:
            target.reshape(-1, self._word)[self._device_words] = values
        elif self._travels_whole:
            ordered = self._backend.empty((self._span,), np.complex128)
            ordered.reshape(-1, self._word)[self._device_words] = values
            self._copier.download(target, ordered)
        else:
            target.reshape(-1, self._word)[self._words] = self._backend.to_host(values)
