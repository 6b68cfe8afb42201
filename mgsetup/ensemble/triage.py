"""Decides what a pass does with a configuration, from manifests and file times alone."""

import time
from contextlib import suppress

from mgsetup.config import Setup
from mgsetup.config_levels import full_levels
from mgsetup.ensemble.discovery import Configuration, Signature
from mgsetup.ensemble.ledger import Entry
from mgsetup.errors import InputError
from mgsetup.stages.graph import stage_graph
from mgsetup.stages.record import StageState, read_record, stage_states
from mgsetup.storage.errors import DamageError, FormatError
from mgsetup.storage.folder import Folder

GROWING_SECONDS = 3600.0
"""How long a file that ends too early may lie untouched and still count as being written."""


def finished_states(setup: Setup, folder: Folder, gauge: Signature) -> list[StageState] | None:
    """The stages, if the folder holds this very set-up, verified. No field is read."""
    with suppress(InputError, DamageError, FormatError, OSError):
        record = read_record(folder)
        source = record.sources["gauge"]
        digests = {name: each.digest for name, each in record.sources.items()}
        wanted = stage_graph(setup, record.dims, full_levels(setup, record.dims), digests)
        if (
            (source.size, source.mtime_ns) == gauge
            and setup.dims in (None, record.dims)
            and setup.vectors.start_from == record.setup.vectors.start_from
            and [stage.key for stage in wanted] == [stage.key for stage in record.stages]
        ):
            states = stage_states(folder, record)
            return states if all(each.reusable for each in states) else None
    return None


def seconds_to_settle(configuration: Configuration, seen: float, settle: float) -> float:
    """Until the file, as it was when `seen`, has lain untouched for long enough.

    A file server's clock may be ahead of ours, so a time in the future counts as `seen`.
    """
    return max(0.0, min(configuration.signature[1] / 1e9, seen) + settle - time.time())


def may_still_grow(configuration: Configuration, entry: Entry, before: Entry | None) -> bool:
    """For a file that ends too early: it is recent, and no earlier pass has seen it like this."""
    age = time.time() - configuration.signature[1] / 1e9
    return age < GROWING_SECONDS and not (before and before.inputs == entry.inputs)
