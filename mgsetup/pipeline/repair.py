"""Decides, from a verifying solve, whether vectors from elsewhere get a further remedy.

Every method is collective.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf, prod

from mgsetup.pipeline import quality
from mgsetup.pipeline.guard import ever_verified
from mgsetup.stages.kind import Remedy
from mgsetup.storage.manifest import Provenance
from mgsetup.workspace.fields import Workspace
from mgsetup.workspace.record import Stage, checkpoint_of

Comparison = Callable[[Stage], int | None]
"""The iterations that a stage takes with fresh vectors, if it succeeds."""


class PoorVectorsError(Exception):
    """Asks the session to make the vectors again, with the next remedy."""


@dataclass
class Repair:
    work: Workspace
    made: Mapping[str, Provenance]
    """The session's stages, whose checkpoints must be committed when they are judged."""

    def __post_init__(self) -> None:
        self._record, self._comm = self.work.record, self.work.lattice().comm
        self._measured: dict[str, int | None] = {}
        tried = (each.diagnostics.get("remedy", 0) for each in self.made.values())
        self.remedy = Remedy(max(tried, default=0))

    def _is_allowed(self) -> bool:
        """Not for vectors on which a verified hierarchy rests, here or in another folder."""
        record, folder = self._record, self.work.folder
        stages = quality.started_elsewhere(record)
        if not (stages and record.setup.vectors.repair and self.remedy < Remedy.ANEW):
            return False
        if any(stage.kind == "verify" and stage.name in self.made for stage in record.stages):
            return False
        stored = checkpoint_of(folder, stages[0]) if folder and self._comm.rank == 0 else None
        spared = folder and stored and (stored.is_linked or stored in ever_verified(folder))
        return not self._comm.allgather(bool(spared))[0]

    def _yardstick(
        self, stage: Stage, iterations: float, measure: Comparison
    ) -> quality.Yardstick | None:
        found = quality.inherited_yardstick(self._record, stage, self.made["gauge"])
        inherited = self._comm.allgather(found)[0]
        # A complaint needs a measured one, and a remedy does not.
        if inherited and (iterations <= prod(inherited) or self._is_allowed()):
            return inherited
        if stage.name not in self._measured:
            self._measured[stage.name] = measure(stage)
        return quality.Yardstick(count) if (count := self._measured[stage.name]) else None

    def fresh_iterations(self, stage: Stage, iterations: float, measure: Comparison) -> int | None:
        """What to record beside these. Raises `PoorVectorsError` if a remedy is due."""
        if not quality.needs_comparing(self._record, iterations, self.remedy):
            return int(iterations) if self.remedy == Remedy.ANEW and iterations < inf else None
        if not (yardstick := self._yardstick(stage, iterations, measure)):
            return None
        if iterations > prod(yardstick) and self._is_allowed():
            taken = f"take {iterations} iterations" if iterations < inf else "do not converge"
            raise PoorVectorsError(
                f"the vectors from {self._record.setup.vectors.start_from} {taken}, where fresh "
                f"ones take about {yardstick.iterations}; "
                + ("making them anew" if self.remedy else "refreshing them")
            )
        return int(min(iterations, yardstick.iterations))

    def escalate(self) -> list[str]:
        """Returns the stages that must be made again, whose fields it frees."""
        record, self.remedy = self._record, Remedy(self.remedy + 1)
        first = quality.started_elsewhere(record)[0]
        outdated = [s.name for s in record.stages if first.name in record.needed_for(s.name)]
        self.work.forget(first.level, outdated)
        return outdated
