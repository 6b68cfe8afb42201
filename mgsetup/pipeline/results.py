"""Reads what a set-up's measurements have stored. Needs no device, and is safe beside a run."""

from mgsetup.kernels.records import HostArray
from mgsetup.measure.keys import propagator_keys
from mgsetup.pipeline.reuse import StageState, require_reusable, stage_states
from mgsetup.stages.registry import KINDS
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.folder import Folder
from mgsetup.workspace.record import SetupRecord, Stage, checkpoint_of


def result_states(folder: Folder, record: SetupRecord) -> list[StageState]:
    """One for each table and target, in running order. No other stage's files are looked at."""
    results = [stage for stage in record.stages if KINDS[stage.kind].is_result]
    return stage_states(folder, record.model_copy(update={"stages": results}))


def read_result(folder: Folder, state: StageState, array: str) -> HostArray:
    """Checked against its checksum. `state.manifest.arrays` lists the arrays and their axes."""
    require_reusable(folder, [state])
    return checkpoint_of(folder, state.stage).read_at_once(array)


def saved_propagators(folder: Folder, stage: Stage) -> list[Checkpoint]:
    """One for each source, committed or not; none if the table does not save them."""
    return [folder.checkpoint(stage.directory, key) for key in propagator_keys(stage.settings)]
