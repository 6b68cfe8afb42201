"""What a run would do, and what it would refuse. Needs no device, and writes nothing."""

from dataclasses import dataclass

from mgsetup.config.setup import Setup
from mgsetup.pipeline.disk import stored_bytes
from mgsetup.pipeline.reuse import stage_states, work_to_do
from mgsetup.pipeline.sources import check_setup, hashed_record
from mgsetup.stages.gauge import check_ahead
from mgsetup.stages.registry import directory_pattern
from mgsetup.storage.folder import Folder
from mgsetup.workspace.record import SetupRecord


@dataclass(frozen=True)
class Preview:
    folder: Folder
    record: SetupRecord
    to_do: dict[str, str]
    """The stages to compute, each with the reason."""
    notes: list[str]

    @property
    def sizes(self) -> dict[str, int]:
        return {stage.name: stored_bytes(self.record, stage) for stage in self.record.stages}

    @property
    def new_bytes(self) -> int:
        return sum(size for name, size in self.sizes.items() if name in self.to_do)


def preview_setup(setup: Setup) -> Preview:
    """Raises `InputError` or `FormatError`."""
    request = check_setup(setup)
    folder, record = request.folder, request.unhashed_record()
    assert folder
    if folder.checkpoints(directory_pattern()):
        record = hashed_record(request)
    to_do, notes = work_to_do(stage_states(folder, record)), request.notes
    if "gauge" in to_do and "gauge" in request.files:
        notes += check_ahead(setup)
    return Preview(folder, record, to_do, notes)
