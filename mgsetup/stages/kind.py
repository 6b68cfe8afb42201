"""What a kind of stage is: how it enters the graph, what it is given, and what it gives back."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Protocol

from mgsetup.actions.protocol import Point
from mgsetup.config.setup import Setup
from mgsetup.kernels.records import Dims, Precision
from mgsetup.lattice.gauge import GaugeField
from mgsetup.multigrid.settings import FullLevel
from mgsetup.operators.protocol import Operator
from mgsetup.solvers.state import IterationState
from mgsetup.storage.documents import fingerprint
from mgsetup.storage.shards import Slab
from mgsetup.workspace.fields import Workspace
from mgsetup.workspace.progress import Reporter
from mgsetup.workspace.record import SetupRecord, Stage

KEY_VERSION = 1
"""Not the format's version: another way to store the same field changes no key."""

Definition = tuple[Sequence[Stage], Mapping[str, Any]]
"""A stage's inputs, and the settings that change its result. Its key hashes both.

Back end, grid, batch size, forced partitions and link compression change only the rounding.
"""


@dataclass
class Graph:
    """A set-up whose stages are being defined."""

    kinds: Mapping[str, "StageKind"]
    setup: Setup
    dims: Dims
    levels: Sequence[FullLevel]
    digests: Mapping[str, str]
    """Identify the outside content that a stage reads, by its name."""
    defined: dict[str, Stage] = field(default_factory=dict)

    def stage(self, kind: str, level: int = 0, target: int = 0) -> Stage:
        name = self.kinds[kind].stage_name(level, target)
        if name not in self.defined:
            inputs, settings = self.kinds[kind].define(self, level, target)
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

    def operator_settings(self, point: Point, level: int) -> dict[str, Any]:
        settings = self.setup.action.key_settings(point, self.levels[:level])
        return {**settings, "coarsening": self.setup.coarsening} if level else settings


@dataclass
class Attempt:
    """How far a stage has come, beyond its iteration's own state."""

    batch: int
    failed_seeds: list[int]


class Remedy(IntEnum):
    """What is done to vectors from another set-up, each when the one before has solved badly."""

    AS_TOLD = 0
    REFRESHED = 1
    ANEW = 2


class Context(Protocol):
    """The session, as a stage sees it. Its methods are collective."""

    work: Workspace
    reporter: Reporter
    given_gauge: GaugeField | None
    stores: bool
    """If not, the figures that only reports use are not wanted."""
    writes_behind: bool
    """The fields of earlier stages may still be on their way to the disk."""

    @property
    def remedy(self) -> Remedy: ...

    def resume(
        self, stage: Stage, operator: Operator, precision: Precision
    ) -> tuple[IterationState | None, Attempt]:
        """From the newest part-way checkpoint that can serve, or from the start."""

    def after_step(self, stage: Stage, state: IterationState, attempt: Attempt, step: int) -> None:
        """Saves part-way when it is time. When asked to stop, saves and raises `StoppedError`."""

    def judged(self, stage: Stage, iterations: float) -> dict[str, int]:
        """Figures on a solve's quality. Does not return if the session tries a further remedy."""


@dataclass(frozen=True)
class Product:
    slabs: Mapping[str, Slab]
    """Streamed from the device later, by the writer thread."""
    diagnostics: dict[str, Any] = field(default_factory=dict)
    summary: str = ""
    seed: int | None = None


@dataclass(frozen=True)
class StageKind:
    name: str
    define: Callable[[Graph, int, int], Definition]
    """For a level and a target."""
    compute: Callable[[Stage, Context], Product]
    stored_bytes: Callable[[SetupRecord, Stage], int]
    per_level: bool = False
    per_target: bool = False
    sets_up: bool = True
    """It builds the hierarchy, and does not just use it."""
    repeatable: bool = True
    """The same inputs give the same result but for rounding, on any device and grid."""
    wanted: Callable[[Setup], bool] = lambda setup: True
    objection: Callable[[Setup, Mapping[str, Any]], str] = lambda setup, diagnostics: ""
    """Why settings that are in no key rule out a stored stage with these diagnostics, if any."""

    def stage_name(self, level: int = 0, target: int = 0) -> str:
        return self.name + f"-{level}" * self.per_level + f"@{target + 1}" * bool(target)
