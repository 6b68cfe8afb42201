"""The functions of `src/DDalphaAMG.h`. Pointers arrive as numbers."""

import os
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import addressof, memmove, sizeof

import numpy as np

from mgsetup.capi.ddalphaamg.library import Library
from mgsetup.capi.host import Host
from mgsetup.capi.memory import host_view, not_null
from mgsetup.capi.ranks import communicator
from mgsetup.capi.structures import Init, Parameters, Status
from mgsetup.errors import InputError
from mgsetup.library.agreement import agreed
from mgsetup.library.multigrid import Inversion
from mgsetup.storage.formats.detect import open_gauge

INDEX_FUNCTIONS = "conf_index_fct", "vector_index_fct"

_open: list[Library] = []
"""The interface has no handle, so there is at most one."""


def _library() -> Library:
    if not _open:
        raise InputError("DDalphaAMG_initialize has not succeeded")
    return _open[0]


@contextmanager
def _reporting(address: int) -> Iterator[Status]:
    """After an error, C clears `success`."""
    status, started = Status(success=1), time.perf_counter()
    try:
        yield status
    finally:
        status.time = time.perf_counter() - started
        if address:
            memmove(address, addressof(status), sizeof(status))


@contextmanager
def _serving(address: int) -> Iterator[tuple[Library, Status]]:
    with _reporting(address) as status, _library().host.call():
        yield _library(), status


def initialize(report: int, comm: int, coords: int, init_address: int, parameters: int) -> None:
    finalize()
    init = Init.from_buffer_copy(Init.from_address(init_address))
    with _reporting(report) as status:
        host = Host(
            communicator(comm),
            init.global_lattice[::-1],
            init.procs[::-1],
            host_view(coords, 4, np.intc, "coords").tolist()[::-1] if coords else None,
            threads=init.number_openmp_threads,
        )
        with host.call():
            not_null(parameters, "parameters")
            seed = host_view(init.rnd_seeds, 1, np.uintc, "seeds").item() if init.rnd_seeds else 1
            library = Library(host, init, host.ranks.allgather(seed)[0])
        _open.append(library)
        get_parameters(parameters)
        status.success = library.levels


def get_parameters(address: int) -> None:
    memmove(not_null(address, "parameters"), addressof(_library().parameters), sizeof(Parameters))


def update_parameters(report: int, address: int, table: int) -> None:
    """Even bad ones are kept: tmLQCD would go on, and must not get another operator's solution."""
    with _serving(report) as (library, _):
        given = Parameters.from_address(not_null(address, "parameters"))
        old, new = library.parameters, Parameters.from_buffer_copy(given)
        if table:
            offsets = host_view(table, 5 * library.host.lattice.volume, np.intc, "the table")
            library.set_offsets(offsets.reshape(-1, 5).copy())
        elif any(getattr(old, name) != getattr(new, name) for name in INDEX_FUNCTIONS):
            raise MemoryError("There is no room for the index functions' table")
        # tmLQCD sends a new κ only if it finds that this or mu differs from what it wants.
        new.smoother_iterations = 0
        library.parameters = new
        library.check()


def change_mu_sign(report: int) -> None:
    with _reporting(report) as status:
        parameters = _library().parameters
        for name in ("mu", "mu_odd_shift", "mu_even_shift"):
            setattr(parameters, name, 0.0 - getattr(parameters, name))
        status.info = parameters.mu


def set_configuration(report: int, address: int) -> None:
    with _serving(report) as (library, status):
        # tmLQCD goes on after a failure, and must not get solutions for the old links.
        library.gauge = None
        gauge = library.host.gauge(library.links, address, on_device=False)
        status.success, status.info = 1 + library.has_vectors, 3 * gauge.plaquette
    library.gauge = gauge


def read_configuration(report: int, address: int, path: bytes | None) -> None:
    with _serving(report) as (library, _):
        lattice = library.host.lattice
        if path is None:
            raise InputError("path is a null pointer")
        file = open_gauge(os.fsdecode(path), lattice.dims)
        links, checksum = file.read(lattice.origin, lattice.local)
        file.check_checksums(lattice.comm.allgather(checksum))
        target = host_view(address, links.size, np.complex128, "links").reshape(links.shape)
        target[...] = links[..., ::-1, :, :]


def setup(report: int) -> None:
    with _serving(report) as (library, status):
        library.set_up()
        status.success = library.passes
        if library.parameters.print >= 0:
            # This shows in a log which library has been loaded, and whether it found a GPU.
            device = library.host.backend.description
            warnings.warn(f"set up {library.levels} levels on {device}", stacklevel=1)


def update_setup(report: int, passes: int) -> None:
    if _open and not _library().has_vectors:
        return setup(report)
    with _serving(report) as (library, status):
        with agreed(library.host.ranks, "update_setup") as same:
            same["passes"] = passes
        library.refresh(max(0, passes))
        status.success = library.passes


def apply_operator(report: int, result: int, source: int) -> None:
    with _serving(report) as (library, _):
        library.write([result], library.apply(library.read([source], "in")))


def _count(status: Status, solved: Inversion) -> None:
    status.iter_count += solved.iterations
    status.coarse_iter_count += solved.coarsest_iterations
    status.info = solved.residual


def solve(
    report: int, system: str, results: Sequence[int], sources: Sequence[int], tolerance: float
) -> None:
    """With an address in `results` and in `sources` for each flavour."""
    with _serving(report) as (library, status):
        source = library.read(sources, "in")
        guess = library.read(results, "out") if system == "with_guess" else None
        solved = library.solve(system, library.parameters, source, tolerance, guess)
        library.write(results, solved.field)
        _count(status, solved)


def solve_shifted(
    report: int,
    system: str,
    results: Sequence[int],
    sources: Sequence[int],
    lists: Sequence[int],
    count: int,
) -> None:
    """`lists` are the even shifts, the odd shifts and the tolerances."""
    with _serving(report) as (library, status):
        with agreed(library.host.ranks, "solve_ms_doublet") as same:
            if count < 0:
                raise InputError(f"the number of shifts must not be negative, and is {count}")
            same["the number of shifts"] = count
        source = library.read(sources, "in")
        columns = [host_view(each, count, float, "a list of shifts").tolist() for each in lists]
        outs = [host_view(each, count, np.uintp, "out").tolist() for each in results]
        shifted = Parameters.from_buffer_copy(library.parameters)
        for even, odd, tolerance, *addresses in zip(*columns, *outs, strict=True):
            shifted.epsbar_ig5_even_shift, shifted.epsbar_ig5_odd_shift = even, odd
            solved = library.solve(system, shifted, source, tolerance)
            library.write(addresses, solved.field)
            _count(status, solved)


def free() -> None:
    for library in _open:
        library.free()


def finalize() -> None:
    _open.clear()
