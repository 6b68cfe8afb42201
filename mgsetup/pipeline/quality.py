"""Judges a verifying solve. The identities hold for any vectors, so only its iterations can.

Vectors from elsewhere are compared with fresh ones: with those that their own set-up had, if that
is like ours, and else with a set-up that is made for the purpose.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import inf
from typing import Any, NamedTuple

from mgsetup.errors import InputError
from mgsetup.pipeline.reuse import StageState
from mgsetup.stages.kind import Remedy
from mgsetup.stages.registry import hierarchy_stages, stage_graph
from mgsetup.stages.verify import fallback_note
from mgsetup.storage.errors import DamageError, FormatError
from mgsetup.storage.folder import Folder
from mgsetup.storage.manifest import Provenance
from mgsetup.workspace.progress import WARNING
from mgsetup.workspace.record import SetupRecord, Stage, checkpoint_of, read_record

WORST_RATIO = 1.5
WORST_INHERITED_RATIO = 1.3
"""Leaves room for the scatter between configurations."""
PLAQUETTE_SCATTER = 1e-3
"""More than within an ensemble of large lattices. On small ones, measuring costs little."""
MANY_ITERATIONS = 60
"""Three times those of a good hierarchy at a light mass."""
FEW_ITERATIONS = 25
"""Vectors that are pinned to save set-ups are not worth one for comparison below this."""


class Yardstick(NamedTuple):
    """The iterations of fresh vectors, and how many times as many are still good."""

    iterations: int
    ratio: float = WORST_RATIO


def started_elsewhere(record: SetupRecord) -> list[Stage]:
    return [stage for stage in record.stages if "started_from" in stage.settings]


def fresh_record(record: SetupRecord) -> SetupRecord:
    """The same set-up with all vectors made from noise, where the action makes them."""
    setup = record.setup.model_copy(
        update={"vectors": record.setup.action.vectors_table(), "measure": ()}
    )
    levels = tuple(level.model_copy(update={"quda_file": None}) for level in record.levels)
    stages = stage_graph(setup, record.dims, levels, {"gauge": record.sources["gauge"].digest})
    return record.model_copy(update={"setup": setup, "levels": levels, "stages": tuple(stages)})


def needs_comparing(record: SetupRecord, iterations: float, remedy: Remedy) -> bool:
    reused = started_elsewhere(record) and remedy < Remedy.ANEW
    if reused or any(level.quda_file for level in record.levels):
        return True
    action = record.setup.action
    pinned = record.setup.vector_point != action.vector_point(action.vectors_table())
    return pinned and FEW_ITERATIONS < iterations < inf


def inherited_yardstick(record: SetupRecord, stage: Stage, links: Provenance) -> Yardstick | None:
    """That of a good `start_from` that differs only in its masses, or only in being another
    configuration of the same ensemble."""
    if record.setup.vectors.start_from is None:
        return None
    with suppress(InputError, DamageError, FormatError, OSError):
        other = read_record(folder := Folder(record.setup.vectors.start_from))
        ours, theirs = record.setup.action, other.setup.action
        point = ours.targets[stage.target]
        target = theirs.targets.index(point) if point in theirs.targets else None
        same_links = other.sources["gauge"].digest == record.sources["gauge"].digest
        manifest = checkpoint_of(folder, other.find("verify", 0, target or 0)).manifest()
        their_links = checkpoint_of(folder, other.stage("gauge")).manifest()
        plaquettes = [each.diagnostics["plaquette"] for each in (links, their_links) if each]
        is_akin = len(plaquettes) == 2 and max(plaquettes) - min(plaquettes) < PLAQUETTE_SCATTER
        if (
            manifest
            and (same_links or (is_akin and target is not None))
            and (other.levels, other.setup.coarsening) == (record.levels, record.setup.coarsening)
            and (theirs.kind, theirs.link_stages) == (ours.kind, ours.link_stages)
            and theirs.key_settings(point, other.levels) == ours.key_settings(point, record.levels)
        ):
            was_fresh = list(fresh_record(other).stages) == hierarchy_stages(other.stages)
            figures = manifest.diagnostics
            count = multigrid_iterations(figures) if was_fresh else figures.get("fresh_iterations")
            # Where multigrid races CG, good vectors may well take more.
            if count and (count <= MANY_ITERATIONS / 2 or "solver" in figures):
                return Yardstick(count, WORST_INHERITED_RATIO)
    return None


def multigrid_iterations(figures: Mapping[str, Any]) -> int | None:
    """Of a verifying solve. After a race, `iterations` are the winner's."""
    return figures.get("multigrid_iterations" if "solver" in figures else "iterations")


def complaint(name: str, figures: Mapping[str, Any]) -> list[str]:
    """A note on a verifying solve that converged, but too slowly, or not by multigrid."""
    if reason := figures.get("fallback"):
        return [fallback_note(name, reason)]
    count, fresh = figures.get("iterations", 0), figures.get("fresh_iterations")
    start = f"{WARNING}{name} takes {count} iterations"
    if fresh and count > WORST_RATIO * fresh:
        return [f"{start}, where fresh vectors take {fresh}; these are poor for this operator"]
    if count > MANY_ITERATIONS and "solver" not in figures:
        return [
            f"{start}, so the hierarchy is poor; raise effort or vectors, or use smaller blocks"
        ]
    return []


def stored_warnings(states: Iterable[StageState]) -> list[str]:
    solves = [each for each in states if each.stage.kind == "verify" and each.reusable]
    notes = (complaint(s.stage.name, s.manifest.diagnostics) for s in solves if s.manifest)
    return [note for each in notes for note in each]
