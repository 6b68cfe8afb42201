"""The functions of `src/mgsetup.h`. Pointers arrive as numbers."""

import os
import tomllib
import warnings
from collections.abc import Sequence
from ctypes import c_void_p
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mgsetup.capi.host import GAMMA_5, GAMMA_Y, LINK_NUMBERS, Fields, Host
from mgsetup.capi.memory import host_view, not_null
from mgsetup.capi.ranks import communicator
from mgsetup.capi.solver import Solver
from mgsetup.capi.structures import Options, System, sized
from mgsetup.config.file import validated
from mgsetup.config.setup import Setup
from mgsetup.config.text import read_toml
from mgsetup.errors import InputError
from mgsetup.kernels import BackendName
from mgsetup.kernels.guest import make_room
from mgsetup.kernels.records import HostArray
from mgsetup.lattice.boundary import Boundary
from mgsetup.library.agreement import agreed, public_call
from mgsetup.library.team import ranks_of
from mgsetup.workspace.progress import backend_notes

T = TypeVar("T")

BACKENDS: tuple[BackendName, ...] = "auto", "cpu", "cuda"
TOLERANCE = 1e-10
MOST_SOURCES = 1 << 20
MOST_AT_ONCE = 12
"""Sources that are on the device together, with their solutions."""


def _choice(number: int, choices: Sequence[T], name: str) -> T:
    if number not in range(len(choices)):
        raise InputError(f"{name} must be one of its constants in mgsetup.h, not {number}")
    return choices[number]


def _on_device(memory: int) -> bool:
    return _choice(memory, (False, True), "memory")


def _table(text: bytes | None, name: str) -> dict[str, Any]:
    if text is None:
        raise InputError(f"{name} is a null pointer")
    try:
        return tomllib.loads(text.decode())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid TOML: {error!s:.200}") from error


def _settings(options: Options) -> Setup:
    if (options.setup_file is None) == (options.setup_text is None):
        raise InputError("give one of setup_file and setup_text")
    if options.setup_file is None:
        return validated(Setup, _table(options.setup_text, "setup_text"))
    file = Path(os.fsdecode(options.setup_file))
    return validated(Setup, read_toml(file), file)


def _offsets(address: int | None, items: int, stride: int, kind: str) -> HostArray | None:
    if not address and stride != 1:
        raise InputError(f"{kind}_stride needs {kind}_offsets")
    return host_view(address, items, np.int64, kind).copy() if address else None


class _Handle:
    def __init__(self, host: Host, settings: Setup, options: Options) -> None:
        self.host, self.solver = host, Solver(host, settings)
        self.inverts_m = _choice(options.normalisation, (False, True), "normalisation")
        self.links_have_phases = bool(options.links_have_phases)
        self.undone_phases: Boundary | None = None
        self._spin_map = _choice(options.spin_map, (None, GAMMA_5, GAMMA_Y), "spin_map")
        volume, self._stride = host.lattice.volume, options.site_stride or 1
        self._offsets = _offsets(options.site_offsets, volume, self._stride, "site")
        offsets = _offsets(
            options.link_offsets, 4 * volume, stride := options.link_stride or 1, "link"
        )
        offsets = LINK_NUMBERS * np.arange(4 * volume) if offsets is None else offsets
        self.links = host.placement(offsets, LINK_NUMBERS, stride, "link")
        self._fields: dict[object, Fields] = {}

    def require_phases(self) -> None:
        """Links that came with other phases than the action's would give another operator."""
        if self.undone_phases not in (None, self.solver.settings.action.boundary):
            raise InputError("the links have the phases of an earlier boundary; set them again")

    def fields(self, parity: int | None) -> Fields:
        """Each is checked when it is first used, as the two parities may share their offsets."""
        key = axes, _ = self.solver.settings.action.quark_shape.axes, parity
        if key not in self._fields:
            layout = self._offsets, axes, self._stride, self._spin_map
            self._fields[key] = Fields(self.host, *layout, parity)
        return self._fields[key]


_handles: dict[int, _Handle] = {}
_numbers = count(1)
"""C gets these as its pointers, so that a stale one is an error and no crash."""


def _handle(number: int) -> _Handle:
    if not_null(number, "solver") not in _handles:
        raise InputError("solver has been destroyed, or is not from mgsetup_create")
    return _handles[number]


def create(result: int, comm_handle: int, options_address: int) -> None:
    ranks = ranks_of(comm := communicator(comm_handle))
    with public_call(ranks), agreed(ranks, "create"):
        not_null(result, "solver")
        options = sized(Options, options_address, "options")
        settings, backend = _settings(options), _choice(options.backend, BACKENDS, "backend")
        if settings.measure:
            raise InputError("the C library measures nothing; remove the [[measure]] tables")
        if options.gpu < 0:
            raise InputError(f"gpu must not be negative, and is {options.gpu}")
    host = Host(
        comm,
        list(options.dims),
        [ranks_along or 1 for ranks_along in options.grid],
        host_view(options.coords, 4, np.intc, "coords").tolist() if options.coords else None,
        backend=backend,
        gpu=options.gpu if backend == "cuda" else None,
        threads=options.threads,
        forced_partition=settings.forced_partition,
    )
    with host.call():
        handle = _Handle(host, settings, options)
    _handles[number := next(_numbers)] = handle
    c_void_p.from_address(result).value = number
    for note in backend_notes(backend, host.backend.name):
        warnings.warn(note, stacklevel=1)


def set_links(number: int, address: int, memory: int) -> None:
    handle = _handle(number)
    with handle.host.call():
        with agreed(handle.host.ranks, "set_links"):
            on_device = _on_device(memory)
        phases = handle.solver.settings.action.boundary if handle.links_have_phases else None
        gauge = handle.host.gauge(handle.links, address, on_device, phases)
    handle.solver.gauge, handle.undone_phases = gauge, phases
    if gauge.had_time_sign:
        text = "the links' antiperiodic sign was taken out; the action's boundary alone applies"
        warnings.warn(text, stacklevel=1)


def set_action(number: int, keys: bytes | None) -> None:
    handle = _handle(number)
    with handle.host.call():
        handle.solver.change_action(_table(keys, "keys"))


def setup(number: int, refresh_steps: int) -> None:
    handle = _handle(number)
    with handle.host.call():
        with agreed(handle.host.ranks, "setup") as same:
            if refresh_steps < 0:
                raise InputError(f"refresh_steps must be 0, 1, 2, …, not {refresh_steps}")
            same["refresh_steps"] = refresh_steps
            handle.require_phases()
        if refresh_steps:
            handle.solver.multigrid(refresh_steps)
        else:
            handle.solver.set_up()


def _addresses(address: int | None, count: int, name: str) -> HostArray:
    addresses = host_view(address, count, np.uintp, name)
    for index, each in enumerate(addresses):
        not_null(each, f"{name}[{index}]")
    return addresses


def solve(number: int, system_address: int) -> None:
    handle = _handle(number)
    with handle.host.call():
        with agreed(handle.host.ranks, "solve") as same:
            system = sized(System, system_address, "system")
            if (sources := system.count or 1) > MOST_SOURCES:
                raise InputError(f"count must be at most {MOST_SOURCES}, not {sources}")
            x, b = _addresses(system.x, sources, "x"), _addresses(system.b, sources, "b")
            on_device, parity = (
                _on_device(system.memory),
                _choice(system.sites, (None, 0, 1), "sites"),
            )
            if system.use_guess and parity is not None:
                raise InputError("use_guess needs all sites")
            handle.require_phases()
            fields = handle.fields(parity)
            same.update(count=sources, sites=system.sites)
        multigrid = handle.solver.multigrid()
        at_once = min(MOST_AT_ONCE, handle.solver.sources_that_fit())
        for first in range(0, sources, at_once):
            part = slice(first, first + at_once)
            batch = fields.read_batch(b[part], "b", on_device)
            if handle.inverts_m:
                batch /= handle.solver.normalisation
            found = multigrid.invert(
                batch,
                tolerance=system.tolerance or TOLERANCE,
                guess=fields.read_batch(x[part], "x", on_device) if system.use_guess else None,
                dagger=bool(system.dagger),
            )
            del batch
            for index, address in enumerate(x[part].tolist()):
                fields.write(address, "x", found.field[index], on_device)
            if system.iterations:
                host_view(system.iterations, sources, np.intc, "iterations")[part] = (
                    found.iterations
                )
            if system.residuals:
                host_view(system.residuals, sources, float, "residuals")[part] = found.residual
            del found


def destroy(number: int) -> None:
    if number:
        backend = _handle(number).host.backend
        del _handles[number]
        make_room(backend)
