"""The lock of a folder, which holds across the hosts that share it.

`flock` stays on one node on GPFS, and is missing on some Lustre and Cray mounts. So beside taking
it on the lock file, a holder leaves a claim: an empty file that is named after its process, and
that it keeps touching. Whoever makes a claim and then lists no other has the lock.

A claim is void at once if its process is known to have ended, and else when it has been watched
lying untouched for a whole lease. No name is used twice, so removing one cannot hit a new holder.
"""

import errno
import fcntl
import os
import random
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import xxhash

from mgsetup.storage.errors import NO_ROOM, FolderBusyError, LockLostError

LEASE_SECONDS = 60.0
TOUCH_SECONDS = 3.0
PATIENCE_SECONDS = 2.0
"""Outlasts a killed run's last moments, and anyone who only asks `is_held`."""

_GONE = errno.ENOENT, errno.ESTALE
_CLAIM = r"\.v1\.([\w-]*)\.([0-9a-f]+)\.(\d{1,9})\.[0-9a-f]+"

_held: dict[Path, tuple["_Lease", ...]] = {}
"""This process's leases, by folder."""
_changing_held = threading.Lock()


class _Process(NamedTuple):
    host: str
    system: str
    """Tells boots and containers apart. Only within one does a process number mean anything."""
    number: str


def _this_process() -> _Process:
    system = b""
    with suppress(OSError):
        system += Path("/proc/sys/kernel/random/boot_id").read_bytes()
        system += bytes(Path("/proc/self/ns/pid").readlink())
    host = re.sub(r"[^A-Za-z0-9]", "-", socket.gethostname())[:64]
    return _Process(host, xxhash.xxh3_64_hexdigest(system), str(os.getpid()))


def _has_ended(number: int) -> bool:
    try:
        os.kill(number, 0)
        return psutil.Process(number).status() == psutil.STATUS_ZOMBIE
    except ProcessLookupError:
        return True
    except (PermissionError, psutil.Error):
        return False  # Another user's, which /proc may hide.


class _Claim(NamedTuple):
    path: Path
    process: _Process
    touched: float

    def is_dead(self) -> bool:
        """Known only on the host that made it."""
        ours = _this_process()
        if self.process.host != ours.host:
            return False
        if self.process.system == ours.system:
            return _has_ended(int(self.process.number))
        return self.touched < psutil.boot_time()


def _claims(lock: Path) -> list[_Claim]:
    claims, pattern = [], re.compile(re.escape(lock.name) + _CLAIM)
    for name in os.listdir(lock.parent):  # noqa: PTH208
        if match := pattern.fullmatch(name):
            path = lock.with_name(name)
            try:
                # NFS answers a mere stat from its cache, but asks the server for a file it opens.
                with path.open("rb", buffering=0) as file:
                    touched = os.fstat(file.fileno()).st_mtime
            except OSError as error:
                if error.errno not in _GONE:
                    raise
            else:
                claims.append(_Claim(path, _Process(*match.groups()), touched))
    return claims


def _flock_is_refused(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except OSError as error:
        # Any other error says that this file system has no flock.
        return error.errno in (errno.EAGAIN, errno.EACCES)
    return False


class _Lease:
    def __init__(self, lock: Path) -> None:
        self._lock = lock
        self._path = Path(".".join([str(lock), "v1", *_this_process(), secrets.token_hex(6)]))
        self._is_claimed = self._is_lost = False
        self._touched = time.monotonic()
        self._renewing = threading.Lock()

    def _rivals(self) -> list[_Claim]:
        return [claim for claim in _claims(self._lock) if claim.path != self._path]

    def _claim(self) -> None:
        """With no room even for an empty file, we go without until there is some."""
        try:
            self._path.touch(exist_ok=False)
            # Whoever shares the folder has to open it, whatever our umask.
            with suppress(OSError):
                self._path.chmod(0o644)
            self._is_claimed = True
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise

    def withdraw(self) -> None:
        with suppress(OSError):  # It expires by itself.
            self._path.unlink()
        self._is_claimed = False

    def take(self, deadline: float) -> bool:
        """Goes on past the deadline for as long as a rival is not known to be alive or dead."""
        first_seen: dict[_Claim, float] = {}

        def is_void(claim: _Claim, now: float) -> bool:
            since = first_seen.setdefault(claim, time.monotonic())
            return claim.is_dead() or now - since > LEASE_SECONDS

        def all_void() -> list[_Claim] | None:
            now, rivals = time.monotonic(), self._rivals()
            verdicts = [is_void(claim, now) for claim in rivals]
            return rivals if all(verdicts) else None

        while True:
            if all_void() is not None:
                self._touched = time.monotonic()
                self._claim()
                if (void := all_void()) is not None:
                    for claim in void:
                        with suppress(FileNotFoundError):
                            claim.path.unlink()
                    return True
                self.withdraw()
            one_was_touched = len({claim.path for claim in first_seen}) < len(first_seen)
            if one_was_touched and time.monotonic() >= deadline:
                return False
            # At random, so that two who have withdrawn for each other do not meet again.
            time.sleep(random.uniform(0.01, 0.1) * TOUCH_SECONDS)

    def _touch(self) -> None:
        try:
            os.utime(self._path)
        except OSError as error:
            if error.errno not in _GONE:
                raise
            self._is_lost = True

    def renew(self) -> None:
        with self._renewing:
            if not self._is_lost:
                now, had_claim = time.monotonic(), self._is_claimed
                self._touch() if had_claim else self._claim()
                # A rival claims before its last look, so it sees our touch or we see its claim.
                if not had_claim or time.monotonic() - self._touched > LEASE_SECONDS / 2:
                    self._is_lost |= bool(self._rivals())
                self._touched = now
        if self._is_lost:
            raise LockLostError(f"this run has lost its lock on {self._lock.parent}")

    def keep(self, released: threading.Event) -> None:
        while not released.wait(TOUCH_SECONDS):
            with suppress(OSError):  # For `confirm_lock` to report.
                self.renew()


@contextmanager
def _kept(lease: _Lease, folder: Path) -> Iterator[None]:
    released = threading.Event()
    keeper = threading.Thread(target=lease.keep, args=[released], daemon=True)
    keeper.start()
    with _changing_held:
        _held[folder] = (*_held.get(folder, ()), lease)
    try:
        yield
    finally:
        with _changing_held:
            _held[folder] = tuple(each for each in _held[folder] if each is not lease)
            if not _held[folder]:
                del _held[folder]
        released.set()
        keeper.join()


@contextmanager
def holding(
    lock: Path, refusal: str, patience: float = PATIENCE_SECONDS, create: bool = True
) -> Iterator[None]:
    """Holds the lock, or raises `FolderBusyError(refusal)`. Creates its folder.

    `patience` is for a holder that lives. One that died on another host takes a lease to outwait.
    """
    lock, deadline = lock.absolute(), time.monotonic() + patience
    lock.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as leaving:
        try:
            descriptor = os.open(lock, os.O_RDWR | os.O_NOFOLLOW | os.O_CREAT * create, 0o666)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
        else:
            leaving.callback(os.close, descriptor)
            while _flock_is_refused(descriptor, fcntl.LOCK_EX):
                if time.monotonic() >= deadline:
                    raise FolderBusyError(refusal)
                time.sleep(0.05)
        lease = _Lease(lock)
        leaving.callback(lease.withdraw)
        if not lease.take(deadline):
            raise FolderBusyError(refusal)
        with _kept(lease, lock.parent):
            yield


def confirm_lock(path: Path) -> None:
    """Precedes a change to `path`. Raises `LockLostError` if its folder was taken from us."""
    for folder in path.absolute().parents:
        if leases := _held.get(folder):
            for lease in leases:
                lease.renew()
            return


def is_held(lock: Path) -> bool:
    """Writes nothing and does not wait, so it judges another host's claim by its age on our clock.

    That is good enough to show. Only `holding` may permit a change.
    """
    with suppress(FileNotFoundError), lock.open("rb") as file:
        if _flock_is_refused(file.fileno(), fcntl.LOCK_SH):
            return True
    with suppress(FileNotFoundError):
        recent = (c for c in _claims(lock) if abs(time.time() - c.touched) < 2 * LEASE_SECONDS)
        return not all(claim.is_dead() for claim in recent)
    return False
