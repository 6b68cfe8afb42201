"""Checks a set-up against the headers of the files that it names, before any work or device."""

import threading
from collections.abc import Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from mgsetup.config.levels import full_levels
from mgsetup.config.setup import Setup
from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims
from mgsetup.measure.correlators import chosen_names, source_objection
from mgsetup.measure.function import check_function
from mgsetup.measure.settings import Measure
from mgsetup.multigrid.settings import MOST_VECTORS, FullLevel, Level
from mgsetup.parallel.grid import as_dims, spell
from mgsetup.stages import null
from mgsetup.stages.registry import stage_graph
from mgsetup.storage.digest import join_digest, share_of_digest
from mgsetup.storage.documents import read_quietly
from mgsetup.storage.folder import Folder
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.hdf5 import referred_files
from mgsetup.storage.formats.quda_vectors import open_quda_vectors
from mgsetup.storage.formats.source_file import source_vectors
from mgsetup.workspace.progress import WARNING
from mgsetup.workspace.record import SetupRecord, Source, checkpoint_of, given_up, read_record


@dataclass
class Request:
    """A set-up that fits its files. Their content has not been read."""

    setup: Setup
    folder: Folder | None
    earlier: SetupRecord | None
    """If there is a sound one. A run needs none, since keys find the checkpoints."""
    dims: Dims = (0, 0, 0, 0)
    levels: list[FullLevel] = field(default_factory=list)
    files: dict[str, Path] = field(default_factory=dict)
    """Those to hash, by the stage that reads each."""
    known: dict[str, Source] = field(default_factory=dict)
    """The sources that need no hashing."""
    gone: dict[str, Path] = field(default_factory=dict)
    """Missing sources, for which the folder's own copy stands in."""
    remarks: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        """What the user should know that the set-up file does not say."""
        notes = [
            f"{WARNING}{path} is gone; using the stored {name}"
            + f", which came from {self.known[name].path}" * (self.known[name].path != path)
            for name, path in self.gone.items()
        ]
        listed = self.setup.level or [Level()] * len(self.levels)
        for number, (given, level) in enumerate(zip(listed, self.levels, strict=True)):
            chosen = [f"block {spell(level.block)}"] * (not given.block)
            chosen += [f"{level.vectors} vectors"] * (not given.vectors)
            notes += [f"level {number}: chose {' and '.join(chosen)}"] * bool(chosen)
        return notes + self.remarks

    def record(self, hashed: Mapping[str, Source]) -> SetupRecord:
        sources = {**self.known, **hashed}
        digests = {name: source.digest for name, source in sources.items()}
        return SetupRecord(
            setup=self.setup.model_copy(update={"output": None}),
            dims=self.dims,
            levels=tuple(self.levels),
            sources=sources,
            stages=tuple(stage_graph(self.setup, self.dims, self.levels, digests)),
        )

    def unhashed_record(self) -> SetupRecord:
        """The right stages under keys that match nothing stored."""
        return self.record({name: Source(path=at, digest="") for name, at in self.files.items()})


def _stands_in(request: Request, name: str, path: Path) -> SetupRecord | None:
    """An earlier record, if `path` is gone and the folder has read a source of that name."""
    if path.exists() or request.folder is None:
        return None
    for earlier in (request.earlier, read_quietly(request.folder.verified_path, SetupRecord)):
        source = earlier.sources.get(name) if earlier else None
        if source and source.path.name == path.name:
            request.known[name], request.gone[name] = source, path
            return earlier
    return None


def _with_imported_count(request: Request, number: int, level: Level) -> Level:
    name = null.KIND.stage_name(number)
    if level.quda_file is None:
        return level
    if earlier := _stands_in(request, name, level.quda_file):
        count = earlier.levels[number].vectors
    else:
        request.files[name] = level.quda_file
        count = open_quda_vectors(level.quda_file).vectors
    if count != (level.vectors or count) or count > MOST_VECTORS:
        wanted = level.vectors or f"at most {MOST_VECTORS}"
        raise InputError(f"{level.quda_file} holds {count} vectors; level {number} takes {wanted}")
    return level.model_copy(update={"vectors": count})


def _check_imports(request: Request, record: SetupRecord) -> None:
    for number, level in enumerate(request.levels):
        if level.quda_file and null.KIND.stage_name(number) in request.files:
            file = open_quda_vectors(level.quda_file)
            dims, components = (layout := record.layout(number)).dims, layout.shape.components
            if (file.dims, file.components) != (dims, components):
                raise InputError(
                    f"{file.path} holds vectors of {file.components} components on "
                    f"{spell(file.dims)}; level {number} has {components} on {spell(dims)}"
                )


def _add_starting_vectors(request: Request, record: SetupRecord, start: Path) -> None:
    """Levels take the other set-up's vectors for as long as the two have the same shapes."""
    made = [n for n, level in enumerate(request.levels) if not level.quda_file]
    if [n for n in made if _stands_in(request, null.KIND.stage_name(n), start)]:
        return
    folder = Folder(start)
    other = read_record(folder)
    for number, (ours, theirs) in enumerate(zip(request.levels, other.levels, strict=False)):
        name = null.KIND.stage_name(number)
        if ours.vectors != theirs.vectors or record.layout(number)[:2] != other.layout(number)[:2]:
            if number:
                return
            raise InputError(
                f"start_from: {start} has {theirs.vectors} vectors on {spell(other.dims)}, "
                f"not {ours.vectors} on {spell(request.dims)} of this action"
            )
        manifest = checkpoint_of(folder, other.stage(name)).manifest()
        if manifest is None:
            raise InputError(f"start_from: {start} has not finished {name}")
        if given_up(manifest):
            request.remarks.append(f"{name} starts from noise, since {start} gave it up")
            return
        if number in made:
            taken = request.earlier.sources.get(name) if request.earlier else None
            if manifest.dropped and not (taken and taken.digest == manifest.content):
                raise InputError(f"start_from: the vectors of {name} in {start} were dropped")
            request.known[name] = Source(path=start, digest=manifest.content)


def _add_measure_files(request: Request, table: Measure) -> None:
    action = request.setup.action
    there = {n: path for n, path in table.files.items() if not _stands_in(request, n, path)}
    request.files |= there
    if table.function and table.function_source in there:
        check_function(table.function)
    if file := there.get(table.stage_name):
        shape = action.quark_shape
        is_whole = source_vectors(file, request.dims, shape.axes) == shape.components
        names = chosen_names(table, action.correlators)
        if objection := source_objection(names, action.correlators, table.source, is_whole):
            raise InputError(f"{table.stage_name}: {objection}")


def check_setup(setup: Setup, given_gauge: tuple[Dims, Source] | None = None) -> Request:
    """Raises `InputError` or `FormatError`. `given_gauge` describes links that come in memory."""
    folder = Folder(setup.output) if setup.output else None
    if folder and folder.path.exists() and not folder.path.is_dir():
        raise InputError(f"output {folder.path} is a file, not a folder")
    if folder:
        folder.require_ours()
    earlier = read_quietly(folder.record_path, SetupRecord) if folder else None
    request = Request(setup, folder, earlier)
    if given_gauge:
        request.dims, request.known["gauge"] = given_gauge
    elif setup.gauge is None:
        raise InputError("the set-up names no gauge file")
    elif earlier := _stands_in(request, "gauge", setup.gauge):
        request.dims = earlier.dims
    else:
        request.dims = as_dims(open_gauge(setup.gauge, setup.dims, setup.trust_links).dims)
        request.files["gauge"] = setup.gauge
    counted = tuple(_with_imported_count(request, *pair) for pair in enumerate(setup.level))
    request.levels = full_levels(setup.model_copy(update={"level": counted}), request.dims)
    for table in setup.measure:
        _add_measure_files(request, table)
    record = request.unhashed_record()
    _check_imports(request, record)
    if setup.vectors.start_from:
        _add_starting_vectors(request, record, setup.vectors.start_from)
    return request


Shares = dict[str, tuple[Source, bytes]]


def _share_of_links(file: GaugeFile, rank: int, ranks: int, cancelled: threading.Event) -> bytes:
    *space, times = file.dims
    digests = []
    for time in range(times * rank // ranks, times * (rank + 1) // ranks):
        if cancelled.is_set():
            raise CancelledError
        digests.append(xxhash.xxh3_128_digest(file.read((0, 0, 0, time), (*space, 1))[0].data))
    return b"".join(digests)


def _share_of_file(
    name: str, path: Path, dims: Dims, rank: int, ranks: int, cancelled: threading.Event
) -> bytes:
    # The bytes of an HDF5 file that only points to its links would not show a change in them.
    if name == "gauge" and referred_files(path):
        return _share_of_links(open_gauge(path, dims), rank, ranks, cancelled)
    return share_of_digest(path, rank, ranks, cancelled)


def source_digest(name: str, path: Path, dims: Dims) -> str:
    """What a record holds of the file that the stage `name` reads."""
    return join_digest([_share_of_file(name, path, dims, 0, 1, threading.Event())])


def hash_shares(request: Request, rank: int, ranks: int, cancelled: threading.Event) -> Shares:
    """This rank's part of hashing the files. It does not communicate, so a thread can do it."""
    shares = {}
    for name, path in request.files.items():
        before = path.stat()
        source = Source(path=path, digest="", size=before.st_size, mtime_ns=before.st_mtime_ns)
        shares[name] = source, _share_of_file(name, path, request.dims, rank, ranks, cancelled)
    return shares


def hashed_record(request: Request, everyone: list[Shares] | None = None) -> SetupRecord:
    """From the shares of all ranks. Without them, this process hashes the files."""
    everyone = everyone or [hash_shares(request, 0, 1, threading.Event())]
    hashed = {}
    for name, (source, _) in everyone[0].items():
        digest = join_digest([each[name][1] for each in everyone])
        hashed[name] = source.model_copy(update={"digest": digest})
    return request.record(hashed)
