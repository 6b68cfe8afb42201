"""A hierarchy that follows a program's links and settings. Every method is collective.

HMC changes mu before nearly every solve and the links every few, so changes wait for the solve
that needs them, and cost one coarsening together. Methods run within `Host.call`.
"""

import gc
import warnings
from collections.abc import Mapping
from copy import copy
from typing import Any

from mgsetup.api import whole_setup
from mgsetup.capi.host import Host
from mgsetup.config.levels import fitting_grid, full_levels
from mgsetup.config.setup import Setup
from mgsetup.errors import InputError
from mgsetup.lattice.gauge import GaugeField
from mgsetup.library.agreement import agreed
from mgsetup.library.changes import changed_action
from mgsetup.library.multigrid import Multigrid
from mgsetup.library.updating import updated
from mgsetup.multigrid.solve import fields_that_fit
from mgsetup.parallel.grid import spell
from mgsetup.pipeline.opening import local_session
from mgsetup.pipeline.session import Session
from mgsetup.stages.registry import KINDS
from mgsetup.workspace.fields import Workspace

HOST_FIELDS = 6
"""Single-precision quark fields: a source, a guess and a solution in double precision."""


class Solver:
    def __init__(self, host: Host, settings: Setup) -> None:
        self._host = host
        self.gauge: GaugeField | None = None
        self._made: tuple[Workspace, Multigrid] | None = None
        self.change(settings)

    def change(self, settings: Setup) -> None:
        """They must suit the present vectors, if there are any."""
        lattice = self._host.lattice
        with agreed(lattice.comm, "a change of settings") as same:
            if settings.dims not in (None, lattice.dims):
                raise InputError(f"the lattice is {spell(lattice.dims)}, which is not `dims`")
            levels = tuple(full_levels(settings, lattice.dims))
            fitting_grid(lattice.dims, levels, lattice.comm.size, lattice.grid)
            same.update(settings.model_dump(mode="json"))
        self.settings, self._levels = settings, levels

    @property
    def has_vectors(self) -> bool:
        return self._made is not None

    @property
    def normalisation(self) -> float:
        """M / D."""
        return self.settings.action.normalisation(self.settings.action.targets[0])

    def change_action(self, changes: Mapping[str, Any]) -> None:
        action = changed_action(self.settings, self.settings.action.targets[0], changes)
        self.change(self.settings.model_copy(update={"action": action}))

    def _links(self) -> GaugeField:
        if self.gauge is None:
            raise InputError("there are no links yet")
        return self.gauge

    def _keep(self, work: Workspace) -> None:
        work.prepare()
        work.gauges["gauge"] = self._links()
        # Or a rank that has failed just now would differ from the others in the next call.
        self._host.ranks.allgather(None)
        self._made = work, Multigrid(work)

    def _session(self) -> Session:
        settings = self.settings
        if settings.output or settings.vectors.start_from:
            return whole_setup(settings, self._host.team, self._links())
        # With nothing to store or repair, verifying would only repeat what each solve shows.
        with local_session(settings, gauge=self._links()) as session:
            for stage in session.work.record.stages:
                if KINDS[stage.kind].sets_up:
                    session.run(stage.name)
        return session

    def free(self) -> None:
        self._made = None

    def set_up(self) -> None:
        self._links()
        self.free()
        gc.collect()
        session = self._session()
        self._keep(session.work)
        # HMC's further set-ups would fill the disk.
        self.settings = self.settings.model_copy(update={"output": None})
        for text in session.reporter.status.warnings:
            warnings.warn(text, stacklevel=1)

    def sources_that_fit(self) -> int:
        """At least one, after `multigrid`."""
        assert self._made
        work, action = self._made[0], self._made[0].action
        each = action.footprint(has_half=True).solve_fields
        each += -(-HOST_FIELDS * action.quark_shape.components // action.shape.components)
        return max(1, fields_that_fit(work.operator(0, action.targets[0])) // each)

    def multigrid(self, refresh_steps: int = 0) -> Multigrid:
        """For the present links and action. If there are no vectors, it makes them."""
        if self._made is None:
            self.set_up()
            return self.multigrid()
        work, action, gauge = self._made[0], self.settings.action, self._links()
        new_links = None if gauge is work.gauges["gauge"] else gauge
        is_same = action.effective_settings() == work.action.effective_settings()
        if work.record.levels != self._levels:
            work, is_same = copy(work), False
            work.record = work.record.model_copy(update={"levels": self._levels})
        if new_links or refresh_steps or not is_same:
            self._keep(updated(work, action, new_links, refresh_steps))
        return self._made[1]
