"""Finds the modes that deflate the coarsest lattice. Only solves use them, and no other key."""

from math import prod

from mgsetup.config.setup import Setup
from mgsetup.kernels.records import COMPLEX_BYTES
from mgsetup.multigrid.deflation import searched_vectors
from mgsetup.stages.kind import Context, Definition, Graph, Product, StageKind
from mgsetup.workspace.arrays import rows_slab
from mgsetup.workspace.record import SetupRecord, Stage

SEARCH_COPIES = 4
"""Of the searched vectors: they and their images, before and after a rotation."""


def _define(graph: Graph, level: int, target: int) -> Definition:
    coarsest = graph.stage("coarse", len(graph.levels) - 1, target)
    return [coarsest], {"modes": graph.levels[-1].deflate}


def _compute(stage: Stage, context: Context) -> Product:
    count = stage.settings["modes"]

    def watch(converged: int) -> None:
        context.reporter.progress(stage.name, converged / count, f"{converged} of {count} modes")
        context.stop_if_asked(f"in {stage.name}")

    found = context.work.find_modes(stage.target, watch)
    values = found.singular_values
    figures = {"singular_values": values.tolist(), "converged": found.converged}
    summary = f"{count} modes, singular values {values[0]:.2g} to {values[-1]:.2g}"
    summary += f", {count - found.converged} of them rough" * (found.converged < count)
    slabs = {"modes": rows_slab(found.modes.space, found.modes.rows)}
    return Product(slabs, figures | {"rounds": found.rounds}, summary)


def _vector_bytes(record: SetupRecord, level: int) -> int:
    return prod(record.layout(level).dims) * record.field_shape(level).components * COMPLEX_BYTES


def _stored_bytes(record: SetupRecord, stage: Stage) -> int:
    return record.levels[-1].deflate * _vector_bytes(record, len(record.levels))


def _held_vectors(record: SetupRecord, stage: Stage) -> int:
    count, targets = record.levels[-1].deflate, len(record.setup.action.targets)
    coarsest = SEARCH_COPIES * searched_vectors(count) + count * (targets - 1)
    return -(-coarsest * _vector_bytes(record, len(record.levels)) // _vector_bytes(record, 0))


def _wanted(setup: Setup) -> bool:
    if not setup.level:
        return bool(setup.action.usual_modes(1))
    return any(level.deflate for level in setup.level)


KIND = StageKind(
    "deflate",
    _define,
    _compute,
    _stored_bytes,
    per_target=True,
    repeatable=False,
    held_vectors=_held_vectors,
    wanted=_wanted,
)
