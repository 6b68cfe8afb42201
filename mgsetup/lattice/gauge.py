"""A checked gauge field on the device. Every function is collective."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, prod

import numpy as np

from mgsetup.errors import InputError
from mgsetup.kernels.records import Array, GaugeLinks, HostArray
from mgsetup.lattice.field import SLAB_BYTES
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.ghost import extend
from mgsetup.storage.formats.links import FEWEST_OPEN_SLICES, UNITARITY_TOLERANCE, unitarity_fault

LINK_SITE_BYTES = 4 * 9 * 16


@dataclass(frozen=True, eq=False)
class GaugeField:
    lattice: Lattice
    links: Array
    """The rank's periodic links, complex128 (T, Z, Y, X, 4, 3, 3)."""
    unitarity_defect: float
    determinant_defect: float
    had_time_sign: bool = False
    """The links came with the antiperiodic sign built in, and it was taken out."""
    is_open: bool = False
    """The last slice's time links are zero, and the defects are those of the others."""
    _extended: dict[int, GaugeLinks] = field(default_factory=dict, init=False)

    def with_ghosts(self, depth: int = 1) -> GaugeLinks:
        """The links with ghost layers, corners included."""
        if depth not in self._extended:
            self._extended[depth] = GaugeLinks(*extend(self.lattice, self.links, depth))
        return self._extended[depth]

    @cached_property
    def plaquette(self) -> float:
        lattice = self.lattice
        local = np.array([lattice.backend.plaquette_sum(self.with_ghosts())])
        return float(lattice.comm.sum(local)[0]) / (6 * prod(lattice.dims))

    def slabs(self) -> Iterator[HostArray]:
        """The rank's links on the host, a few time slices at once. Not collective."""
        step = max(1, SLAB_BYTES // self.links[0].nbytes)
        for start in range(0, len(self.links), step):
            yield self.lattice.backend.to_host(self.links[start : start + step])


def _remove_time_sign(lattice: Lattice, links: Array) -> bool:
    """Negates the last slice's time links if all their determinants are −1."""
    is_last, signed = lattice.origin[3] + lattice.local[3] == lattice.dims[3], True
    if is_last:
        negated = lattice.backend.to_device(-links[-1, ..., 3, :, :])
        signed = lattice.backend.link_defects(negated)[1] < UNITARITY_TOLERANCE
    if not all(lattice.comm.allgather(signed)):
        return False
    if is_last:
        links[-1, ..., 3, :, :] *= -1
    return True


def _defects(lattice: Lattice, links: Array) -> tuple[float, float]:
    unitarity, determinant = np.max(lattice.comm.allgather(lattice.backend.link_defects(links)), 0)
    return float(unitarity), float(determinant)


def _defects_if_open(lattice: Lattice, links: Array) -> tuple[float, float] | None:
    last = links[-1, ..., 3, :, :]
    is_last = lattice.origin[3] + lattice.local[3] == lattice.dims[3]
    is_closed = any(lattice.comm.allgather(is_last and bool(last.any())))
    if is_closed or lattice.dims[3] < FEWEST_OPEN_SLICES:
        return None
    if is_last:
        last[...] = lattice.backend.to_device(np.eye(3, dtype=np.complex128))
    defects = _defects(lattice, links)
    if is_last:
        last[...] = 0
    return defects


def checked_gauge(lattice: Lattice, links: Array, name: str = "the gauge field") -> GaugeField:
    """Takes over the rank's links, a complex128 host or device array, or says why it cannot."""
    links = lattice.backend.to_device(links)
    unitarity, determinant = _defects(lattice, links)
    if unitarity == inf:
        raise InputError(f"{name} holds links that are not finite")
    if of_the_rest := unitarity >= 1 and _defects_if_open(lattice, links):
        unitarity, determinant = of_the_rest
    if fault := unitarity_fault(unitarity):
        raise InputError(f"{name} {fault}")
    signed = determinant > 1 and _remove_time_sign(lattice, links)
    if signed:
        unitarity, determinant = _defects(lattice, links)
    return GaugeField(lattice, links, unitarity, determinant, signed, bool(of_the_rest))


def stout_smeared(gauge: GaugeField, steps: int, weight: float) -> GaugeField:
    for _ in range(steps):
        gauge = replace(gauge, links=gauge.lattice.backend.stout(gauge.with_ghosts(), weight))
    return checked_gauge(gauge.lattice, gauge.links, "the smeared gauge field")
