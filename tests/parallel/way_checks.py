"""Run under mpiexec by test_ranks.py: halos arrive whole, in every way and on every layout."""

import ctypes
import gc
import os
import sys
import weakref
from contextlib import contextmanager
from unittest.mock import Mock, patch

import numpy as np
import pytest
from mpi4py import MPI

from mgsetup.errors import ComputationError, InputError
from mgsetup.kernels import open_backend
from mgsetup.kernels.inbox import RefusedError
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.halo import Halo
from mgsetup.lattice.stencil import NEAREST, Stencil
from mgsetup.parallel import cuda_aware, nvshmem, ways
from mgsetup.parallel.guest import GuestRanks
from mgsetup.parallel.mpi import MpiRanks
from tests.emulator.device import emulated_backend

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
BACKEND = emulated_backend() if sys.argv[1] == "emulated" else open_backend(sys.argv[1], RANK)
WIDE = Stencil.of([(0, 0, 0, 3), (0, 0, 1, 0), (1, 0, 1, 1), (0, 0, 0, 1)])
LAYOUTS = [
    ((2, 2, 2, 3 * SIZE), (1, 1, 1, SIZE), NEAREST),
    ((3 * SIZE // 2, 2, 2, 2), (SIZE // 2, 1, 1, 2), WIDE),
    ((2, 2, 6, 2 * SIZE), (2, 1, 1, SIZE // 2), NEAREST),
    ((2, 2, 2, SIZE), (1, 1, 1, SIZE), WIDE),
    ((SIZE // 2, 2, 6, 2), (SIZE // 2, 2, 1, 1), NEAREST),
    ((2, 2, 6, SIZE // 2), (1, 1, 2, SIZE // 2), WIDE),
]
"""Other partners from one to the next, odd boxes, corners, and halos deeper than a box."""


KEPT = []
"""Communicators, since an inbox must outlive the other ranks' use of it."""


def labels(lattice, coordinates, turn):
    """A row for each site, which tells the site and the exchange."""
    places = (coordinates.T + lattice.origin) % lattice.dims
    return (places + 100 * turn).astype(np.int32, order="C")


def halos(comm):
    forced = (False, True, False, False)
    return [Halo(Lattice(dims, BACKEND, comm, grid, forced), each) for dims, grid, each in LAYOUTS]


def swept(halo, source, turn):
    """A copy of the ghosts, made as a kernel would make it, and what they should be."""
    expected, seen = labels(halo.lattice, halo.coordinates(), turn), []
    rows = BACKEND.to_device(expected[source])

    def kernel(found):
        seen[:] = found.ghost.copy(), expected[found.first_ghost :][: len(found.ghost)]

    halo.sweep(halo.lattice.all, source, BACKEND.row_packer(rows, source.start), kernel)
    return seen


def check_halos(comm):
    results = []
    for halo in halos(comm):
        lattice = halo.lattice
        expected = labels(lattice, halo.coordinates(), len(results))
        lasting = halo.ghosts(BACKEND.to_device(expected[: lattice.volume])).ghost
        results.append((lasting, expected[lattice.volume :]))
        for source in filter(None, (*lattice.halves, lattice.all)):
            results.append(swept(halo, source, len(results)))
    for found, expected in results:
        np.testing.assert_array_equal(BACKEND.to_host(found), expected)


@contextmanager
def ranks_with(ipc, node=range(SIZE), slot_bytes=1 << 16):
    comm = GuestRanks(MPI.COMM_WORLD.Dup())
    comm.node_ranks, courier = list(node), comm.couriers[BACKEND.location]
    courier.peers.slot_bytes = slot_bytes
    KEPT.append(comm)
    with patch.dict(os.environ, {ways.OVERRIDE: ipc}):
        yield comm, courier


def check_layout(ipc, peers, **options):
    with ranks_with(ipc, **options) as (comm, courier), comm.together():
        check_halos(comm)
        assert courier.peers.ranks == set(peers)
        assert (
            comm.allgather((courier.ways, courier.chosen))
            == [(courier.ways, courier.chosen)] * SIZE
        )
    return courier


def check_layouts():
    everyone, pair = range(SIZE), range(RANK // 2 * 2, RANK // 2 * 2 + 2)
    assert not any(way.ipc for way in check_layout("0" if RANK else "1", []).ways)
    assert all(way.ipc for way in check_layout("1", everyone).ways)
    check_layout("1", everyone, slot_bytes=7 * 16)
    for slot_bytes in (1 << 16, 7 * 16):
        check_layout("1", pair, node=pair, slot_bytes=slot_bytes)
    tuned = check_layout("", everyone)
    assert {way.ipc for way in tuned.ways} == {False, True} and tuned.chosen
    assert not any(way.ipc for way in check_layout("1", [], node=[RANK]).ways)


def check_cuda_aware_mpi():
    """Any MPI can read the emulated device's memory."""
    pair = range(RANK // 2 * 2, RANK // 2 * 2 + 2)
    with patch.object(GuestRanks, "takes_device_buffers", lambda self: True):
        assert len(check_layout("", pair, node=pair).ways) == 4
        with patch.dict(os.environ, {cuda_aware.OVERRIDE: "1"}):
            assert check_layout("1", pair, node=pair).ways == [ways.Way(True, True)]
    with patch.object(GuestRanks, "takes_device_buffers", lambda self: RANK > 0):
        assert check_layout("0", []).ways == [ways.STAGED]


def check_refusals():
    def refuse(*arguments):
        raise RefusedError("not today")

    others, real = set(range(SIZE)) - {1}, BACKEND.inbox
    with patch.object(BACKEND, "inbox", refuse if RANK == 1 else real):
        check_layout("", [] if RANK == 1 else others)
    kind = type(real(256))
    with patch.object(kind, "open", refuse if RANK == 1 else kind.open):
        check_layout("", [1] if RANK == 1 else others)
    with patch.object(kind, "open", refuse), pytest.raises(InputError, match=r"is 1.*not today"):
        check_layout("1", [])
    with pytest.raises(InputError, match="must be 0 or 1"):
        check_layout("" if RANK else "perhaps", [])


def check_that_a_failure_leaves_nobody_waiting():
    for ipc in ("1", ""):
        with ranks_with(ipc) as (comm, courier):
            inboxes = set()
            for sweeps in (0, 3):
                with pytest.raises(ComputationError, match="rank 1: Zero"), comm.together():
                    halo = halos(comm)[0]
                    for turn in range(9):
                        1 / (RANK != 1 or turn < sweeps)
                        swept(halo, halo.lattice.all, turn)
                with comm.together():
                    check_halos(comm)
                inboxes.add(id(courier.peers._inbox))
            assert len(inboxes) == 1


def check_that_a_route_ends_with_its_lattice():
    gc.disable()
    with ranks_with("") as (comm, _), comm.together():
        halo = halos(comm)[0]
        swept(halo, halo.lattice.all, 0)
        route = weakref.ref(halo._route(halo.lattice.all)[0])
        del halo
        assert route() is None


def mock_nvshmem():
    """Its puts land as late as they may: in the barrier."""
    heap, puts = np.zeros(3 * nvshmem.Heap.slot_bytes, np.uint8), [[] for _ in range(SIZE)]

    def put(target, source, size, rank, stream):
        assert 0 <= source.value - heap.ctypes.data <= len(heap) - size.value
        puts[rank].append((target.value - heap.ctypes.data, ctypes.string_at(source, size.value)))

    def barrier(stream):
        for arrived in MPI.COMM_WORLD.alltoall(puts):
            for start, data in arrived:
                heap[start : start + len(data)] = np.frombuffer(data, np.uint8)
        puts[:] = ([] for _ in puts)

    def get_unique_id(unique_id):
        unique_id[31] = 77

    library = Mock(nvshmemx_putmem_on_stream=put, nvshmemx_barrier_all_on_stream=barrier)
    library.nvshmemx_get_uniqueid = get_unique_id
    given = library.nvshmemx_set_attr_uniqueid_args
    library.nvshmemx_hostlib_init_attr = lambda *_: given.call_args[0][2][31] != 77
    library.nvshmem_malloc.return_value = heap.ctypes.data
    return library


def ways_with_nvshmem(comm, said):
    (courier := comm.couriers[BACKEND.location]).start_over()
    with patch.dict(os.environ, {nvshmem.OVERRIDE: said}), comm.together():
        check_halos(comm)
    assert comm.allgather(courier.chosen) == [courier.chosen] * SIZE
    return courier.ways


def check_nvshmem():
    KEPT.append(comm := MpiRanks(MPI.COMM_WORLD.Dup()))
    with patch.object(nvshmem.Heap, "slot_bytes", 1000):  # Rounds end within rows.
        assert ways_with_nvshmem(comm, "1") == [ways.NVSHMEM]
        assert {ways.STAGED, ways.NVSHMEM} < set(ways_with_nvshmem(comm, "auto"))


def check_a_mock_of_nvshmem():
    library, comm = mock_nvshmem(), MpiRanks(MPI.COMM_WORLD.Dup())
    with patch.object(nvshmem, "load", Mock(side_effect=OSError("gone") if RANK == 1 else None)):
        with pytest.raises(InputError, match="rank 1 cannot load it: gone"):
            ways_with_nvshmem(comm, "auto")
        for said in ("yes", "1" if RANK else ""):
            with pytest.raises(InputError, match="0, 1 or auto on all ranks"):
                ways_with_nvshmem(comm, said)
        with patch.dict(os.environ, {nvshmem.OVERRIDE: "1"}):
            assert check_layout("0", []).ways == [ways.STAGED]
    with patch.object(nvshmem, "load", lambda: library):
        check_nvshmem()


def check_all_but_real_nvshmem():
    check_layouts()
    if sys.argv[1] == "emulated":
        check_cuda_aware_mpi()
        check_a_mock_of_nvshmem()
    check_refusals()
    check_that_a_failure_leaves_nobody_waiting()
    check_that_a_route_ends_with_its_lattice()


if __name__ == "__main__":
    (check_nvshmem if "nvshmem" in sys.argv else check_all_but_real_nvshmem)()
    BACKEND.synchronize()
    MPI.COMM_WORLD.Barrier()
    print("all is well")
