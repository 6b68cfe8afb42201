"""The Python API: build or load a hierarchy, and apply its parts to NumPy or CuPy arrays."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np

from mgsetup.config.file import load_setup, validated
from mgsetup.config.setup import Setup
from mgsetup.errors import InputError
from mgsetup.jobs.session import open_session as open_session
from mgsetup.kernels import BackendName, open_backend
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Array
from mgsetup.lattice.gauge import GaugeField, checked_gauge
from mgsetup.lattice.geometry import Lattice
from mgsetup.library.agreement import public_errors
from mgsetup.library.arrays import adopted
from mgsetup.library.multigrid import Multigrid as Multigrid
from mgsetup.parallel.grid import as_dims
from mgsetup.pipeline.loading import open_workspace
from mgsetup.pipeline.opening import run_setup
from mgsetup.storage.errors import DroppedError
from mgsetup.storage.folder import Folder
from mgsetup.workspace.fields import Workspace
from mgsetup.workspace.record import read_record


def _opened(backend: BackendName) -> Backend:
    if backend not in get_args(BackendName):
        raise InputError(f"backend must be one of {get_args(BackendName)}, not {backend!r}")
    return open_backend(backend)


def _whole(work: Workspace, target: int = 0) -> Multigrid:
    """With every field loaded, so that it needs its folder no longer."""
    work.cycle(target)
    return Multigrid(work, target)


def _gauge_field(links: Array, backend: Backend) -> GaugeField:
    links = adopted(links, backend, "gauge")
    if links.shape[4:] != (4, 3, 3) or not links.size:
        raise InputError(f"gauge must have the shape (T, Z, Y, X, 4, 3, 3), not {links.shape}")
    lattice = Lattice(as_dims(links.shape[3::-1]), backend)
    return checked_gauge(lattice, links.astype(np.complex128, order="C"))


def build(
    setup: str | os.PathLike[str] | Mapping[str, Any],
    *,
    gauge: Array | None = None,
    backend: BackendName = "auto",
) -> Multigrid:
    """Runs or resumes a set-up in this process, without Prefect.

    `setup` is a set-up file, or a mapping with the same keys; a mapping without `output` stores
    nothing. `gauge` gives the links as an array (T, Z, Y, X, 4, 3, 3), in place of a file.
    Of a list of masses, the result is the first one's.
    """
    with public_errors():
        settings = (
            validated(Setup, setup) if isinstance(setup, Mapping) else load_setup(Path(setup))
        )
        device = _opened(backend)
        field = None if gauge is None else _gauge_field(gauge, device)
        try:
            multigrid = _whole((session := run_setup(settings, device, gauge=field)).work)
        except DroppedError:
            session = run_setup(settings, device, gauge=field, restore=True)
            multigrid = _whole(session.work)
    for text in session.reporter.status.warnings:
        warnings.warn(text, stacklevel=2)
    return multigrid


def load(
    folder: str | os.PathLike[str], *, target: int = 1, backend: BackendName = "auto"
) -> Multigrid:
    """A finished set-up. `target` picks one of a list of masses, counting from 1."""
    with public_errors():
        path = Path(folder).expanduser()
        index = read_record(Folder(path)).target_index(target)
        return _whole(open_workspace(path, _opened(backend), target=index), index)
