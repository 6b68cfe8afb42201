"""A set-up's stages in running order, each with its key.

A key hashes the keys of the stage's inputs and the settings that change its result. Back end,
grid, batch size, forced partitions and link compression change only the rounding and are in no key.

With a list of masses, the coarse and verify stages of the second are named `coarse-0@2`,
`verify@2`, and so on. They share the directories of the first.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from mgsetup.config import Point, Setup
from mgsetup.config_levels import FullLevel
from mgsetup.kernels.records import Dims
from mgsetup.storage.documents import FORMAT_VERSION, Document, fingerprint

Kind = Literal["gauge", "smear", "ghost", "null", "transfer", "coarse", "verify"]


class Stage(Document):
    name: str
    kind: Kind
    level: int
    target: int
    """The index into `Setup.targets`."""
    key: str
    inputs: tuple[str, ...]
    settings: dict[str, Any]

    @property
    def directory(self) -> str:
        return self.name.partition("@")[0]


def stage_name(kind: Kind, level: int = 0, target: int = 0) -> str:
    name = f"{kind}-{level}" if kind in ("null", "transfer", "coarse") else kind
    return f"{name}@{target + 1}" if target else name


def _stage(
    kind: Kind,
    inputs: Sequence[Stage],
    settings: Mapping[str, Any],
    level: int = 0,
    target: int = 0,
) -> Stage:
    return Stage(
        name=stage_name(kind, level, target),
        kind=kind,
        level=level,
        target=target,
        key=fingerprint([FORMAT_VERSION, kind, [stage.key for stage in inputs], settings]),
        inputs=tuple(stage.name for stage in inputs),
        settings=json.loads(json.dumps(settings)),
    )


def _operator_settings(setup: Setup, finer: Sequence[FullLevel], point: Point) -> dict[str, Any]:
    """What defines the operator that is left after coarsening the `finer` levels."""
    settings = setup.action.at(point)
    if finer:
        settings["coarsening"] = setup.coarsening
        settings["mu_factors"] = [level.mu_factor if point.mu else 1.0 for level in finer]
    return settings


def _null_settings(
    setup: Setup, levels: Sequence[FullLevel], number: int, digest: str | None
) -> dict[str, Any]:
    level = levels[number]
    if level.quda_file:
        return {"vectors": level.vectors, "imported": digest}
    settings = {
        **_operator_settings(setup, levels[:number], setup.vector_point),
        **level.model_dump(include={"vectors", "method", "tolerance", "max_iterations"}),
        "seed": setup.seed,
    }
    if digest:
        settings |= {"started_from": digest, "refresh_steps": setup.vectors.refresh_steps}
    return settings


def stage_graph(
    setup: Setup, dims: Dims, levels: Sequence[FullLevel], digests: Mapping[str, str]
) -> list[Stage]:
    """`digests` identifies the outside content that a stage reads, by stage name."""
    head = [_stage("gauge", [], {"content": digests["gauge"], "dims": dims})]
    if setup.action.stout_steps:
        smearing = setup.action.model_dump(include={"stout_steps", "stout_weight"})
        head.append(_stage("smear", head[-1:], smearing))
    head.append(_stage("ghost", head[-1:], {"depth": 1}))

    pairs: list[tuple[Stage, Stage]] = []
    for number, level in enumerate(levels):
        settings = _null_settings(setup, levels, number, digests.get(stage_name("null", number)))
        null = _stage("null", [pairs[-1][1] if pairs else head[-1]], settings, number)
        pairs.append((null, _stage("transfer", [null], {"block": level.block}, number)))

    def chain(target: int) -> list[Stage]:
        stages: list[Stage] = []
        for number, (_, transfer) in enumerate(pairs):
            settings = _operator_settings(setup, levels[: number + 1], setup.targets[target])
            stages.append(_stage("coarse", [transfer, *stages[-1:]], settings, number, target))
        return [*stages, _stage("verify", stages[-1:], {}, target=target)]

    # One mass is in memory at a time, so the one that makes the vectors goes first.
    chains = {point: chain(target) for target, point in enumerate(setup.targets)}
    own = chains.pop(setup.vector_point, [])
    body = [stage for number, pair in enumerate(pairs) for stage in (*pair, *own[number:][:1])]
    return [*head, *body, *own[-1:], *(stage for stages in chains.values() for stage in stages)]
