"""Builds the operator below a level. It stores Y and X, from which X⁻¹ and Ŷ are rebuilt."""

from math import prod

from mgsetup.kernels.records import COMPLEX_BYTES
from mgsetup.multigrid.diagnostics import link_decay
from mgsetup.parallel.grid import spell
from mgsetup.stages.kind import Context, Definition, Graph, Product, StageKind
from mgsetup.workspace.arrays import matrix_slab
from mgsetup.workspace.record import SetupRecord, Stage


def _define(graph: Graph, level: int, target: int) -> Definition:
    finer = [graph.stage("coarse", level - 1, target)] if level else []
    settings = graph.operator_settings(graph.setup.action.targets[target], level + 1)
    return [graph.stage("transfer", level), *finer], settings


def _compute(stage: Stage, context: Context) -> Product:
    work = context.work

    def watch(done: int, waves: int) -> None:
        context.reporter.progress(stage.name, done / waves, f"{done} of {waves} plane waves")
        context.stop_if_asked(f"in {stage.name}")

    operator, links = work.coarsen(stage.level, work.action.targets[stage.target], watch)
    lattice, diagnostics = operator.lattice, {}
    if context.stores:
        with work.stopwatch.counting("diagnostic_seconds"):
            diagnostics["singular_values"] = link_decay(lattice, links, operator.site_matrix)
    slabs = {
        "Y": matrix_slab(lattice, links, "direction"),
        "X": matrix_slab(lattice, operator.site_matrix, None),
    }
    return Product(slabs, diagnostics, f"{spell(lattice.dims)}, {links.size} components")


def _stored_bytes(record: SetupRecord, stage: Stage) -> int:
    (dims, _, stencil), shape = record.layout(stage.level + 1), record.field_shape(stage.level + 1)
    return prod(dims) * (len(stencil) + 1) * shape.components**2 * COMPLEX_BYTES


KIND = StageKind("coarse", _define, _compute, _stored_bytes, per_level=True, per_target=True)
