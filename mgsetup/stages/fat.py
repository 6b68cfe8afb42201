"""Fat and long links, for an action that lists them among its link stages."""

from mgsetup.lattice.fat_links import fattened
from mgsetup.stages.gauge import link_bytes
from mgsetup.stages.kind import Context, Definition, Graph, Product, StageKind
from mgsetup.workspace.arrays import gauge_slab
from mgsetup.workspace.record import SetupRecord, Stage


def _define(graph: Graph, level: int, target: int) -> Definition:
    return [graph.stage("gauge")], graph.setup.action.link_stages["fat"]


def _compute(stage: Stage, context: Context) -> Product:
    work = context.work
    fat = fattened(thin := work.gauge("gauge"), **stage.settings)
    # Covariant shifts take the thin links, which can come back only from a checkpoint.
    work.gauges = {"fat": fat} if context.stores else {"gauge": thin, "fat": fat}
    slabs = {"fat": gauge_slab(fat), "long": gauge_slab(fat.long)}
    return Product(slabs, {}, f"{stage.settings['improvement']} fat and long links")


def _stored_bytes(record: SetupRecord, stage: Stage) -> int:
    return 2 * link_bytes(record, stage)


KIND = StageKind(
    "fat", _define, _compute, _stored_bytes, wanted=lambda s: "fat" in s.action.link_stages
)
