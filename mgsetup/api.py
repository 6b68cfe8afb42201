"""The Python API: build or load a hierarchy, on one rank or on those of a communicator."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from mgsetup.config.file import load_setup, validated
from mgsetup.config.setup import Setup
from mgsetup.errors import InputError
from mgsetup.jobs.place import launched_local_rank, launched_place
from mgsetup.jobs.session import open_session as open_session
from mgsetup.kernels import BackendName, open_backend
from mgsetup.kernels.guest import CpuGuest, gpu_number
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Array, Dims
from mgsetup.lattice.gauge import GaugeField, checked_gauge
from mgsetup.lattice.geometry import Lattice
from mgsetup.library.agreement import agreed, public_call
from mgsetup.library.arrays import adopted, own_links
from mgsetup.library.multigrid import Multigrid as Multigrid
from mgsetup.library.team import four_numbers, placed, ranks_of
from mgsetup.parallel.comm import Communicator, own_cores
from mgsetup.parallel.grid import as_dims, divide, spell
from mgsetup.pipeline.loading import open_workspace, require_one_backend
from mgsetup.pipeline.opening import run_setup
from mgsetup.pipeline.session import Session
from mgsetup.storage.errors import DroppedError
from mgsetup.storage.folder import Folder
from mgsetup.workspace.record import read_record


class Team(NamedTuple):
    ranks: Communicator
    """In the grid's order."""
    grid: Dims | None
    backend: Backend


@cache
def _warn_of_lone_ranks() -> None:
    warnings.warn(
        f"{launched_place().size} ranks were started, and each works alone on the whole lattice; "
        "pass comm=MPI.COMM_WORLD to divide it, or comm=MPI.COMM_SELF if that is meant",
        stacklevel=4,
    )


def _team(
    call: str, name: BackendName, comm: Any, grid: Any, coords: Any, links: Any = None
) -> Team:
    if comm is None and launched_place().size > 1:
        _warn_of_lone_ranks()
    # The launcher also counts the ranks that are outside this communicator.
    turn = 0 if comm is None else launched_local_rank()
    return team_of(call, name, comm, grid, coords, lambda: (gpu_number(links), turn))


def team_of(
    call: str,
    name: BackendName,
    comm: Any,
    grid: Any,
    coords: Any,
    gpus: Callable[[], Sequence[int | None]],
) -> Team:
    """A rank takes the first of `gpus` that is a number, or else its turn on the node."""
    ranks, order = ranks_of(comm), None
    with public_call(ranks):
        with agreed(ranks, call) as same:
            if name not in get_args(BackendName):
                raise InputError(f"backend must be one of {get_args(BackendName)}, not {name!r}")
            grid, place = four_numbers(grid, "grid", 1), four_numbers(coords, "coords", 0)
            same.update(backend=name, grid=grid, coords="none" if place is None else "some")
            choices = *gpus(), ranks.local_rank
            backend = open_backend(name, next(each for each in choices if each is not None))
        require_one_backend(backend, ranks)
        if isinstance(backend, CpuGuest):
            backend.share_cores(own_cores(ranks))
        if place is not None:
            grid, order = placed(ranks.allgather(place), grid)
    return Team(ranks_of(comm, order), grid, backend)


def _gauge_field(given: Array, settings: Setup, team: Team) -> GaugeField:
    ranks, grid, backend = team
    with agreed(ranks, "build") as same:
        links = adopted(given, backend, "gauge")
        if links.shape[4:] != (4, 3, 3) or not links.size:
            raise InputError(f"gauge must have the shape (T, Z, Y, X, 4, 3, 3), not {links.shape}")
        same["the shape of gauge"], links = links.shape, own_links(links, backend)
    local = as_dims(links.shape[3::-1])
    if grid is None and ranks.size > 1:
        if settings.dims is None:
            raise InputError("on several ranks, gauge is each rank's own part, and needs a grid")
        grid = divide(settings.dims, local, "each rank's gauge of")
    grid = grid or (1, 1, 1, 1)
    dims = as_dims(np.multiply(local, grid))
    if ranks.size > 1 and settings.dims not in (None, dims):
        raise InputError(f"the ranks' parts of gauge make {spell(dims)}, which is not `dims`")
    return checked_gauge(Lattice(dims, backend, ranks, grid, settings.forced_partition), links)


def whole_setup(settings: Setup, team: Team, gauge: GaugeField | None) -> Session:
    """Runs or resumes it, and restores the dropped fields that its hierarchy needs."""
    run = partial(run_setup, settings, team.backend, team.ranks, team.grid, gauge=gauge)
    session = run()
    try:
        session.work.prepare()
    except DroppedError:
        session = run(restore=True)
        session.work.prepare()
    return session


def _path(given: Any, name: str) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{name} must be a path, not {given!r:.60}")
    return Path(given).expanduser()


def build(
    setup: str | os.PathLike[str] | Mapping[str, Any],
    *,
    gauge: Array | None = None,
    backend: BackendName = "auto",
    comm: Any = None,
    grid: Sequence[int] | None = None,
    coords: Sequence[int] | None = None,
) -> Multigrid:
    """Runs or resumes a set-up in this process, without Prefect.

    `setup` is a set-up file, or a mapping with the same keys; a mapping without `output` stores
    nothing. `gauge` gives the rank's links as an array (T, Z, Y, X, 4, 3, 3), in place of a file.
    Of a list of masses, the result is the first one's.

    It is collective over `comm`, an mpi4py communicator. Ranks lie on `grid` with x fastest,
    unless each gives its `coords`. Both are (x, y, z, t).
    """
    team = _team("build", backend, comm, grid, coords, gauge)
    with public_call(team.ranks, team.backend):
        with agreed(team.ranks, "build") as same:
            if isinstance(setup, Mapping):
                settings = validated(Setup, setup)
            else:
                settings = load_setup(_path(setup, "setup"))
            same["the links' source"] = "a file" if gauge is None else "an array"
            same.update(settings.model_dump(mode="json"))
        field = None if gauge is None else _gauge_field(gauge, settings, team)
        session = whole_setup(settings, team, field)
    if field:
        # `update` may be asked for another smearing.
        session.work.gauges.setdefault("gauge", field)
    for text in session.reporter.status.warnings:
        warnings.warn(text, stacklevel=2)
    return Multigrid(session.work)


def load(
    folder: str | os.PathLike[str],
    *,
    target: int = 1,
    backend: BackendName = "auto",
    comm: Any = None,
    grid: Sequence[int] | None = None,
    coords: Sequence[int] | None = None,
) -> Multigrid:
    """A finished set-up, on ranks as in `build`. `target` picks one of a list of masses, from 1."""
    team = _team("load", backend, comm, grid, coords)
    with public_call(team.ranks, team.backend):
        with agreed(team.ranks, "load") as same:
            if not isinstance(target, Integral):
                raise InputError(f"target must be a whole number, not {target!r:.60}")
            record = read_record(Folder(path := _path(folder, "folder")))
            same["target"] = (index := record.target_index(int(target))) + 1
            same["the folder's key"] = record.find("verify", target=index).key
        work = open_workspace(path, team.backend, team.ranks, index, team.grid)
        work.prepare(index)
    return Multigrid(work, index)
