"""A hierarchy for new links or settings, from the vectors of another. Collective."""

import warnings
from collections.abc import Callable
from contextlib import suppress

from mgsetup.actions.protocol import Action
from mgsetup.errors import InputError, NumericalError
from mgsetup.lattice.fat_links import fattened
from mgsetup.lattice.gauge import GaugeField, stout_smeared
from mgsetup.lattice.noise import noise_key
from mgsetup.multigrid.nullspace import Recipe, null_space
from mgsetup.multigrid.solve import fields_that_fit
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import relaxed_form
from mgsetup.storage.errors import DroppedError
from mgsetup.workspace.fields import Workspace

LINK_STAGES: dict[str, Callable[..., GaugeField]] = {
    "smear": lambda gauge, stout_steps, stout_weight: stout_smeared(
        gauge, stout_steps, stout_weight
    ),
    "fat": fattened,
}
"""What each kind of link stage makes of the links before it, with its settings."""
RELAXING_FIELDS = 8
"""Batches on the kept sites: the most that any method holds, and one for the halos."""


def _first_links(work: Workspace) -> GaugeField:
    with suppress(DroppedError):
        if work.folder or "gauge" in work.gauges:
            return work.gauge("gauge")
    raise InputError("the links before smearing have left memory; give them as `links`")


def _refresh(work: Workspace, level: int, steps: int) -> None:
    setup, settings = work.record.setup, work.record.levels[level]
    operator, old = work.operator(level, setup.vector_point), work.transfer(level)
    count, share = (
        settings.vectors,
        len(EvenOdd(relaxed_form(operator)).kept) / operator.lattice.volume,
    )
    taken = count * len(old.basis.sites) / operator.lattice.volume
    room = (fields_that_fit(operator) - taken) / (RELAXING_FIELDS * share)
    # Ranks of odd volume differ in their shares.
    batch = min(operator.lattice.comm.allgather(setup.batch or max(1, int(room))))
    boundary = work.action.boundary.coarsened(work.lattice(), operator.lattice)
    found = null_space(
        operator,
        Recipe(settings.method, settings.tolerance, steps, boundary),
        count,
        noise_key(setup.seed, "null", level),
        batch=min(batch, count),
        refresh=old.prolong(old.factor),
    )
    work.orthonormalise(level, found.vectors, in_place=True)


def updated(
    old: Workspace, action: Action, gauge: GaugeField | None, refresh_steps: int
) -> Workspace:
    """`old` stays as it is, and nothing is stored."""
    if gauge and gauge.determinant_defect > 1 and (why := action.phases_objection(gauge.plaquette)):
        raise InputError(why)
    gauges = None
    if gauge or action.link_stages != old.action.link_stages:
        gauges = {"gauge": (gauge := gauge or _first_links(old.branch(old.action)))}
        for kind, settings in action.link_stages.items():
            gauges[kind] = gauge = LINK_STAGES[kind](gauge, **settings)
    work = old.branch(action, gauges)
    try:
        for level in range(len(work.record.levels) if refresh_steps else 0):
            _refresh(work, level, refresh_steps)
    except NumericalError as error:
        if not action.falls_back:
            raise
        warnings.warn(f"the vectors of level {level} are not refreshed: {error}", stacklevel=1)
    return work
