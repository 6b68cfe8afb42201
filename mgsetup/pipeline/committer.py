"""Commits stages behind the computation, in order, straight from the device."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from mgsetup.errors import StoppedError
from mgsetup.lattice.geometry import Lattice
from mgsetup.parallel.comm import Communicator
from mgsetup.pipeline.disk import is_stored
from mgsetup.stages.registry import KINDS, part_keys
from mgsetup.storage.checkpoint import MANIFEST, Checkpoint, Team
from mgsetup.storage.documents import new_token
from mgsetup.storage.folder import Folder
from mgsetup.storage.manifest import Manifest, Provenance
from mgsetup.storage.shards import Slab
from mgsetup.storage.writer import BackgroundWriter
from mgsetup.workspace.fields import Workspace
from mgsetup.workspace.progress import POLL_SECONDS
from mgsetup.workspace.record import SetupRecord, Stage, checkpoint_of

PATIENCE_WITH_LOST_RANKS = 20.0


class Committer:
    """Every rank makes the same calls, but only `wait` and `drain` communicate."""

    def __init__(self, folder: Folder, record: SetupRecord, lattice: Lattice, team: Team) -> None:
        self.folder = folder
        self._record = record
        self._backend, self._comm = lattice.backend, lattice.comm
        self._team = team
        self._writer = BackgroundWriter()
        self._submitted: list[Checkpoint] = []
        self.check = self._writer.check

    def wait(self) -> None:
        """Until this rank's part of all commits is done. A failure to deliver is raised on every
        rank, since rank 0's writer would wait for that shard for ever."""
        failure = None
        try:
            if self._team.rank:
                self._writer.wait()
        except Exception as error:
            failure = error
        if first := next(filter(None, self._comm.allgather(failure)), None):
            self._team.abandoned.set()
            raise failure or first
        self._writer.wait()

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
        alone: bool = False,
    ) -> None:
        """A commit replaces the stage's part-way checkpoints. Rank 0 stores `alone` the arrays that
        every rank has whole, and so it does a manifest without fields."""
        with_fields = is_stored(self._record, stage)
        team = Team() if alone or not with_fields else self._team
        if self._team.rank and team is not self._team:
            return
        if not with_fields:  # The fields may go at once.
            slabs = {name: replace(slab, chunks=()) for name, slab in slabs.items()}
        # The writer's stream does not wait for this thread's kernels and uploads.
        self._backend.synchronize()

        def commit() -> None:
            with self._backend.side_stream():
                inputs, repeatable = self.inputs(stage), KINDS[stage.kind].repeatable
                parts = part_keys(stage) if checkpoint.key == stage.key else ()
                sizes = (
                    self.folder.checkpoint(stage.directory, key).committed().size for key in parts
                )
                sized = provenance.model_copy(update={"part_bytes": sum(sizes)})
                manifest = checkpoint.commit(slabs, sized, inputs, team, repeatable, with_fields)
            if manifest:
                self._remove_partials(stage, older_than=checkpoint)
                committed(manifest)

        self._writer.submit(commit)
        if team is self._team:
            self._submitted.append(checkpoint)

    def _remove_partials(self, stage: Stage, older_than: Checkpoint) -> None:
        for partial in self.folder.partials(stage.directory, stage.key).values():
            if partial == older_than:
                break
            partial.remove(written_here=partial in self._submitted)

    def drain(self, comm: Communicator) -> None:
        """After a failure of all ranks, finishes what all can deliver, however slow the disk."""
        if comm.rank:
            self._writer.close()
        count = len(self._submitted)
        if set(comm.allgather((count, self._writer.has_failed))) == {(count, False)}:
            self._writer.close()

    def await_last_commit(self) -> None:
        """Before this rank aborts the job, gives rank 0 time to commit what it has delivered."""
        if self._team.rank == 0 or not self._submitted:
            return
        self._writer.close()
        last, deadline = self._submitted[-1], time.monotonic() + PATIENCE_WITH_LOST_RANKS
        while not self._writer.has_failed and time.monotonic() < deadline:
            if last.directory / MANIFEST in last.own_files():
                return
            time.sleep(POLL_SECONDS)

    def close(self) -> None:
        """Finishes what was submitted, unless another rank has failed to deliver its share."""
        timer = threading.Timer(PATIENCE_WITH_LOST_RANKS, self._team.abandoned.set)
        timer.start()
        try:
            self._writer.close()
        finally:
            timer.cancel()


@contextmanager
def committing(work: Workspace) -> Iterator[Committer | None]:
    """However the block ends, finished stages reach the disk first."""
    if work.folder is None:
        yield None
        return
    comm = work.lattice().comm
    team = Team(comm.rank, comm.size, comm.allgather(new_token())[0])
    committer = Committer(work.folder, work.record, work.lattice(), team)
    try:
        try:
            yield committer
        except StoppedError:
            # A rank that left now would take the slower writers for lost, and abort them.
            committer.wait()
            comm.allgather(None)
            raise
        committer.wait()
        comm.allgather(None)
    except Exception:
        if everyone := comm.after_failure():
            committer.drain(everyone)
        else:
            committer.await_last_commit()
        raise
    finally:
        committer.close()
