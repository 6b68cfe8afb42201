"""What a stage is given, and what it gives back. A stage is a function from one to the other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mgsetup.gauge import GaugeField
from mgsetup.memory import MemoryPlan
from mgsetup.stages.committer import Committer
from mgsetup.stages.status import Reporter
from mgsetup.stages.workspace import Workspace
from mgsetup.storage.shards import Slab


@dataclass(frozen=True)
class Context:
    work: Workspace
    memory: MemoryPlan
    reporter: Reporter
    committer: Committer | None
    """None when there is no output folder."""
    should_stop: Callable[[], bool]
    """This rank's own view: ranks must agree before they act on it."""
    given_gauge: GaugeField | None = None


@dataclass(frozen=True)
class Product:
    slabs: Mapping[str, Slab]
    """Streamed from the device later, by the writer thread."""
    diagnostics: dict[str, Any] = field(default_factory=dict)
    summary: str = ""
    seed: int | None = None
