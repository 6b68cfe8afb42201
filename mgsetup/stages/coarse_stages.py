"""The stages that turn a level's vectors into the next level: transfer and coarse."""

from typing import Any

from mgsetup.grid import spell
from mgsetup.multigrid.diagnostics import link_decay, transfer_figures
from mgsetup.multigrid.transfer import build_transfer
from mgsetup.stages.arrays import field_slab, matrix_slab
from mgsetup.stages.context import Context, Product
from mgsetup.stages.graph import Stage


def transfer_stage(stage: Stage, context: Context) -> Product:
    """Stores only the triangular factors: V is as large as the vectors and follows from them."""
    work, block = context.work, context.work.record.levels[stage.level].block
    vectors = work.new_vectors.pop(stage.level, None)
    being_written = vectors is not None and context.committer and not context.memory.in_place
    vectors = vectors or work.stored_vectors(stage.level)
    transfer = build_transfer(work.lattice(stage.level), vectors, block, not being_written)
    work.transfers[stage.level] = transfer
    diagnostics: dict[str, Any] = {
        "passes": transfer.passes,
        "smallest_pivot": transfer.smallest_pivot,
    }
    if context.committer:
        with work.stopwatch.counting("diagnostic_seconds"):
            diagnostics |= transfer_figures(transfer)
    slabs = {"factors": field_slab(transfer.coarse, transfer.factor)}
    return Product(slabs, diagnostics, f"{spell(block)} blocks")


def coarse_stage(stage: Stage, context: Context) -> Product:
    """Stores Y and X, from which X⁻¹ and Ŷ are rebuilt."""
    work = context.work
    operator, links = work.coarsen(stage.level, work.record.setup.targets[stage.target])
    lattice, diagnostics = operator.lattice, {}
    if context.committer:
        with work.stopwatch.counting("diagnostic_seconds"):
            diagnostics["singular_values"] = link_decay(lattice, links, operator.site_matrix)
    slabs = {
        "Y": matrix_slab(lattice, links, "direction"),
        "X": matrix_slab(lattice, operator.site_matrix, None),
    }
    return Product(slabs, diagnostics, f"{spell(lattice.dims)}, {operator.components} components")
