"""What storage raises. The command line maps each to an exit status."""

import errno

NO_ROOM = errno.ENOSPC, errno.EDQUOT


class FormatError(ValueError):
    """A user's file is missing, malformed or fails its own checksum. Bad input."""


class TruncatedError(FormatError):
    """A user's file ends too early. Another program may still be writing it."""


class DamageError(RuntimeError):
    """A file that we stored is missing or has changed. The message names it."""


class DroppedError(DamageError):
    """Fields that are needed were deleted on purpose."""


class FolderBusyError(RuntimeError):
    """Another live process holds the folder's lock."""


class LockLostError(FolderBusyError, OSError):
    """We stood still until another took the folder. An `OSError`, as any failed write is."""
