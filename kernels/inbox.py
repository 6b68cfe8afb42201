"""Device memory that the kernels of a node's other processes can store into."""

from typing import Any, Protocol, runtime_checkable

from mgsetup.kernels.records import Array

SLOTS = 2
INBOX_BYTES = 128 << 20


class RefusedError(RuntimeError):
    """The driver does not share memory between these processes or devices."""


class Inbox(Protocol):
    """Each slot has a mark: a point in its owner's stream, for which other streams can wait."""

    memory: Array
    """uint8."""
    handle: Any
    """Another process opens it by this. It can be pickled."""

    def open(self, rank: int, handle: Any) -> int:
        """The bytes from this inbox to that rank's, for a `Delivery`. Raises `RefusedError`."""

    def mark(self, slot: int) -> None:
        """Moves the mark behind all work that is queued so far."""

    def wait_for(self, rank: int, slot: int) -> None:
        """Holds back later kernels until that rank's stream has got to where its mark is now."""


@runtime_checkable
class SharesMemory(Protocol):
    def inbox(self, size: int) -> Inbox:
        """Raises `RefusedError`."""

    def memory_at(self, address: int, size: int) -> Array:
        """As uint8, device memory that another library owns."""

    def stream_handle(self) -> int:
        """Of the stream in use, for another library's calls."""
