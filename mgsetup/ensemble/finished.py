"""Whether a configuration's folder holds a finished set-up. No field is read."""

import os
from contextlib import suppress
from pathlib import Path

import xxhash

from mgsetup.config import Setup
from mgsetup.config_levels import full_levels
from mgsetup.ensemble.discovery import Signature
from mgsetup.errors import InputError
from mgsetup.stages.graph import stage_graph
from mgsetup.stages.record import StageState, read_record, stage_states
from mgsetup.storage.checkpoint import MANIFEST
from mgsetup.storage.documents import Document
from mgsetup.storage.errors import DamageError, FormatError
from mgsetup.storage.folder import Folder


class Figures(Document):
    """Of a finished set-up. With several masses, the solve is the one of most iterations."""

    plaquette: float
    seconds: float
    """Computing, in all stages but verify."""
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


def finished_states(
    setup: Setup, folder: Folder, gauge: Signature | None
) -> list[StageState] | None:
    """The stages, if the folder holds this very set-up, verified. `gauge` is None once gone."""
    with suppress(InputError, DamageError, FormatError, OSError):
        record = read_record(folder)
        source = record.sources["gauge"]
        digests = {name: each.digest for name, each in record.sources.items()}
        wanted = stage_graph(setup, record.dims, full_levels(setup, record.dims), digests)
        if (
            gauge in (None, (source.size, source.mtime_ns))
            and setup.dims in (None, record.dims)
            and setup.vectors.start_from == record.setup.vectors.start_from
            and [stage.key for stage in wanted] == [stage.key for stage in record.stages]
        ):
            states = stage_states(folder, record)
            return states if all(each.reusable for each in states) else None
    return None


def figures_of(finished: list[StageState]) -> Figures:
    manifests = [each.manifest for each in finished if each.manifest]
    solves = [each.diagnostics for each in manifests if each.stage == "verify"]
    slowest = max(solves, key=lambda solve: solve["iterations"])
    return Figures(
        plaquette=manifests[0].diagnostics["plaquette"],
        seconds=sum(each.seconds for each in manifests if each.stage != "verify"),
        iterations=slowest["iterations"],
        solve_seconds=slowest["solve_seconds"],
        bytes=sum(each.size for each in manifests),
    )
