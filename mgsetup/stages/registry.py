"""The kinds of stage, in running order. Names, folders, `drop`, plans and reports follow it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, product

from mgsetup.config.setup import Setup
from mgsetup.kernels.records import Dims
from mgsetup.multigrid.settings import FullLevel
from mgsetup.stages import (
    coarse,
    deflate,
    fat,
    gauge,
    ghost,
    measure,
    null,
    smear,
    transfer,
    verify,
)
from mgsetup.stages.kind import Graph, StageKind
from mgsetup.workspace.record import Stage

KINDS: dict[str, StageKind] = {
    module.KIND.name: module.KIND
    for module in (gauge, smear, fat, ghost, null, transfer, coarse, deflate, verify, measure)
}


def directory_pattern() -> str:
    """Matches the directory of any stage that a set-up can have."""
    return "|".join(
        kind.name + (r"-[\w-]+" if kind.labels else r"-\d+" * kind.per_level)
        for kind in KINDS.values()
    )


def hierarchy_stages(stages: Iterable[Stage]) -> list[Stage]:
    """Those that make and verify the hierarchy: all but results."""
    return [stage for stage in stages if not KINDS[stage.kind].is_result]


def part_keys(stage: Stage) -> list[str]:
    return KINDS[stage.kind].parts(stage.settings)


def stage_graph(
    setup: Setup, dims: Dims, levels: Sequence[FullLevel], digests: Mapping[str, str]
) -> list[Stage]:
    """A set-up's stages in running order, each with its key."""
    graph, targets, stages = Graph(KINDS, setup, dims, levels, digests), setup.action.targets, []
    wanted = [kind for kind in KINDS.values() if kind.wanted(setup)]
    for per_level, kinds in groupby(wanted, lambda kind: kind.per_level):
        for level, kind in product(range(len(levels) if per_level else 1), kinds):
            count = len(targets) if kind.per_target else 1
            numbers = range(len(kind.labels(setup))) if kind.labels else [level]
            stages += [graph.stage(kind.name, *which) for which in product(numbers, range(count))]
    # One target is in memory at a time, so the one that makes the vectors goes first.
    turns = [-1 if point == setup.vector_point else turn for turn, point in enumerate(targets)]
    return sorted(stages, key=lambda s: turns[s.target] if KINDS[s.kind].per_target else -1)
