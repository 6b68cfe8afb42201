"""The lock on file systems whose flock is missing or stays on one node, between several hosts."""

import errno
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from mgsetup.storage import lock
from mgsetup.storage.checkpoint import Team
from mgsetup.storage.documents import Document, read_document, write_document
from mgsetup.storage.errors import FolderBusyError, LockLostError
from mgsetup.storage.folder import Folder
from mgsetup.storage.manifest import Provenance
from mgsetup.storage.shards import Slab

LEASE, TOUCH = 0.8, 0.02
HOLDER = f"""
import fcntl, os, pathlib, socket, sys, time
from mgsetup.storage import lock

path, host, skew = sys.argv[1:]
lock.LEASE_SECONDS, lock.TOUCH_SECONDS = {LEASE}, {TOUCH}
socket.gethostname, fcntl.flock = lambda: host, lambda *arguments: None
os.utime = lambda path, utime=os.utime: utime(path, (time.time() + float(skew),) * 2)
with lock.holding(pathlib.Path(path), "busy"):
    time.sleep({2 * TOUCH})
    print(flush=True)
    sys.stdin.readline()
    lock.confirm_lock(pathlib.Path(path))
"""


class Note(Document):
    text: str


def failing(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "TOUCH_SECONDS", TOUCH)
    return Folder(tmp_path / "out")


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", LEASE)


@contextmanager
def holder(folder, host="node-2.cluster", skew=0):
    """A process whose flock we do not feel."""
    command = [sys.executable, "-c", HOLDER, folder.lock_path, host, str(skew)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            assert process.stdout.readline(), process.stderr.read()
            yield process
        finally:
            process.kill()


def claims(folder):
    return list(folder.path.glob("mgsetup.lock.*"))


def is_refused(folder, patience=0):
    try:
        with folder.locked(patience):
            return False
    except FolderBusyError:
        return True


@pytest.mark.parametrize("flock", [lambda *_: None, *map(failing, (errno.ENOSYS, 524))])
def test_one_writes_at_a_time_without_flock(folder, monkeypatch, flock):
    monkeypatch.setattr(fcntl, "flock", flock)
    count = [0]

    def add_one(_):
        with folder.locked(60):
            assert folder.is_busy()
            before = count[0]
            time.sleep(0.001)
            count[0] = before + 1

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(add_one, range(60)))
    assert (count, claims(folder), folder.is_busy()) == ([60], [], False)


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_another_host_holds_while_it_lives_whatever_its_clock(folder, short_lease, skew):
    with holder(folder, skew=skew):
        assert is_refused(folder, 1.2 * LEASE)
    killed = time.monotonic()
    assert not is_refused(folder)
    assert time.monotonic() - killed > LEASE
    assert claims(folder) == []


def test_a_dead_holder_on_this_host_blocks_nothing(folder, monkeypatch):
    with holder(folder, socket.gethostname()) as process:
        assert folder.is_busy() and is_refused(folder)
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert not folder.is_busy()
    monkeypatch.setattr(time, "sleep", lambda seconds: pytest.fail("it waits"))
    assert not is_refused(folder)

    with folder.locked():
        [ours] = claims(folder)
    *start, _, number, token = ours.name.split(".")
    (before_reboot := ours.with_name(".".join([*start, "0", number, token]))).touch()
    os.utime(before_reboot, (0, 0))
    assert not is_refused(folder)


def test_a_holder_that_stood_still_learns_that_it_has_lost(folder, short_lease):
    with holder(folder) as process:
        process.send_signal(signal.SIGSTOP)
        with folder.locked():
            process.send_signal(signal.SIGCONT)
            assert "has lost its lock" in process.communicate("\n")[1]
            write_document(folder.record_path, Note(text="still ours"))


def test_nothing_is_changed_after_the_lock_is_lost(folder):
    checkpoint = folder.checkpoint("gauge", "0" * 16)

    def commit(value):
        checkpoint.commit({"list": Slab.whole(np.full(2, value), ["i"])}, Provenance(), {}, Team())

    with folder.locked():
        commit(1.0)
        write_document(folder.record_path, Note(text="old"))
        claims(folder)[0].unlink()
        for change in (
            lambda: commit(2.0),
            lambda: write_document(folder.record_path, Note(text="new")),
            checkpoint.drop_fields,
            checkpoint.remove,
        ):
            with pytest.raises(LockLostError):
                change()
    assert list(checkpoint.read_at_once("list")) == [1, 1]
    assert read_document(folder.record_path, Note).text == "old"


def test_a_run_that_takes_only_flock_excludes_and_is_excluded(folder):
    with folder.locked(), folder.lock_path.open("w") as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with folder.lock_path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert folder.is_busy() and is_refused(folder)


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
def test_a_disk_with_no_room_for_an_empty_file(folder, monkeypatch, number):
    with holder(folder) as process, monkeypatch.context() as full:
        full.setattr(os, "open", failing(number))
        assert is_refused(folder)
        process.communicate("\n")
        with folder.locked():
            lock.confirm_lock(folder.record_path)
            assert claims(folder) == []
            full.undo()
            lock.confirm_lock(folder.record_path)
            assert [claim.stat().st_size for claim in claims(folder)] == [0]


def test_asking_writes_nothing_and_forgets_the_dead(folder, monkeypatch):
    assert not folder.is_busy() and not folder.path.exists()
    with holder(folder):
        changed = folder.path.stat().st_mtime_ns
        assert folder.is_busy()
    os.utime(claims(folder)[0], (time.time() - 180,) * 2)
    assert not folder.is_busy()
    assert folder.path.stat().st_mtime_ns == changed


def test_a_file_that_another_host_has_just_replaced_is_read_again(tmp_path, monkeypatch):
    write_document(path := tmp_path / "note.json", Note(text="new"))
    answers = iter([failing(errno.ESTALE)] * 3 + [Path.read_bytes])
    monkeypatch.setattr(Path, "read_bytes", lambda path: next(answers)(path))
    assert read_document(path, Note).text == "new"
