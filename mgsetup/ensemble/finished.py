"""What the ledger keeps of a finished set-up. No field is read."""

import os
from pathlib import Path

import xxhash

from mgsetup.pipeline.quality import stored_warnings
from mgsetup.pipeline.reuse import StageState
from mgsetup.stages.registry import KINDS
from mgsetup.storage.checkpoint import MANIFEST
from mgsetup.storage.documents import Document
from mgsetup.storage.folder import Folder


class Figures(Document):
    """Of a finished set-up. With several masses, the solve is the one of most iterations."""

    plaquette: float
    seconds: float
    """Computing, in all stages but verify and the measurements."""
    iterations: int
    solve_seconds: float
    bytes: int


def _subfolders(path: str | Path) -> list[str]:
    return [each.path for each in os.scandir(path) if each.is_dir()]


def folder_stamp(folder: Folder) -> str:
    """A digest of all that `finished_states` looks at, at a fraction of its cost.

    File times would miss changes and be lost in a copy. Empty if the folder cannot be read.
    """
    try:
        digest = xxhash.xxh3_64(folder.record_path.read_bytes())
        keys = sorted(key for stage in _subfolders(folder.path) for key in _subfolders(stage))
        for key in keys:
            for file in sorted(os.scandir(key), key=lambda file: file.name):
                if file.name == MANIFEST:
                    digest.update(Path(file).read_bytes())
                else:
                    digest.update(os.fsencode(f"{file.name}/{file.stat().st_size}/"))
    except OSError:
        return ""
    return digest.hexdigest()


def figures_of(finished: list[StageState]) -> Figures:
    manifests = [each.manifest for each in finished if each.manifest]
    solves = [each.diagnostics for each in manifests if each.stage == "verify"]
    slowest = max(solves, key=lambda solve: solve["iterations"])
    return Figures(
        plaquette=manifests[0].diagnostics["plaquette"],
        seconds=sum(
            s.manifest.seconds for s in finished if s.manifest and KINDS[s.stage.kind].sets_up
        ),
        iterations=slowest["iterations"],
        solve_seconds=slowest["solve_seconds"],
        bytes=sum(each.size for each in manifests),
    )


def complaints(finished: list[StageState]) -> str:
    return "; ".join(stored_warnings(finished))
