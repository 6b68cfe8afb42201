"""What DDalphaAMG keeps between calls, and its systems. Methods run within `Host.call`."""

from collections.abc import Sequence
from functools import cached_property
from math import prod, sqrt
from typing import Any

import numpy as np

from mgsetup.capi.ddalphaamg.settings import action_table, defaults, level_tables
from mgsetup.capi.host import GAMMA_5, GAMMA_Y, LINK_NUMBERS, Fields, Host
from mgsetup.capi.placement import Placement
from mgsetup.capi.solver import Solver
from mgsetup.capi.structures import Init, Parameters
from mgsetup.config.file import validated
from mgsetup.config.setup import Setup
from mgsetup.errors import ComputationError, InputError
from mgsetup.kernels.records import Array, HostArray
from mgsetup.lattice.gauge import GaugeField
from mgsetup.library.multigrid import Inversion, Multigrid

SITE = 4, 3
STEPS_PER_PASS = 16
"""Of refreshing, for each of DDalphaAMG's set-up iterations."""
OPERATOR_NORM = 8
TIGHTEST, LOOSEST = 1e-15, 0.5


def _complex_offsets(doubles: HostArray, name: str) -> HostArray:
    if (doubles % 2).any():
        raise InputError(f"{name} must give even offsets")
    return doubles.astype(np.int64).ravel() // 2


def _inverted(multigrid: Multigrid, source: Array, tolerance: float, **options: Any) -> Inversion:
    # tmLQCD divides an absolute precision by the source's norm, which may be 0.
    tolerance = min(max(tolerance, TIGHTEST), LOOSEST) if tolerance > 0 else tolerance
    return multigrid.invert(source, tolerance=tolerance, **options)


class Library:
    """Its fields are (T, Z, Y, X, 4, 3), with an axis for the flavour before spin in a doublet."""

    def __init__(self, host: Host, init: Init, seed: int) -> None:
        self.host, self._init, self._seed = host, init, seed
        self.parameters, self.levels = defaults(init, host.lattice.shape)
        self.gauge: GaugeField | None = None
        self.passes = 0
        self._table: HostArray | None = None
        self._shapes = self.parameters
        """Those with which the vectors were made."""
        self._solver = Solver(host, self._settings(self.parameters, self.parameters))

    def _settings(self, parameters: Parameters, shapes: Parameters, flavours: int = 1) -> Setup:
        had_sign = bool(self.gauge and self.gauge.had_time_sign)
        action = action_table(self._init, parameters, flavours, had_sign)
        levels = level_tables(parameters, shapes, self.levels)
        return validated(Setup, {"action": action, "level": levels, "seed": self._seed})

    def check(self) -> None:
        """Raises what the parameters would make a later call raise."""
        Solver(self.host, self._settings(self.parameters, self.parameters))

    def set_offsets(self, table: HostArray) -> None:
        """A row for each site: its offset in doubles, and those of its links for t, z, y, x."""
        self._table = table
        for name in ("links", "fields"):
            vars(self).pop(name, None)

    @cached_property
    def links(self) -> Placement:
        if self._table is not None and self.parameters.conf_index_fct:
            offsets = _complex_offsets(self._table[:, :0:-1], "conf_index_fct")
        else:
            offsets = LINK_NUMBERS * np.arange(4 * self.host.lattice.volume).reshape(-1, 4)[:, ::-1]
        return self.host.placement(offsets, LINK_NUMBERS, 1, "link")

    @cached_property
    def fields(self) -> Fields:
        offsets = None
        if self._table is not None and self.parameters.vector_index_fct:
            offsets = _complex_offsets(self._table[:, 0], "vector_index_fct")
        return Fields(self.host, offsets, SITE, spin_map=GAMMA_Y)

    @cached_property
    def _odd_sites(self) -> Array:
        mask = np.zeros(self.host.lattice.volume)
        mask[self.host.sites_of(1)] = 1
        return self.host.backend.to_device(mask[:, None])

    def read(self, addresses: Sequence[int], name: str) -> Array:
        """From an address for each flavour."""
        flavours = [self.fields.read(address, name) for address in addresses]
        return np.stack(flavours, 4) if len(flavours) > 1 else flavours[0]

    def write(self, addresses: Sequence[int], field: Array) -> None:
        flavours = field.reshape(self.host.lattice.volume, len(addresses), -1)
        for flavour, address in enumerate(addresses):
            self.fields.write(address, "out", flavours[:, flavour])

    @property
    def has_vectors(self) -> bool:
        return self._solver.has_vectors

    def free(self) -> None:
        self._solver.free()

    def _current(self, parameters: Parameters, flavours: int = 1) -> Solver:
        if self.gauge is None:
            raise InputError("DDalphaAMG_set_configuration has not succeeded")
        if not self.has_vectors:
            self._shapes = Parameters.from_buffer_copy(parameters)
        self._solver.change(self._settings(parameters, self._shapes, flavours))
        self._solver.gauge = self.gauge
        return self._solver

    def set_up(self) -> None:
        self.free()
        self._current(self.parameters).set_up()
        self.passes = max(1, self.parameters.setup_iterations[0])

    def refresh(self, passes: int) -> None:
        self._current(self.parameters).multigrid(STEPS_PER_PASS * passes)
        self.passes = max(1, self.passes + passes)

    def multigrid(self, parameters: Parameters, flavours: int = 1) -> Multigrid:
        return self._current(parameters, flavours).multigrid()

    def apply(self, field: Array) -> Array:
        return self.multigrid(self.parameters).apply(field) / (2 * self.parameters.kappa)

    def _mirrored(self, field: Array) -> Array:
        """G: γ5, and τ1 for a doublet."""
        flavours = field.reshape(self.host.lattice.volume, -1, *SITE)
        return self.host.spin_mapped(flavours[:, ::-1], GAMMA_5).reshape(field.shape)

    def _norm(self, field: Array) -> float:
        return sqrt(self.host.ranks.sum(np.array([float((abs(field) ** 2).sum())]))[0])

    def solve(
        self,
        system: str,
        parameters: Parameters,
        source: Array,
        tolerance: float,
        guess: Array | None = None,
    ) -> Inversion:
        multigrid = self.multigrid(parameters, prod(source.shape[4:-2]))
        if not system.startswith("squared"):
            return _inverted(multigrid, source, tolerance, guess=guess)

        def kept(field: Array) -> Array:
            if system == "squared":
                return field
            return (field.reshape(len(self._odd_sites), -1) * self._odd_sites).reshape(field.shape)

        # D(−) = G D(+)† G, so no sign has to change. G comes twice, so its own sign drops out.
        source = kept(self._mirrored(source))
        first = _inverted(multigrid, source, tolerance / 2)
        length, source = self._norm(source), kept(first.field)
        iterations, residual, coarsest = first.iterations, first.residual, first.coarsest_iterations
        del first
        # D multiplies the second residual on its way into that of the squared system.
        share = length / (OPERATOR_NORM * (self._norm(source) or 1)) or 1
        try:
            wanted = max(tolerance - residual, TIGHTEST) * share
            second = _inverted(multigrid, source, wanted, dagger=True)
        except ComputationError:
            # Rounding forbids that much. DDalphaAMG, too, then reports success within `tolerance`.
            second = _inverted(multigrid, source, tolerance, dagger=True)
        iterations, coarsest = iterations + second.iterations, coarsest + second.coarsest_iterations
        return Inversion(self._mirrored(second.field), iterations, second.residual, coarsest)
