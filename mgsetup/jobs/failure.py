"""Turns an exception into one message and an exit status."""

import errno
import os
import sys
import traceback
from typing import Literal, TextIO

from mgsetup.errors import ComputationError, InputError, NoResourcesError, StoppedError
from mgsetup.kernels import BackendUnavailableError
from mgsetup.storage.documents import Document
from mgsetup.storage.errors import DamageError, FolderBusyError, FormatError, TruncatedError

REQUEUE = 75
"""The exit status of a run that saved its work and stopped; EX_TEMPFAIL of sysexits.h."""

Kind = Literal["input", "truncated", "computation", "busy", "interrupted", "crash"]
"""`truncated` is bad input that may mend itself: another program may still be writing the file."""

_EXIT_STATUS = {"input": 2, "truncated": 2, "interrupted": REQUEUE}
_BAD_PATH = {errno.EACCES, errno.EEXIST, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG}
_BAD_PATH |= {errno.ENOENT, errno.ENOTDIR, errno.EPERM, errno.EROFS}


class Failure(Document):
    kind: Kind
    message: str
    job: str = ""
    retryable: bool = False
    """The machine is to blame, so a later try may do better."""

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS.get(self.kind, 1)

    def as_error(self) -> "JobFailedError":
        return (_JobInputError if self.exit_status == 2 else _JobComputationError)(self)


class JobFailedError(Exception):
    """A failure that happened in another process."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class _JobInputError(JobFailedError, InputError): ...


class _JobComputationError(JobFailedError, ComputationError): ...


def describe(error: BaseException) -> Failure:
    """With MGSETUP_DEBUG set, also prints the traceback."""
    if os.environ.get("MGSETUP_DEBUG"):
        traceback.print_exception(error)
    match error:
        case JobFailedError():
            return error.failure
        case TruncatedError():
            return Failure(kind="truncated", message=str(error))
        case NoResourcesError() | BackendUnavailableError():
            return Failure(kind="input", message=str(error), retryable=True)
        case InputError() | FormatError():
            return Failure(kind="input", message=str(error))
        case ComputationError() | DamageError():
            return Failure(kind="computation", message=str(error))
        case FolderBusyError():
            return Failure(kind="busy", message=str(error))
        case StoppedError():
            return Failure(kind="interrupted", message=str(error))
        case MemoryError():
            return Failure(kind="crash", message=f"out of memory. {error}".strip(), retryable=True)
        case OSError(strerror=str(cause)):
            return Failure(
                kind="input" if error.errno in _BAD_PATH else "crash",
                message=f"{error.filename}: {cause}" if error.filename else cause,
                retryable=True,
            )
    message = f"{type(error).__name__}: {error} (MGSETUP_DEBUG=1 prints the traceback)"
    return Failure(kind="crash", message=message, retryable=True)


_CONTROL_CHARACTERS = {
    code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"
}


def printable(text: str, stream: TextIO) -> str:
    """Escapes what would steer a terminal, and what the stream cannot encode."""
    encoding = stream.encoding or "utf-8"
    return text.translate(_CONTROL_CHARACTERS).encode(encoding, "backslashreplace").decode(encoding)


def print_failure(failure: Failure) -> None:
    label = "" if failure.kind == "interrupted" else "error: "
    print(printable(f"mgsetup: {label}{failure.message}", sys.stderr), file=sys.stderr, flush=True)
