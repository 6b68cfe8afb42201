"""Stout smearing, for an action that lists it among its link stages."""

from mgsetup.lattice.gauge import stout_smeared
from mgsetup.stages.gauge import link_bytes, link_product
from mgsetup.stages.kind import Context, Definition, Graph, Product, StageKind
from mgsetup.workspace.record import Stage


def _define(graph: Graph, level: int, target: int) -> Definition:
    return [graph.stage("gauge")], graph.setup.action.link_stages["smear"]


def _compute(stage: Stage, context: Context) -> Product:
    work, settings = context.work, stage.settings
    smeared = stout_smeared(work.gauge("gauge"), settings["stout_steps"], settings["stout_weight"])
    work.gauges = {"smear": smeared}
    return link_product(smeared)


KIND = StageKind(
    "smear", _define, _compute, link_bytes, wanted=lambda s: "smear" in s.action.link_stages
)
