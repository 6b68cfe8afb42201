"""Times whole set-ups: from a fine operator on the device to a hierarchy, with no checkpoints."""

import gc
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from mgsetup.bench.timing import Figure
from mgsetup.config.file import validated
from mgsetup.config.setup import Setup
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.geometry import Lattice
from mgsetup.pipeline.opening import run_setup
from mgsetup.pipeline.session import Session
from mgsetup.stages.registry import KINDS
from mgsetup.storage.manifest import Provenance
from mgsetup.workspace.fields import Workspace
from mgsetup.workspace.progress import Reporter

LEVEL_STAGES = tuple(kind.name for kind in KINDS.values() if kind.per_level)


class _CpuClock(Reporter):
    """Notes the process's CPU time as each stage begins."""

    def __init__(self) -> None:
        super().__init__()
        self.started: dict[str, float] = {}

    def stage(self, name: str, **changes: Any) -> None:
        self.started.setdefault(name, time.process_time())


@dataclass(frozen=True)
class Timing:
    stages: dict[str, Provenance]
    cpu_seconds: float
    """Of all threads, with the making of the fine operator."""

    @property
    def level_stages(self) -> dict[str, Provenance]:
        return {name: s for name, s in self.stages.items() if name.startswith(LEVEL_STAGES)}

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self.level_stages.values())

    @property
    def verified(self) -> dict[str, Any]:
        return next(s.diagnostics for name, s in self.stages.items() if name.startswith("verify"))

    def figure(self, name: str) -> Figure:
        vectors = self.stages["null-0"].diagnostics["summary"]
        note = f"{self.verified['iterations']} iterations; {vectors}"
        return Figure(name, self.seconds, "s", note)


def run_once(
    gauge: GaugeField, settings: Mapping[str, Any], reporter: Reporter | None = None
) -> Session:
    """On a lattice of its own, so that no table is left over from an earlier run."""
    gc.collect()
    setup = validated(Setup, settings)
    lattice = Lattice(
        gauge.lattice.dims, gauge.lattice.backend, forced_partition=setup.forced_partition
    )
    return run_setup(setup, gauge=replace(gauge, lattice=lattice), reporter=reporter)


def timed(gauge: GaugeField, settings: Mapping[str, Any]) -> tuple[Timing, Workspace]:
    """Runs again if the first run had to compile or tune."""
    backend = gauge.lattice.backend
    while True:
        clock, compiled = _CpuClock(), backend.compile_seconds
        session = run_once(gauge, settings, clock)
        if backend.compile_seconds == compiled:
            verify = next(at for name, at in clock.started.items() if name.startswith("verify"))
            return Timing(session.provenance, verify - clock.started["null-0"]), session.work
        del session


def with_yardstick(name: str, gauge: GaugeField, settings: Mapping[str, Any]) -> Iterator[Figure]:
    """The set-up's time and quality, and those of the CG recipe at the same effort."""
    yield timed(gauge, settings)[0].figure(name)
    yield yardstick(name, gauge, settings)


def yardstick(name: str, gauge: GaugeField, settings: Mapping[str, Any]) -> Figure:
    levels = [{**level, "method": "cg"} for level in settings.get("level", [])]
    session = run_once(gauge, {**settings, "method": "cg", "level": levels})
    return Timing(session.provenance, 0).figure(f"{name}, CG recipe")
