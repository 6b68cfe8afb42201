"""Commits stages behind the computation, in order, straight from the device."""

import threading
from collections.abc import Callable, Mapping

from mgsetup.kernels.protocol import Backend
from mgsetup.stages.graph import Stage
from mgsetup.stages.record import SetupRecord, checkpoint_of
from mgsetup.storage.checkpoint import Checkpoint, Team
from mgsetup.storage.folder import Folder
from mgsetup.storage.manifest import Manifest, Provenance
from mgsetup.storage.shards import Slab
from mgsetup.storage.writer import BackgroundWriter

PATIENCE_WITH_LOST_RANKS = 20.0


class Committer:
    """Every rank makes the same calls, but none of them communicates."""

    def __init__(self, folder: Folder, record: SetupRecord, backend: Backend, team: Team) -> None:
        self.folder = folder
        self._record = record
        self._backend = backend
        self._team = team
        self._writer = BackgroundWriter()
        self.wait = self._writer.wait
        self.check = self._writer.check

    def inputs(self, stage: Stage) -> dict[str, Checkpoint]:
        sources = [self._record.stage(name) for name in stage.inputs]
        return {source.directory: checkpoint_of(self.folder, source) for source in sources}

    def submit(
        self,
        stage: Stage,
        checkpoint: Checkpoint,
        slabs: Mapping[str, Slab],
        provenance: Provenance,
        committed: Callable[[Manifest], None] = lambda manifest: None,
    ) -> None:
        """A commit replaces the stage's part-way checkpoints."""
        # The writer's stream does not wait for this thread's kernels and uploads.
        self._backend.synchronize()

        def commit() -> None:
            with self._backend.side_stream():
                manifest = checkpoint.commit(slabs, provenance, self.inputs(stage), self._team)
            if manifest:
                self._remove_partials(stage, older_than=checkpoint)
                committed(manifest)

        self._writer.submit(commit)

    def _remove_partials(self, stage: Stage, older_than: Checkpoint) -> None:
        for partial in self.folder.partials(stage.directory, stage.key).values():
            if partial == older_than:
                break
            partial.remove()

    def close(self) -> None:
        """Finishes what was submitted, unless another rank has failed to deliver its share."""
        timer = threading.Timer(PATIENCE_WITH_LOST_RANKS, self._team.abandoned.set)
        timer.start()
        try:
            self._writer.close()
        finally:
            timer.cancel()
