"""A C program's ranks, lattice and conventions. Fields come from here in ours, on the device."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from math import prod
from typing import Any

import numpy as np

from mgsetup.api import team_of
from mgsetup.capi.memory import Copier
from mgsetup.capi.placement import Placement
from mgsetup.errors import InputError
from mgsetup.jobs.place import launched_local_rank
from mgsetup.kernels import BackendName
from mgsetup.kernels.guest import CpuGuest
from mgsetup.kernels.records import Array, HostArray
from mgsetup.lattice.boundary import Boundary
from mgsetup.lattice.gauge import GaugeField, checked_gauge
from mgsetup.lattice.geometry import Flags, Lattice
from mgsetup.library.agreement import agreed, public_call
from mgsetup.library.team import four_numbers
from mgsetup.parallel.comm import own_cores

SpinMap = tuple[int, tuple[int, int, int, int]]
"""A step through the spins, and signs. Each of these is its own inverse."""
GAMMA_5: SpinMap = 1, (1, 1, -1, -1)
GAMMA_Y: SpinMap = -1, (-1, 1, 1, -1)
LINK_NUMBERS = 9


class Host:
    def __init__(
        self,
        comm: Any,
        dims: Sequence[int],
        grid: Sequence[int],
        coords: Sequence[int] | None,
        *,
        backend: BackendName = "auto",
        gpu: int | None = None,
        threads: int = 0,
        forced_partition: Flags = (False, False, False, False),
    ) -> None:
        """Collective."""
        self.team = team_of(
            "create", backend, comm, grid, coords, lambda: (gpu, launched_local_rank())
        )
        self.ranks, checked_grid, self.backend = self.team
        with self.call():
            with agreed(self.ranks, "create") as same:
                same["dims"] = sizes = four_numbers(dims, "dims", 1)
                assert sizes and checked_grid
                self.lattice = Lattice(
                    sizes, self.backend, self.ranks, checked_grid, forced_partition
                )
            cores = own_cores(self.ranks)
        threads = min(threads, cores) if threads > 0 else cores
        if isinstance(self.backend, CpuGuest):
            self.backend.share_cores(threads)
        self._copier = Copier(self.backend, threads)

    def call(self) -> AbstractContextManager[None]:
        """An error within it, on any rank, is raised on all."""
        return public_call(self.ranks, self.backend)

    def placement(self, offsets: HostArray, length: int, stride: int, kind: str) -> Placement:
        return Placement(self.backend, self._copier, offsets, length, stride, kind)

    def gauge(
        self, placement: Placement, address: int, on_device: bool, phases: Boundary | None = None
    ) -> GaugeField:
        """Periodic links, from the program's, which `phases` have multiplied. Collective."""
        lattice = self.lattice
        links = placement.read(address, on_device, "links").reshape(*lattice.shape, 4, 3, 3)
        for mu, factors in enumerate(phases.link_factors(lattice.dims) if phases else ()):
            is_last = lattice.coordinate(mu) == lattice.dims[mu] - 1
            undoing = np.where(is_last, factors[1], factors[0]).conj()[..., None, None]
            links[..., mu, :, :] *= self.backend.to_device(undoing)
        return checked_gauge(lattice, links)

    def spin_mapped(self, values: Array, spin_map: SpinMap | None) -> Array:
        """Of an array whose entries run through four spins of three colours, again and again."""
        if spin_map is None:
            return values
        step, signs = spin_map
        factors = self.backend.to_device(np.array(signs, float)[:, None])
        return (values.reshape(-1, 4, 3)[:, ::step] * factors).reshape(values.shape)

    def sites_of(self, parity: int) -> HostArray:
        """Their lexicographic indices."""
        if not self.lattice.bipartite:
            raise InputError("a system on one parity needs even extents")
        return np.flatnonzero(self.lattice.parity == parity)


class Fields:
    """The program's fields of one shape, on all sites or on one parity."""

    def __init__(
        self,
        host: Host,
        offsets: HostArray | None,
        axes: Sequence[int],
        stride: int = 1,
        spin_map: SpinMap | None = None,
        parity: int | None = None,
    ) -> None:
        """Without `offsets`, sites are lexicographic and have no gaps."""
        self._host, self._spin_map, self._sites = host, spin_map, None
        offsets = prod(axes) * np.arange(host.lattice.volume) if offsets is None else offsets
        self._shape = (*host.lattice.shape, *axes)
        if spin_map and tuple(axes[-2:]) != (4, 3):
            raise InputError(f"a spin map needs four spins, and a site has the shape {tuple(axes)}")
        if parity is not None:
            sites = host.sites_of(parity)
            offsets, self._sites = offsets[sites], host.backend.to_device(sites)
        self._placement = host.placement(offsets, prod(axes), stride, "site")

    def read(self, address: int | None, name: str, on_device: bool = False) -> Array:
        host = self._host
        values = host.spin_mapped(self._placement.read(address, on_device, name), self._spin_map)
        if self._sites is not None:
            whole = host.backend.empty((host.lattice.volume, values.shape[1]), np.complex128)
            whole.fill(0)
            whole[self._sites], values = values, whole
        return values.reshape(self._shape)

    def read_batch(self, addresses: HostArray, name: str, on_device: bool) -> Array:
        batch = self._host.backend.empty((len(addresses), *self._shape), np.complex128)
        for index, address in enumerate(addresses.tolist()):
            batch[index] = self.read(address, name, on_device)
        return batch

    def write(self, address: int | None, name: str, field: Array, on_device: bool = False) -> None:
        values = field.reshape(self._host.lattice.volume, -1)
        values = values if self._sites is None else values[self._sites]
        values = self._host.spin_mapped(values, self._spin_map)
        self._placement.write(address, on_device, name, values)
