"""A set-up's output folder.

    mgsetup.json           the current settings and stage keys
    mgsetup.verified.json  the last verified ones, once others have taken their place
    mgsetup.status.json    how the latest job stands; mgsetup.error.json if it failed
    mgsetup.stop           asks a job to save and stop
    mgsetup.probe.*.part   shows for a moment that all ranks see this folder
    mgsetup.lock[.*]       held by the one process that may write; see `lock`
    <stage>/<key>/         checkpoints; those of earlier settings stay until they are cleaned

Nothing stored refers to the folder's own path, so it can be moved.
"""

import re
from contextlib import AbstractContextManager
from pathlib import Path

from mgsetup.storage.checkpoint import PARTIAL, Checkpoint
from mgsetup.storage.documents import TEMPORARY, is_foreign, temporary_path
from mgsetup.storage.errors import FormatError
from mgsetup.storage.lock import PATIENCE_SECONDS, holding, is_held

VERIFIED = "mgsetup.verified.json"
SOURCE, PROPAGATOR = "-source", "-propagator"
"""End the keys of a measurement's parts."""
_KEY = re.compile(rf"[0-9a-f]{{16}}({PARTIAL}\d+|{SOURCE}|{PROPAGATOR})?")
_LEFTOVER = re.compile(rf"mgsetup\.(json|(verified|status|error)\.json|stop|probe){TEMPORARY}")


class Folder:
    def __init__(self, path: Path) -> None:
        """Given its file `mgsetup.verified.json`, the folder is seen with those settings."""
        self.record_path = path if path.name == VERIFIED else path / "mgsetup.json"
        self.path = path = self.record_path.parent
        self.verified_path = path / VERIFIED
        self.status_path = path / "mgsetup.status.json"
        self.error_path = path / "mgsetup.error.json"
        self.stop_path, self.lock_path = path / "mgsetup.stop", path / "mgsetup.lock"

    def require_ours(self) -> None:
        """Says before any work if a run would have to replace another program's file."""
        documents = self.record_path, self.verified_path, self.status_path, self.error_path
        for path in filter(is_foreign, (*documents, self.stop_path)):
            raise FormatError(f"{path} is not a file of mgsetup's; move it, or use another output")

    def probe_path(self, token: str) -> Path:
        return temporary_path(self.path / "mgsetup.probe", token)

    def checkpoint(self, stage: str, key: str) -> Checkpoint:
        return Checkpoint(self.path / stage / key, stage, key)

    def partial(self, stage: str, key: str, serial: int) -> Checkpoint:
        """A part-way checkpoint. Each has a new serial, so the last stays whole meanwhile."""
        return self.checkpoint(stage, f"{key}{PARTIAL}{serial}")

    def partials(self, stage: str, key: str) -> dict[int, Checkpoint]:
        """A stage's part-way checkpoints by serial, oldest first."""
        found = {
            int(each.key.rpartition("-")[2]): each
            for each in self.checkpoints(stage)
            if each.key.startswith(key + PARTIAL)
        }
        return dict(sorted(found.items()))

    def checkpoints(self, stages: str) -> list[Checkpoint]:
        """Those of the stages whose names match this pattern: current or old, committed or not."""
        return [
            self.checkpoint(path.parent.name, path.name)
            for path in sorted(self.path.glob("*/*/"))
            if re.fullmatch(stages, path.parent.name) and _KEY.fullmatch(path.name)
        ]

    def locked(self, patience: float = PATIENCE_SECONDS) -> AbstractContextManager[None]:
        """Creates the folder and holds its lock, or raises `FolderBusyError`."""
        return holding(self.lock_path, f"another run is using {self.path}", patience)

    def is_busy(self) -> bool:
        """Whether a live process holds the lock. Works in a folder that we cannot write to."""
        return is_held(self.lock_path)

    def sweep(self, stages: str) -> None:
        """Deletes what killed runs left. The caller holds the lock."""
        for path in self.path.iterdir():
            if _LEFTOVER.fullmatch(path.name):
                path.unlink(missing_ok=True)
        for checkpoint in self.checkpoints(stages):
            checkpoint.sweep()
