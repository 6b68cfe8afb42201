"""Exchanges the links' ghosts, as deep as the stencil reaches, and stores the last slices."""

from math import prod

from mgsetup.lattice.gauge import LINK_SITE_BYTES
from mgsetup.parallel.grid import AXES
from mgsetup.stages.kind import Context, Definition, Graph, Product, StageKind
from mgsetup.workspace.arrays import boundary_slab
from mgsetup.workspace.record import SetupRecord, Stage


def _define(graph: Graph, level: int, target: int) -> Definition:
    action = graph.setup.action
    return [graph.stage(["gauge", *action.link_stages][-1])], {"depth": action.stencil.depth}


def _compute(stage: Stage, context: Context) -> Product:
    gauge, depth = context.work.gauge(), stage.settings["depth"]
    exchanged = "".join(a for a, d in zip(AXES, gauge.with_ghosts(depth).depth, strict=True) if d)
    return Product(
        {axis: boundary_slab(gauge, mu, depth) for mu, axis in enumerate(AXES)},
        {"partitioned": exchanged},
        f"exchanged in {', '.join(exchanged)}" if exchanged else "no partitioned direction",
    )


def _stored_bytes(record: SetupRecord, stage: Stage) -> int:
    depth = record.setup.action.stencil.depth
    return sum(prod(record.dims) // n * min(depth, n) for n in record.dims) * LINK_SITE_BYTES // 4


KIND = StageKind("ghost", _define, _compute, _stored_bytes)
