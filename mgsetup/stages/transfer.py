"""Orthonormalises a level's vectors in each block.

Only the triangular factors are stored: V is as large as the vectors and follows from them.
"""

from math import prod
from typing import Any

from mgsetup.kernels.records import COMPLEX_BYTES
from mgsetup.multigrid.diagnostics import transfer_figures
from mgsetup.parallel.grid import spell
from mgsetup.stages.kind import Context, Definition, Graph, Product, StageKind
from mgsetup.workspace.arrays import field_slab
from mgsetup.workspace.record import SetupRecord, Stage


def _define(graph: Graph, level: int, target: int) -> Definition:
    return [graph.stage("null", level)], {"block": graph.levels[level].block}


def _compute(stage: Stage, context: Context) -> Product:
    work = context.work
    fresh = work.new_vectors.pop(stage.level, None)
    in_place = not (fresh and context.writes_behind)
    transfer = work.orthonormalise(stage.level, fresh or work.stored_vectors(stage.level), in_place)
    figures: dict[str, Any] = {"passes": transfer.passes, "smallest_pivot": transfer.smallest_pivot}
    if context.stores:
        with work.stopwatch.counting("diagnostic_seconds"):
            figures |= transfer_figures(transfer)
    slabs = {"factors": field_slab(transfer.coarse, transfer.factor)}
    return Product(slabs, figures, f"{spell(transfer.blocking.block)} blocks")


def _stored_bytes(record: SetupRecord, stage: Stage) -> int:
    dims, shape, _ = record.layout(stage.level + 1)
    return prod(dims) * shape.components * record.levels[stage.level].vectors * COMPLEX_BYTES


KIND = StageKind("transfer", _define, _compute, _stored_bytes, per_level=True)
