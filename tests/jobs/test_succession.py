"""What a worker carries from one session to the next, and what it does not."""

import gc
import os
import threading
import weakref
from queue import SimpleQueue

import numpy as np
import pytest

from mgsetup.config.file import load_setup
from mgsetup.jobs.job import Job
from mgsetup.jobs.worker import EVERYTHING, QUIT, execute
from mgsetup.kernels.cpu.memory import CpuMemory
from mgsetup.pipeline import sources
from mgsetup.pipeline.opening import local_session
from mgsetup.pipeline.succession import Succession
from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats.write import write_gauge
from mgsetup.workspace import read_ahead, reading
from tests.reference.gauge import plaquette, random_links
from tests.support.case import flip_bit

DIMS = (4, 4, 4, 8)


def write(path, seed):
    write_gauge(path, "ildg", DIMS, [links := random_links(DIMS, seed, 0.3)], plaquette(links))
    return links


class Pair:
    """Two sessions that go as far as the links, of which the first is told of the second."""

    def __init__(self, case, backend="cpu"):
        self.backend, self.succession, self.first = backend, Succession(), load_setup(case.file)
        self.path = case.gauge.with_name("next.lime")
        self.second = self.first.model_copy(update={"gauge": self.path, "output": None})
        self.links = write(self.path, 2)

    def read(self, setup, upcoming=None):
        self.succession.ahead.upcoming = upcoming
        with local_session(setup, self.backend, succession=self.succession) as session:
            session.run("gauge")
            if upcoming:
                self.succession.ahead._reading[1].exception()
            return session.work.gauge(), session.work.record.sources["gauge"].digest

    def read_first(self):
        return self.read(self.first, self.path)[0]


@pytest.mark.parametrize("was_stored", [False, True])
def test_the_next_file_is_hashed_and_read_beforehand(case, backend, monkeypatch, was_stored):
    monkeypatch.setattr(reading, "SLAB_BYTES", 400_000)
    pair = Pair(case, backend)
    if was_stored:
        pair.read(pair.first)
    first, digest = pair.read_first(), sources.source_digest("gauge", pair.path, DIMS)
    monkeypatch.setattr(reading, "read_ahead", lambda *_: pytest.fail("read again"))
    monkeypatch.setattr(sources, "share_of_digest", lambda *_: pytest.fail("hashed again"))
    second, found = pair.read(pair.second)
    assert found == digest and second.lattice is first.lattice
    np.testing.assert_array_equal(backend.to_host(first.links), case.links)
    np.testing.assert_array_equal(backend.to_host(second.links), pair.links)


def test_a_file_that_changes_meanwhile_is_read_again(case):
    (pair := Pair(case)).read_first()
    before, links = pair.path.stat(), write(other := pair.path.with_name("other"), 3)
    pair.path.write_bytes(other.read_bytes())
    os.utime(pair.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    gauge, digest = pair.read(pair.second)
    assert digest == sources.source_digest("gauge", other, DIMS)
    np.testing.assert_array_equal(gauge.links, links)


@pytest.mark.parametrize(("position", "words"), [(-5000, "its checksum is"), (0, "known format")])
def test_a_bad_file_fails_in_its_own_session(case, position, words):
    flip_bit((pair := Pair(case)).path, position)
    np.testing.assert_array_equal(pair.read_first().links, case.links)
    with pytest.raises(FormatError, match=words):
        pair.read(pair.second)


def test_short_of_memory_the_next_file_is_only_hashed(case, monkeypatch):
    monkeypatch.setattr(read_ahead, "free_host_bytes", lambda: 3 * case.links.nbytes)
    (pair := Pair(case)).read_first()
    assert pair.succession.ahead._buffer is None
    monkeypatch.setattr(sources, "share_of_digest", lambda *_: pytest.fail("hashed again"))
    np.testing.assert_array_equal(pair.read(pair.second)[0].links, pair.links)


def test_no_field_of_an_ended_session_stays_alive(case, monkeypatch):
    arrays, held, empty = [], {}, CpuMemory.empty

    def noted(*arguments):
        arrays.append(weakref.ref((array := empty(*arguments)).base))
        return array

    def listen(status):
        alive = (array for each in arrays if (array := each()) is not None)
        held.setdefault(status.job, sum(array.nbytes for array in alive))

    monkeypatch.setattr(CpuMemory, "empty", noted)
    table = {"name": "pion", "source": "point", "correlators": ["gamma5"], "tolerance": 1e-3}
    case.set(checkpoints="results", measure=[table])
    setups = (load_setup(case.set(output=name).file) for name in "abc")
    first, *later = (Job(setup=each, backend="cpu", upcoming=case.gauge) for each in setups)
    orders = SimpleQueue()
    for order in (EVERYTHING, *(x for job in later for x in (job.model_dump_json(), EVERYTHING))):
        orders.put(order)
    orders.put(QUIT)
    gc.disable()
    try:
        assert execute(first, threading.Event(), listen, orders) is None
    finally:
        gc.unfreeze()
        gc.enable()
    assert len(arrays) > 100 and list(held.values()) == [0, 0, 0]
