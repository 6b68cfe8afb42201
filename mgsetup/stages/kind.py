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
from mgsetup.storage.checkpoint import Checkpoint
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
        """For a kind with labels, `level` counts those."""
        own = self.kinds[kind]
        label = own.labels(self.setup)[level] if own.labels else ""
        name = own.stage_name(level, target, label)
        if name not in self.defined:
            inputs, settings = own.define(self, level, target)
            uses = [used for used in own.uses if self.kinds[used].wanted(self.setup)]
            self.defined[name] = Stage(
                name=name,
                kind=kind,
                level=0 if label else level,
                target=target,
                key=fingerprint([KEY_VERSION, kind, [stage.key for stage in inputs], settings]),
                inputs=tuple(stage.name for stage in inputs),
                settings=json.loads(json.dumps(settings)),
                label=label,
                uses=tuple(self.stage(used, 0, target).name for used in uses),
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
    """Whether fields are stored. If not, the figures that only reports use are not wanted."""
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

    def stop_if_asked(self, where: str) -> None:
        """Raises `StoppedError`."""

    def stored_part(self, stage: Stage, key: str) -> Checkpoint | None:
        """One of a stage's `parts`, if it is committed and sound."""

    def store_part(
        self, stage: Stage, key: str, slabs: Mapping[str, Slab], figures: dict[str, Any]
    ) -> Checkpoint:
        """Returns before it is committed. The stage's own checkpoint is committed after it."""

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
    is_result: bool = False
    """Its key alone says that it is right, whatever becomes of other stages. It is always stored,
    by one rank, and never dropped."""
    labels: Callable[[Setup], Sequence[str]] | None = None
    """For a kind of which the set-up file names any number."""
    uses: tuple[str, ...] = ()
    """Kinds of stage; see `Stage.uses`."""
    parts: Callable[[Mapping[str, Any]], list[str]] = lambda settings: []
    """The keys of further checkpoints in its directory, which belong to it."""
    held_vectors: Callable[[SetupRecord, Stage], int] = lambda record, stage: 0
    """Single-precision fine vectors that it holds beside a hierarchy and one solve."""
    wanted: Callable[[Setup], bool] = lambda setup: True
    objection: Callable[[Setup, Mapping[str, Any]], str] = lambda setup, diagnostics: ""
    """Why settings that are in no key rule out a stored stage with these diagnostics, if any."""

    def stage_name(self, level: int = 0, target: int = 0, label: str = "") -> str:
        which = f"-{label}" if label else f"-{level}" * self.per_level
        return self.name + which + f"@{target + 1}" * bool(target)
