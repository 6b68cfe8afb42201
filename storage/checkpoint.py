"""One stage under one key: the directory `<folder>/<stage>/<key>`.

It holds `manifest.json` and `<stage>.h5`. Written by several ranks, `<stage>.h5` is a virtual
dataset over `<stage>.shard-NNNN.h5`; we read the shards themselves.

A commit goes: every rank writes and syncs its file under a temporary name and leaves a receipt;
rank 0 collects the receipts, renames the files, syncs the directory, and writes the manifest
atomically. Ranks agree through the receipts, so a commit needs no MPI and can run in any thread.

Only files with our own names are ever deleted, and none behind a symbolic link.
"""

import itertools
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mgsetup.storage import shards
from mgsetup.storage.documents import (
    TEMPORARY,
    new_token,
    read_document,
    sync_directory,
    temporary_path,
    write_document,
)
from mgsetup.storage.errors import NO_ROOM, DamageError, DroppedError
from mgsetup.storage.lock import confirm_lock
from mgsetup.storage.manifest import Input, Manifest, Provenance, Shape, StoredFile
from mgsetup.storage.reading import read_box

MANIFEST = "manifest.json"
PARTIAL = "-partial-"
READ_THREADS = 8


@dataclass(frozen=True)
class Team:
    """The ranks that commit together. They share a `token` that no other run uses."""

    rank: int = 0
    size: int = 1
    token: str = field(default_factory=new_token)
    abandoned: threading.Event = field(default_factory=threading.Event)
    """Set to stop waiting for ranks that will never deliver."""


@dataclass(frozen=True)
class Checkpoint:
    directory: Path
    stage: str
    key: str

    @property
    def is_partial(self) -> bool:
        return PARTIAL in self.key

    @property
    def is_linked(self) -> bool:
        """Then its files may be another folder's."""
        return self.directory.is_symlink() or self.directory.parent.is_symlink()

    def manifest(self) -> Manifest | None:
        """None unless committed. Raises `DamageError` for a manifest that changed."""
        manifest = read_document(self.directory / MANIFEST, Manifest)
        if manifest and (manifest.stage, manifest.key) != (self.stage, self.key):
            raise DamageError(f"{self.directory / MANIFEST} belongs to another stage")
        return manifest

    def committed(self) -> Manifest:
        """The manifest of a stage whose fields must be there."""
        manifest = self.manifest()
        if manifest is None:
            raise DamageError(f"{self.directory / MANIFEST} is missing")
        if manifest.dropped:
            raise DroppedError(
                f"the fields of {self.directory} were dropped to save space; "
                "`mgsetup run --restore` brings them back"
            )
        return manifest

    def content(self) -> str:
        """`Manifest.content` of a stage that must be committed, with its fields or without."""
        return (self.manifest() or self.committed()).content

    def commit(
        self,
        slabs: Mapping[str, shards.Slab],
        provenance: Provenance,
        inputs: Mapping[str, "Checkpoint"],
        team: Team,
        repeatable: bool = False,
        with_fields: bool = True,
    ) -> Manifest | None:
        """Collective. Rank 0 returns the manifest once it is durable, the others None earlier.

        `repeatable` fields may stand for dropped ones of the same inputs. Without its fields,
        the stage is committed as dropped.
        """
        started = time.perf_counter()
        confirm_lock(self.directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        files = self._write_files(slabs, team) if with_fields else []
        if team.rank:
            return None
        dropped = None
        with suppress(DamageError):
            dropped = earlier if (earlier := self.manifest()) and earlier.dropped else None
        if not dropped:  # That manifest claims no file, and stays until the new one replaces it.
            self._uncommit()
        for file in files:
            self._temporary(file.name, team).replace(self.directory / file.name)
        for directory in (self.directory, *self.directory.parents[:2]):
            sync_directory(directory)
        manifest = Manifest(
            **dict(provenance),
            stage=self.stage,
            key=self.key,
            created=datetime.now(UTC),
            write_seconds=time.perf_counter() - started,
            inputs={
                label: Input(key=source.key, content=source.content())
                for label, source in inputs.items()
            },
            arrays={array: slab.array for array, slab in slabs.items()},
            files=tuple(files),
            dropped=not with_fields,
        )
        if repeatable and dropped and dropped.inputs == manifest.inputs:
            manifest = manifest.model_copy(update={"stands_for": dropped.content})
        write_document(self.directory / MANIFEST, manifest)
        return manifest

    def supplement(self, slabs: Mapping[str, shards.Slab]) -> None:
        """Adds whole arrays that follow from the others, so what was made from those stays valid.

        They get a file of their own, and a crash leaves the stage as it was.
        """
        confirm_lock(self.directory)
        manifest, name = self.committed(), f"{self.stage}.supplement.h5"
        temporary = self._temporary(name, Team())
        try:
            file = shards.write_shard(temporary, name, slabs)
            confirm_lock(self.directory)
            temporary.replace(self.directory / name)
        finally:
            temporary.unlink(missing_ok=True)
        sync_directory(self.directory)
        changes = {
            "arrays": manifest.arrays | {array: slab.array for array, slab in slabs.items()},
            "files": (*manifest.files, file),
            "stands_for": manifest.content,
        }
        write_document(self.directory / MANIFEST, manifest.model_copy(update=changes))

    def damage(self, *, deep: bool = True, rank: int = 0, ranks: int = 1) -> list[str]:
        """A sentence for each damaged file. Ranks can share the work and pool their findings.

        A `deep` check reads every byte; a shallow one sees only missing files and wrong sizes.
        """
        try:
            files = self.committed().files
        except DamageError as error:
            return [str(error)]
        checks: list[Callable[[], None]] = []
        for file in files:
            path = self.directory / file.name
            checks.append(partial(shards.check_frame if deep else shards.check_size, path, file))
            for array, segment in file.segments.items():
                pieces = range(segment.pieces if deep else 0)
                checks += [partial(shards.read_piece, path, file, array, piece) for piece in pieces]
        with ThreadPoolExecutor(READ_THREADS) as pool:
            findings = pool.map(_finding, checks[rank::ranks])
            return list(dict.fromkeys(filter(None, findings)))

    def read(self, array: str, origin: Shape = (), extent: Shape = ()) -> Iterator[NDArray[Any]]:
        """A box of an array, checked, in chunks along its first axis; see `reading.read_box`."""
        return read_box(self.directory, self.committed(), array, origin, extent)

    def read_at_once(self, array: str, origin: Shape = (), extent: Shape = ()) -> NDArray[Any]:
        return np.concatenate([chunk.copy() for chunk in self.read(array, origin, extent)])

    def own_files(self) -> list[Path]:
        """Every file here that we wrote, committed or not."""
        stage = re.escape(self.stage)
        ours = re.compile(
            rf"({re.escape(MANIFEST)}|{stage}(\.shard-\d+|\.supplement)?\.h5)({TEMPORARY})?"
            rf"|{stage}\.shard-\d+\.h5\.receipt({TEMPORARY})+"
        )
        if not self.directory.is_dir():
            return []
        return [path for path in self.directory.iterdir() if ours.fullmatch(path.name)]

    def size(self) -> int:
        return sum(path.stat().st_size for path in self.own_files())

    def remove(self, written_here: bool = False) -> None:
        """Deletes our files, and the directories if that empties them."""
        if self.is_linked and not written_here:
            return
        confirm_lock(self.directory)
        (self.directory / MANIFEST).unlink(missing_ok=True)
        for path in self.own_files():
            path.unlink()
        with suppress(OSError):
            self.directory.rmdir()
            self.directory.parent.rmdir()

    def drop_fields(self) -> None:
        """Deletes the fields and keeps the manifest."""
        if self.is_linked or not (manifest := self.manifest()):
            return
        dropped = manifest.model_copy(update={"dropped": True})
        try:
            write_document(self.directory / MANIFEST, dropped)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            # The other order, in which a crash leaves a stage that counts as damaged.
            for file in manifest.files:
                (self.directory / file.name).unlink(missing_ok=True)
            write_document(self.directory / MANIFEST, dropped)
        self.sweep()

    def sweep(self) -> None:
        """Deletes what a killed run left. The caller holds the folder's lock."""
        try:
            manifest = self.manifest()
        except DamageError:
            return
        if self.is_linked:
            return
        if manifest is None:
            self.remove()
            return
        confirm_lock(self.directory)
        kept = {MANIFEST, *(file.name for file in manifest.files if not manifest.dropped)}
        for path in self.own_files():
            if path.name not in kept:
                path.unlink()

    def _write_files(self, slabs: Mapping[str, shards.Slab], team: Team) -> list[StoredFile]:
        """Under temporary names. Rank 0 returns those of all ranks."""
        whole = f"{self.stage}.h5"
        name = whole if team.size == 1 else self._shard_name(team.rank)
        try:
            mine = shards.write_shard(self._temporary(name, team), name, slabs)
        except BaseException:
            self._temporary(name, team).unlink(missing_ok=True)
            raise
        if team.rank:
            write_document(self._receipt(team.rank, team), mine, durable=False)
            return []
        files = [mine, *(self._collect(rank, team) for rank in range(1, team.size))]
        if team.size > 1:
            arrays = {array: slab.array for array, slab in slabs.items()}
            files.insert(0, shards.write_index(self._temporary(whole, team), whole, arrays, files))
        return files

    def _uncommit(self) -> None:
        confirm_lock(self.directory)
        (self.directory / MANIFEST).unlink(missing_ok=True)
        for path in self.own_files():
            if path.suffix == ".h5":
                path.unlink()

    def _shard_name(self, rank: int) -> str:
        return f"{self.stage}.shard-{rank:04d}.h5"

    def _temporary(self, name: str, team: Team) -> Path:
        return temporary_path(self.directory / name, team.token)

    def _receipt(self, rank: int, team: Team) -> Path:
        return self._temporary(f"{self._shard_name(rank)}.receipt", team)

    def _collect(self, rank: int, team: Team) -> StoredFile:
        path = self._receipt(rank, team)
        for attempt in itertools.count():
            # A listing, because NFS remembers for a minute that a name did not exist.
            if path.name in os.listdir(self.directory):  # noqa: PTH208
                break
            if team.abandoned.wait(min(0.002 * attempt, 0.2)):
                raise InterruptedError(f"rank {rank} did not deliver its shard of {self.stage}")
        receipt = read_document(path, StoredFile)
        assert receipt is not None
        path.unlink()
        return receipt


def _finding(check: Callable[[], None]) -> str | None:
    try:
        check()
    except DamageError as error:
        return str(error)
    return None
