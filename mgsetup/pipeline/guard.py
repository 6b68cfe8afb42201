"""What a folder must not lose unasked: its last verified set-up, and the last copy of an input.

Whatever deletes or replaces a checkpoint asks here first.
"""

from collections.abc import Iterator
from contextlib import suppress

from mgsetup.errors import InputError
from mgsetup.pipeline.reuse import stage_states
from mgsetup.pipeline.sources import source_digest
from mgsetup.stages.registry import KINDS, hierarchy_stages
from mgsetup.storage.checkpoint import MANIFEST, Checkpoint
from mgsetup.storage.documents import read_quietly, write_document
from mgsetup.storage.errors import DamageError, FormatError
from mgsetup.storage.folder import SOURCE, Folder
from mgsetup.storage.formats.hdf5 import referred_files
from mgsetup.storage.formats.output import with_referred
from mgsetup.storage.manifest import Manifest
from mgsetup.workspace.record import SetupRecord, Source, checkpoint_of, read_record


def is_verified(folder: Folder, record: SetupRecord) -> bool:
    hierarchy = record.model_copy(update={"stages": hierarchy_stages(record.stages)})
    return all(each.reusable for each in stage_states(folder, hierarchy))


def remember_verified(folder: Folder, earlier: SetupRecord | None, record: SetupRecord) -> None:
    """Before `record` takes the place of `earlier`."""
    differs = earlier and hierarchy_stages(earlier.stages) != hierarchy_stages(record.stages)
    if earlier and differs and is_verified(folder, earlier):
        write_document(folder.verified_path, earlier)


def _sound_manifest(checkpoint: Checkpoint) -> Manifest | None:
    with suppress(DamageError):
        return checkpoint.manifest()
    return None


def _ancestry(folder: Folder, checkpoint: Checkpoint) -> Iterator[Checkpoint]:
    """It and what it was made from, unless that has been computed anew since."""
    yield checkpoint
    manifest = _sound_manifest(checkpoint)
    for directory, made_from in manifest.inputs.items() if manifest else ():
        earlier = folder.checkpoint(directory, made_from.key)
        if (found := _sound_manifest(earlier)) and found.content == made_from.content:
            yield from _ancestry(folder, earlier)


def ever_verified(folder: Folder) -> set[Checkpoint]:
    """Those that are part of any hierarchy that has passed."""
    found: set[Checkpoint] = set()
    for checkpoint in folder.checkpoints("verify"):
        if (manifest := _sound_manifest(checkpoint)) and "failure" not in manifest.diagnostics:
            found.update(_ancestry(folder, checkpoint))
    return found


def _still_outside(record: SetupRecord, name: str, source: Source) -> bool:
    """Whether what this stage read can still be had where it was."""
    with suppress(InputError, DamageError, FormatError, OSError):
        if source.path.is_file():
            if source.is_unchanged() and not referred_files(source.path):
                return True
            return source_digest(name, source.path, record.dims) == source.digest
        if source.path.is_absolute():
            other = Folder(source.path)
            checkpoint = checkpoint_of(other, read_record(other).stage(name))
            return checkpoint.committed().content == source.digest
    return False


class Guard:
    def __init__(self, folder: Folder, record: SetupRecord, force: bool = False) -> None:
        """With `force`, it keeps only inputs and what lies outside the folder."""
        self._folder, self._force = folder, force
        earlier = read_quietly(folder.verified_path, SetupRecord)
        self._records = [record, *([earlier] if earlier else [])]
        self._inputs = {path.resolve().parent for path in with_referred(record.setup.input_files)}
        self.is_verified = is_verified(folder, record)
        self._last_verified: set[Checkpoint] = set()
        if not self.is_verified:
            is_sound = earlier and is_verified(folder, earlier)
            stages = hierarchy_stages(earlier.stages) if earlier and is_sound else ()
            # Without its record, nothing tells the last one from those before it.
            remembered = {checkpoint_of(folder, stage) for stage in stages}
            self._last_verified = remembered or ever_verified(folder)

    def _only_copy(self, checkpoint: Checkpoint, is_current: bool) -> str:
        """Of earlier settings, only what came from a file counts."""
        manifest, record = _sound_manifest(checkpoint), self._records[0]
        if not manifest or manifest.dropped or checkpoint.is_partial:
            return ""
        name, is_copy = checkpoint.stage, not manifest.inputs or "imported" in manifest.settings
        if is_current and not KINDS[name.partition("-")[0]].repeatable:
            # Making it again would call for making all that rests on it.
            for later, source in record.sources.items():
                if name in record.needed_for(later) and not _still_outside(record, later, source):
                    return f"it could not be made again: {source.path} is gone or has changed"
            return ""
        sources = [Source(**noted)] if (noted := manifest.diagnostics.get("source")) else []
        for each in self._records:
            if name in each.sources and each.stage(name).key == checkpoint.key:
                sources.append(each.sources[name])
        if not is_copy or any(_still_outside(record, name, source) for source in sources):
            return ""
        named = [source.path for source in sources if source.path.is_absolute()]
        cause = f"{named[-1]} is gone or has changed" if named else "no file is known to hold them"
        return (
            f"it is the last copy of {'its vectors' if manifest.inputs else 'the links'}: {cause}"
        )

    def objection(self, checkpoint: Checkpoint, is_current: bool) -> str:
        """Why its fields must stay, if they must."""
        if checkpoint.is_linked:
            return "a symbolic link leads there, so it may be another folder's"
        if checkpoint.directory.resolve() in self._inputs:
            return "the set-up reads it as an input"
        if self._force:
            return ""
        if checkpoint in self._last_verified:
            return "it belongs to the last verified set-up; --force deletes it"
        if KINDS[checkpoint.stage.partition("-")[0]].is_result:
            # The stage's own checkpoint only joins these, and a propagator is a field like others.
            is_measured = checkpoint.key.endswith(SOURCE) and _sound_manifest(checkpoint)
            return "it holds results of earlier settings; --force deletes them" * bool(is_measured)
        reason = self._only_copy(checkpoint, is_current)
        return reason and f"{reason}; --force deletes it"


def require_replaceable(folder: Folder, record: SetupRecord, to_do: dict[str, str]) -> None:
    for name, reason in to_do.items():
        checkpoint = checkpoint_of(folder, record.stage(name))
        if checkpoint.is_linked and (checkpoint.directory / MANIFEST).exists():
            raise InputError(
                f"{name} must be computed again ({reason}), but a symbolic link leads to "
                f"{checkpoint.directory}, which may be another folder's; remove the link"
            )
