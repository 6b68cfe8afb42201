"""Run under mpiexec by test_ranks.py: every operator on several ranks equals that on one."""

import json
import sys
from types import SimpleNamespace

import numpy as np

from mgsetup.kernels import open_backend
from mgsetup.lattice.field import like
from mgsetup.lattice.gauge import stout_smeared
from mgsetup.lattice.ghost import extend
from mgsetup.multigrid.galerkin import coarsen
from mgsetup.multigrid.transfer import build_transfer
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.parallel.comm import available_memory
from mgsetup.parallel.mpi import MpiRanks, takes_device_buffers
from mgsetup.parallel.route import Message
from tests.actions.examples import EXAMPLES
from tests.reference.gauge import gaussian, random_links
from tests.support.engine import applied, box_of, field_of, gauge_on, values_of


def results(example, gauge, blocks):
    """(name, lattice, local values) of each operator on fixed random fields."""
    gauge = stout_smeared(gauge, 1, 0.1)
    operator = example.operator(gauge)
    yield "plaquette", gauge.lattice, np.full(gauge.lattice.shape, gauge.plaquette)
    for level, block in enumerate([*blocks, None]):
        lattice = operator.lattice
        psi = gaussian((*lattice.dims[::-1], 4, operator.shape.components), level)
        yield f"M-{level}", lattice, applied(operator, psi)
        yield f"adjoint-{level}", lattice, applied(operator, psi, dagger=True)
        if level == 0 or lattice.volume > 1:
            source = field_of(lattice, psi).part(EvenOdd(operator).kept)
            out = like(lattice, source)
            EvenOdd(operator).normal(out, source)
            yield f"normal-{level}", lattice, values_of(lattice, out)
        if block:
            vectors = field_of(lattice, psi[..., : operator.shape.one_copy.components])
            vectors = vectors.part(operator.shape.vector_sites(lattice))
            transfer = build_transfer(lattice, operator.shape, vectors, block)
            operator, _ = coarsen(operator, transfer, preconditioned=level == 0)


def compare(backend, comm, example, dims, grid, blocks):
    links = example.links(random_links(dims, 1, 0.3))
    parted = gauge_on(backend, links, comm=comm, grid=grid)
    alone = results(example, gauge_on(backend, links), blocks)
    whole = {name: values for name, _, values in alone}
    for name, lattice, values in results(example, parted, blocks):
        np.testing.assert_allclose(values, whole[name][box_of(lattice)], atol=2e-5, err_msg=name)

    extended, depths = extend(parted.lattice, backend.to_device(links[box_of(parted.lattice)]), 3)
    padded = np.pad(links, [(n, n) for n in depths[::-1]] + [(0, 0)] * 3, "wrap")
    sides = zip(box_of(parted.lattice), depths[::-1], strict=True)
    expected = padded[tuple(slice(side.start, side.stop + 2 * n) for side, n in sides)]
    np.testing.assert_array_equal(backend.to_host(extended), expected)


class LazyDevice:
    """A back end and its array in one. As with CuPy, `set` reads its argument only later."""

    shape, dtype, staging = (1,), np.int32, staticmethod(np.empty)

    def __init__(self, value):
        self.value, self._source = value, [value]

    def __getitem__(self, rows):
        return self

    def get(self, out):
        out[0] = self.value
        return out

    def set(self, source):
        self._source = source

    def synchronize(self):
        self.value = self._source[0]


def check_that_a_staged_halo_has_left_its_buffer(comm):
    device, after, before = LazyDevice(comm.rank), comm.rank + 1, comm.rank - 1
    send, receive = (Message(slice(None), rank % comm.size, 0) for rank in (after, before))
    comm.exchange(device, (device, [send]), (device, [receive]))()
    assert device.value == receive.rank


def check_that_only_ranks_on_one_device_divide_it(backend, comm):
    for location, sharing in ((backend.location, comm.size), (f"GPU {comm.rank}", 1)):
        device = SimpleNamespace(location=location, free_bytes=lambda: 1200)
        assert available_memory(device, comm) == 1200 // sharing


if __name__ == "__main__":
    ranks = MpiRanks()
    device = open_backend(sys.argv[1], ranks.local_rank)
    if not takes_device_buffers():
        check_that_a_staged_halo_has_left_its_buffer(ranks)
    check_that_only_ranks_on_one_device_divide_it(device, ranks)
    cases = json.loads(sys.argv[2])
    for name, dims, grid, blocks in cases:
        blocks = [tuple(block) for block in blocks]
        compare(device, ranks, EXAMPLES[name], tuple(dims), tuple(grid), blocks)
    if ranks.allgather(True) and ranks.rank == 0:
        print(f"{len(cases)} cases agree")
