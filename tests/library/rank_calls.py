"""A program with ranks of its own, which test_ranks.py starts. Its arguments: a check, a folder."""

import errno
import itertools
import os
import sys
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import mgsetup
from mgsetup.kernels.cpu.backend import CpuBackend
from mgsetup.storage.checkpoint import Checkpoint
from tests.library.hierarchies import (
    ACTION,
    DIMS,
    LEVELS,
    LINKS,
    OTHER_LINKS,
    SOURCES,
    residuals,
    twin_d,
    twin_d_dagger,
)
from tests.reference import smearing
from tests.reference.gauge import stout
from tests.reference.wilson import hopping_links
from tests.support.engine import deviation

WORLD = MPI.COMM_WORLD
SETTINGS = {"action": ACTION, "level": LEVELS, "max_iterations": 8}
build = partial(mgsetup.build, backend="cpu")


def box_at(place, grid):
    sides = [extent // parts for extent, parts in zip(DIMS, grid, strict=True)]
    return tuple(slice(n * side, (n + 1) * side) for n, side in zip(place, sides, strict=True))[
        ::-1
    ]


def box_of(comm, grid):
    return box_at(np.unravel_index(comm.rank, grid, order="F"), grid)


def assembled(comm, box, batch):
    whole = np.zeros(SOURCES.shape, complex)
    for where, part in comm.allgather((box, batch)):
        whole[:, *where] = part
    return whole


def check_against_twins(comm, multigrid, box):
    assert multigrid.box == box
    assert multigrid.shape() == SOURCES[0][box].shape
    sources, whole = SOURCES[:, *box], partial(assembled, comm, box)
    found = multigrid.invert(sources)
    true = residuals(twin_d(whole(found.field)), SOURCES)
    assert true.max() < 1e-10
    np.testing.assert_allclose(found.residual, true, 0, 1e-15)
    assert not multigrid.invert(sources, guess=found.field).iterations.any()
    # Only one rank's part is not zero, or of this size, yet all must scale alike.
    uneven = sources * (1e6 if comm.rank == 0 else comm.rank % 2)
    assert residuals(0.24 * twin_d(whole(multigrid.cycle(uneven))), whole(uneven)).max() < 0.05

    changes = {"mu": 0.1, "stout_steps": 1, "stout_weight": 0.1}
    multigrid.update(OTHER_LINKS[box], action=changes, refresh_steps=2)
    multigrid.update(action={"kappa": 0.11})
    links, found = stout(OTHER_LINKS, 0.1), whole(multigrid.invert(sources, dagger=True).field)
    assert residuals(twin_d_dagger(found, 0.1, links=links, kappa=0.11), SOURCES).max() < 1e-10
    for direction in range(8):
        expected = smearing.shift(hopping_links(links), SOURCES[0][..., None, :, :], direction)
        found = multigrid.covariant_shift(sources[0], direction)
        assert deviation(found, expected[box][..., 0, :, :]) < 1e-13


def assert_still_solves(multigrid):
    found = multigrid.invert(SOURCES[:, *multigrid.box], tolerance=1e-4).field
    assert residuals(twin_d(assembled(WORLD, multigrid.box, found)), SOURCES).max() < 1e-4


def results(folder):
    """Four ranks. The folder holds a set-up that one rank has made."""
    environment = dict(os.environ)
    stray = WORLD.irecv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG)
    stored = {path: path.stat().st_mtime_ns for path in folder.rglob("*.h5")}
    assert stored
    for grid in (2, 2, 1, 1), (1, 1, 2, 2):
        box = box_of(WORLD, grid)
        multigrid = build({**SETTINGS, "output": folder}, gauge=LINKS[box], comm=WORLD, grid=grid)
    assert stored == {path: path.stat().st_mtime_ns for path in folder.rglob("*.h5")}
    check_against_twins(WORLD, multigrid, box)
    assert multigrid._lattice.backend.threads == max(1, len(os.sched_getaffinity(0)) // 4)

    cart = WORLD.Create_cart((2, 1, 1, 2))
    box = box_at(place := cart.Get_coords(cart.rank), (2, 1, 1, 2))
    multigrid = mgsetup.load(folder, backend="cpu", comm=cart, coords=place)
    cart.Free()
    assert multigrid.box == box
    assert deviation(multigrid.apply(SOURCES[:, *box]), 0.24 * twin_d(SOURCES)[:, *box]) < 1e-13

    half = WORLD.Split(WORLD.rank % 2, -WORLD.rank)
    box = box_of(half, [(1, 2, 1, 1), (1, 1, 1, 2)][WORLD.rank % 2])
    multigrid = build({**SETTINGS, "dims": DIMS}, gauge=LINKS[box], comm=half)
    assert multigrid.box == box
    assert deviation(multigrid.apply(SOURCES[:, *box]), 0.24 * twin_d(SOURCES)[:, *box]) < 1e-13

    handles = set()
    for _ in range(3):
        mgsetup.load(folder, backend="cpu", comm=(copy := WORLD.Dup()))
        handles.add((probe := WORLD.Dup()).py2f())
        probe.Free()
        copy.Free()
    assert len(handles) == 1

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for comm in (MPI.COMM_SELF, None, None):
            assert mgsetup.load(folder, backend="cpu", comm=comm).shape() == SOURCES[0].shape
            assert sum("works alone" in str(each.message) for each in said) == (comm is None)
    assert not stray.Test()
    stray.Cancel()
    stray.Wait()
    assert dict(os.environ) == environment


@contextmanager
def fails_alike(kind, cause):
    with pytest.raises(kind, match=cause) as caught:
        yield
    assert len(set(WORLD.allgather(str(caught.value)))) == 1


def bad_input(folder):
    """Two ranks, of which the second is the odd one."""
    grid, odd = (1, 1, 1, 2), WORLD.rank == 1
    links, source = LINKS[box := box_of(WORLD, grid)], SOURCES[0][box]
    making = partial(build, setup=SETTINGS, gauge=links, comm=WORLD, grid=grid)
    loading = partial(mgsetup.load, folder=folder, backend="cpu", comm=WORLD)
    m, freed = making(), WORLD.Dup()
    freed.Free()
    applying, inverting = partial(m.apply, field=source), partial(m.invert, b=source)
    shifting = partial(m.covariant_shift, field=source, direction=0)
    fields = [(source[1:], "rank 1: .* has the shape"), (source * np.nan, "rank 1: .* not finite")]
    cases = [
        (partial(method, field=source, **more), {"field": field}, cause)
        for method, more in [
            (m.apply, {}),
            (m.restrict, {}),
            (m.cycle, {}),
            (m.solve, {}),
            (shifting, {}),
        ]
        for field, cause in [*fields, (source[None], "differ in shape")]
    ]
    cases += [
        (partial(m.prolong, field=m.restrict(source)), {"field": source}, "has the shape"),
        (applying, {"dagger": True}, "differ in dagger"),
        (partial(m.cycle, field=source), {"field": 1e40 * source}, "single precision"),
        (shifting, {"direction": 1}, "differ in direction"),
        (inverting, {"tolerance": 1e-8}, "differ in tolerance"),
        (inverting, {"guess": source}, "differ in guess"),
        (inverting, {"b": source * np.inf}, "not finite"),
        (m.update, {"links": links}, "differ in links"),
        (m.update, {"action": {"mu": 0.2}}, "differ in action"),
        (m.update, {"refresh_steps": 1}, "differ in refresh_steps"),
        (partial(m.update, links=links), {"links": LINKS}, "rank 1: links must have the shape"),
        (partial(m.update, links=links), {"links": links * np.nan}, "not finite"),
        (making, {"gauge": links * np.nan}, "not finite"),
        (making, {"gauge": LINKS}, "differ in the shape of gauge"),
        (making, {"gauge": None}, "differ in the links' source"),
        (making, {"grid": (2, 1, 1, 1)}, "differ in grid"),
        (making, {"setup": {**SETTINGS, "seed": 2}}, "differ in seed"),
        (making, {"setup": "absent.toml"}, "rank 1: .*absent.toml"),
        (making, {"backend": "gpu"}, "rank 1: backend must be"),
        (making, {"coords": (0, 0, 0, 1)}, "differ in coords"),
        (partial(making, coords=(0, 0, 0, 0)), {}, "both have the coords"),
        (partial(making, coords=(0, 0, 0, 0)), {"coords": (1, 0, 0, 0)}, "outside the grid"),
        (partial(making, comm=freed), {}, "has been freed"),
        (partial(making, grid=None), {}, "needs a grid"),
        (partial(making, comm=MPI.COMM_NULL), {}, "comm must be"),
        (partial(making, setup={**SETTINGS, "dims": (4, 4, 4, 4)}), {}, "4x4x4x8"),
        (loading, {"folder": folder / "absent"}, "rank 1: .*no such folder"),
        (partial(loading, grid=(1, 1, 1, 4)), {}, "needs 4 ranks"),
    ]
    for call, arguments, cause in cases:
        with fails_alike(mgsetup.InputError, cause):
            call(**arguments) if odd else call()
    function = folder / "function.py"
    table = {"name": "own", "function": f"{function}:fail", "tolerance": 1e-2}
    with fails_alike(mgsetup.ComputationError, "rank 1: .*ZeroDivisionError"):
        making(setup={**SETTINGS, "measure": [table], "output": folder})
    with fails_alike(mgsetup.InputError, "differ in call"):
        (m.solve if odd else m.cycle)(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mgsetup.multigrid.solve.MOST_ITERATIONS", 1)
        with fails_alike(mgsetup.ComputationError, "^the solve stopped"):
            m.invert(source)
    assert_still_solves(m)


@contextmanager
def breaking(method, at, ranks):
    """On these ranks, this call of a back end's method runs out of memory. Yields its count."""
    whole, calls = getattr(CpuBackend, method), itertools.count()

    def broken(*arguments, **options):
        if next(calls) == at and WORLD.rank in ranks:
            raise MemoryError("the test's")
        return whole(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CpuBackend, method, broken)
        yield calls


def fill_the_disk_at_last(checkpoint, *arguments, commit=Checkpoint.commit, **options):
    if checkpoint.stage == "coarse-1":
        raise OSError(errno.ENOSPC, "No space left on device")
    return commit(checkpoint, *arguments, **options)


def failures(folder):
    """Four ranks, of which some fail in the middle of a call, also while halos are under way."""
    grid, outputs = (2, 1, 1, 2), (folder / f"new-{n}" for n in itertools.count())
    box, sources = box_of(WORLD, grid), np.tile(SOURCES, (8, 1, 1, 1, 1, 1, 1))
    making = partial(build, gauge=LINKS[box], comm=WORLD, grid=grid)
    m = making(SETTINGS)
    m.cycle(SOURCES[0][box])  # The first call also fits the smoothers, so it counts more.
    calls = [
        ("wilson_hop", lambda: m.apply(sources[:, *box])),
        ("restrict", lambda: m.restrict(SOURCES[0][box])),
        ("unload", lambda: m.covariant_shift(SOURCES[0][box], 3)),
        ("wilson_hop", lambda: m.invert(SOURCES[0][box], tolerance=1e-2)),
        ("dots", lambda: m.cycle(SOURCES[0][box])),
        ("empty", lambda: m.update(LINKS[box], refresh_steps=1)),
        ("wilson_galerkin", lambda: making({**SETTINGS, "output": next(outputs)})),
        ("empty", lambda: mgsetup.load(folder, backend="cpu", comm=WORLD, grid=grid)),
    ]
    culprits = itertools.cycle([[0], [3], [1, 2]])
    for method, call in calls:
        with breaking(method, -1, []) as counted:
            call()
        count = min(WORLD.allgather(next(counted)))
        for at in sorted({count // 5, count - 1}):
            ranks = next(culprits)
            cause = f"rank ({'|'.join(map(str, ranks))}): MemoryError: the test's"
            with breaking(method, at, ranks), fails_alike(mgsetup.ComputationError, cause):
                call()
    # This one fails in the thread that writes its shards. If that shows only when all wait for
    # the disk, all raise its error, and none is singled out.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mgsetup.pipeline.committer.PATIENCE_WITH_LOST_RANKS", 0.2)
        if WORLD.rank == 2:
            patch.setattr("mgsetup.storage.checkpoint.Checkpoint.commit", fill_the_disk_at_last)
        with fails_alike(mgsetup.ComputationError, "^(rank 2: )?OSError: .*No space"):
            making({**SETTINGS, "output": next(outputs)})
    assert_still_solves(m)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
    WORLD.Barrier()
    print("all is well")
