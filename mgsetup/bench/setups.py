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
from mgsetup.pipeline.opening import local_session
from mgsetup.stages.registry import KINDS
from mgsetup.storage.manifest import Provenance
from mgsetup.workspace.fields import Workspace

LEVEL_STAGES = tuple(kind.name for kind in KINDS.values() if kind.per_level)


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
    gauge: GaugeField, settings: Mapping[str, Any], verified: bool = True
) -> tuple[Timing, Workspace]:
    """On a lattice of its own, so that no table is left over from an earlier run."""
    gc.collect()
    setup, given = validated(Setup, settings), gauge.lattice
    lattice = Lattice(given.dims, given.backend, forced_partition=setup.forced_partition)
    with local_session(setup, gauge=replace(gauge, lattice=lattice)) as session:
        session.run("ghost")
        started = time.process_time()
        session.run(next(s for s in session.work.record.stages if s.kind == "verify").inputs[0])
        cpu_seconds = time.process_time() - started
        for stage in session.work.record.stages:
            if verified or stage.kind != "verify":
                session.run(stage.name)
    return Timing(session.provenance, cpu_seconds), session.work


def timed(
    gauge: GaugeField, settings: Mapping[str, Any], verified: bool = True
) -> tuple[Timing, Workspace]:
    """Runs again if the first run had to compile or tune."""
    backend = gauge.lattice.backend
    while True:
        compiled, result = backend.compile_seconds, run_once(gauge, settings, verified)
        if backend.compile_seconds == compiled:
            return result
        del result


def with_yardstick(name: str, gauge: GaugeField, settings: Mapping[str, Any]) -> Iterator[Figure]:
    """The set-up's time and quality, and those of the CG recipe at the same effort."""
    yield timed(gauge, settings)[0].figure(name)
    yield yardstick(name, gauge, settings)


def yardstick(name: str, gauge: GaugeField, settings: Mapping[str, Any]) -> Figure:
    levels = [{**level, "method": "cg"} for level in settings.get("level", [])]
    timing, _ = run_once(gauge, {**settings, "method": "cg", "level": levels})
    return timing.figure(f"{name}, CG recipe")
