"""A set-up's stages in running order, each with its key.

A key hashes the keys of the stage's inputs and the settings that change its result. Back end,
grid, batch size, forced partitions and link compression change only the rounding and are in no key.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, product
from typing import Any

from mgsetup.actions.protocol import Point
from mgsetup.config.setup import Setup
from mgsetup.kernels.records import Dims
from mgsetup.multigrid.settings import FullLevel
from mgsetup.stages.registry import KINDS
from mgsetup.storage.documents import fingerprint
from mgsetup.workspace.record import Stage

KEY_VERSION = 1
"""Not the format's version: another way to store the same field changes no key."""


@dataclass
class _Graph:
    """See `Graph`."""

    setup: Setup
    dims: Dims
    levels: Sequence[FullLevel]
    digests: Mapping[str, str]
    defined: dict[str, Stage] = field(default_factory=dict)

    def stage(self, kind: str, level: int = 0, target: int = 0) -> Stage:
        name = KINDS[kind].stage_name(level, target)
        if name not in self.defined:
            inputs, settings = KINDS[kind].define(self, level, target)
            self.defined[name] = Stage(
                name=name,
                kind=kind,
                level=level,
                target=target,
                key=fingerprint([KEY_VERSION, kind, [stage.key for stage in inputs], settings]),
                inputs=tuple(stage.name for stage in inputs),
                settings=json.loads(json.dumps(settings)),
            )
        return self.defined[name]

    def digest(self, kind: str, level: int = 0) -> str | None:
        return self.digests.get(KINDS[kind].stage_name(level))

    def operator_settings(self, point: Point, level: int) -> dict[str, Any]:
        settings = self.setup.action.key_settings(point, self.levels[:level])
        return {**settings, "coarsening": self.setup.coarsening} if level else settings


def stage_graph(
    setup: Setup, dims: Dims, levels: Sequence[FullLevel], digests: Mapping[str, str]
) -> list[Stage]:
    """`digests` identifies the outside content that a stage reads, by stage name."""
    graph, targets, stages = _Graph(setup, dims, levels, digests), setup.action.targets, []
    wanted = [kind for kind in KINDS.values() if kind.wanted(setup)]
    for per_level, kinds in groupby(wanted, lambda kind: kind.per_level):
        for level, kind in product(range(len(levels) if per_level else 1), kinds):
            count = len(targets) if kind.per_target else 1
            stages += [graph.stage(kind.name, level, target) for target in range(count)]
    # One target is in memory at a time, so the one that makes the vectors goes first.
    turns = [-1 if point == setup.vector_point else turn for turn, point in enumerate(targets)]
    return sorted(stages, key=lambda s: turns[s.target] if KINDS[s.kind].per_target else -1)
