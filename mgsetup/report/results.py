"""Which configurations have the measurements of the present settings and files, and why not."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np

from mgsetup.config.levels import full_levels
from mgsetup.config.setup import Setup
from mgsetup.ensemble.discovery import discover, numbers_in_order
from mgsetup.ensemble.ledger import is_ensemble, read_ensemble, read_ledger
from mgsetup.ensemble.settings import load_ensemble
from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims, HostArray
from mgsetup.pipeline.results import result_states
from mgsetup.pipeline.sources import source_digest
from mgsetup.report.locate import ensemble_at, is_settings_file, open_view
from mgsetup.stages.registry import KINDS, stage_graph
from mgsetup.storage.errors import DamageError, FormatError
from mgsetup.storage.folder import Folder
from mgsetup.storage.manifest import Manifest
from mgsetup.storage.shards import check_frame, read_piece
from mgsetup.workspace.record import SetupRecord, Stage, checkpoint_of, read_record

T = TypeVar("T")


@dataclass(frozen=True)
class Result:
    """One table at one target. One rank has stored it, in one file."""

    folder: Folder
    stage: Stage
    manifest: Manifest

    def read(self, *arrays: str) -> list[HostArray]:
        """Checked against their checksums. `Checkpoint.read` would start threads for each."""
        [file], found = self.manifest.files, []
        check_frame(path := checkpoint_of(self.folder, self.stage).directory / file.name, file)
        for name in arrays:
            stored, segment = self.manifest.arrays[name], file.segments[name]
            found.append(values := np.empty(stored.shape, stored.dtype))
            for piece in range(segment.pieces):
                rows = segment.rows(piece)
                read_piece(path, file, name, piece, values[rows.start : rows.stop])
        return found


Results = dict[tuple[str, int], Result]
"""By the table's name and the target's index."""


@dataclass(frozen=True)
class Candidate:
    name: str
    folder: Folder
    gauge: Path | None
    """None if the links were given in memory."""
    news: str = ""
    """What its latest run says, which explains missing results better than their absence."""


@dataclass
class Campaign:
    """The measurements of an ensemble, or of one set-up."""

    setup: Setup
    candidates: list[Candidate]
    dims: Dims | None = None
    missing: dict[str, str] = field(default_factory=dict)
    """The reasons, by name, as far as `measured` has come."""

    def measured(self, take: Callable[[Results], T]) -> Iterator[tuple[Candidate, T]]:
        """Only those that have every table at every target, so that all share one sample."""
        digest = cache(source_digest)
        for each in self.candidates:
            try:
                record = _present_record(self.setup, each, digest)
                taken = take(_complete_results(each.folder, record))
                if record.dims != (self.dims or record.dims):
                    raise InputError("its lattice differs from the first configuration's")
            except (InputError, DamageError, FormatError, OSError) as error:
                is_absent = isinstance(error, _AbsentError)
                self.missing[each.name] = (is_absent and each.news) or str(error)
            else:
                self.dims = record.dims
                yield each, taken


class _AbsentError(InputError): ...


def _present_record(
    setup: Setup, candidate: Candidate, digest: Callable[[str, Path, Dims], str]
) -> SetupRecord:
    """The stages that a run would want now. Only files that have been touched are hashed."""
    if not candidate.folder.record_path.exists():
        raise _AbsentError("it has not been run")
    record = read_record(candidate.folder)
    digests = {name: source.digest for name, source in record.sources.items()}
    for name, path in {"gauge": candidate.gauge, **setup.measure_files}.items():
        known = record.sources.get(name)
        if path is None or (known and known.model_copy(update={"path": path}).is_unchanged()):
            continue
        if path.exists():
            digests[name] = digest(name, path, record.dims)
        elif not (known and known.path.name == path.name):
            raise InputError(f"{path} does not exist")
    if digests["gauge"] != record.sources["gauge"].digest:
        raise _AbsentError(f"{candidate.gauge} is not the gauge field that was measured")
    stages = stage_graph(setup, record.dims, full_levels(setup, record.dims), digests)
    return record.model_copy(update={"setup": setup, "stages": tuple(stages)})


def _complete_results(folder: Folder, record: SetupRecord) -> Results:
    results = {}
    for stage in record.stages:
        if KINDS[stage.kind].is_result:
            if not (manifest := checkpoint_of(folder, stage).manifest()):
                [found] = (s for s in result_states(folder, record) if s.stage.name == stage.name)
                raise _AbsentError(f"{stage.name} is {found.state}: {found.reason}")
            results[stage.label, stage.target] = Result(folder, stage, manifest)
    return results


def ensemble_campaign(path: Path, folder: Path) -> Campaign:
    """A folder is judged by its latest pass, and a file by its own settings and pattern."""
    members = read_ensemble(folder) if is_ensemble(folder) else []
    found = {}
    for each in members:
        is_news = each.state in ("failed", "running") or (each.message and each.state == "waiting")
        news = f"{each.state}: {each.message}".removesuffix(": ") if is_news else ""
        found[each.name] = Candidate(each.name, Folder(each.folder), each.gauge, news)
    if not is_settings_file(path):
        ledger = read_ledger(folder)
        assert ledger
        return Campaign(ledger.shared, list(found.values()))
    ensemble, names = load_ensemble(path), {each.gauge: each.name for each in members}
    # Results outlive their gauge files, but not a pattern that leaves those out.
    kept = {name: found[name] for gauge, name in names.items() if not gauge.exists()}
    with suppress(InputError) if members else nullcontext():
        for new in discover(ensemble.pattern, folder, names, lambda warning: None):
            news = found[new.name].news if new.name in found else ""
            kept[new.name] = Candidate(new.name, Folder(folder / new.name), new.path, news)
    return Campaign(ensemble.shared, [kept[name] for name in sorted(kept, key=numbers_in_order)])


def campaign_at(path: Path) -> Campaign:
    """From the folder or the file of a set-up or an ensemble."""
    if folder := ensemble_at(path):
        return ensemble_campaign(path, folder)
    view = open_view(path)
    setup, news = view.record.setup, "running" if view.running else ""
    if view.state == "failed":
        news = f"failed: {view.problem}"
    name = view.folder.path.resolve().name
    return Campaign(setup, [Candidate(name, view.folder, setup.gauge, news)])
