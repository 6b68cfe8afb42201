"""What a pass would find to do. Needs no device, and writes nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from mgsetup.ensemble.discovery import Configuration, discover
from mgsetup.ensemble.ledger import is_ensemble, read_ensemble
from mgsetup.ensemble.settings import Ensemble
from mgsetup.errors import InputError
from mgsetup.pipeline.preview import Preview, preview_setup
from mgsetup.pipeline.reuse import finished_states
from mgsetup.stages.gauge import PREVIEW_BYTES
from mgsetup.storage.errors import FormatError
from mgsetup.storage.folder import Folder

MOST_CHECKED = 100


@dataclass
class Prospect:
    name: str
    status: Literal["done", "pending", "refused"]
    reason: str = ""
    """Why it is refused."""


@dataclass(frozen=True)
class PassPreview:
    configurations: list[Prospect]
    unchecked: int
    """So many of the pending ones, the last, have not had their files opened."""
    preview: Preview
    """Of the first that is pending, or else of one that is done."""
    disk_bytes: int
    new_disk_bytes: int


def _configurations(ensemble: Ensemble, warn: Callable[[str], None]) -> list[Configuration]:
    members = read_ensemble(ensemble.output) if is_ensemble(ensemble.output) else []
    names = {member.gauge: member.name for member in members}
    found = discover(ensemble.pattern, ensemble.output, names, warn)
    if not found:
        raise InputError(f"no file matches {ensemble.pattern}")
    return found


def preview_pass(ensemble: Ensemble, warn: Callable[[str], None]) -> PassPreview:
    """Raises `InputError` if no configuration can be set up."""
    found = _configurations(ensemble, warn)
    prospects, previews, unchecked, room = [], list[Preview](), 0, PREVIEW_BYTES
    for each in found:
        done = finished_states(ensemble.shared, Folder(ensemble.output / each.name), each.signature)
        prospects.append(prospect := Prospect(each.name, "done" if done else "pending"))
        if done:
            continue
        if previews and (room < 0 or len(previews) == MOST_CHECKED):
            unchecked += 1
            continue
        room -= each.signature[0]
        try:
            previews.append(preview_setup(ensemble.setup(each.name, each.path)))
        except (InputError, FormatError) as error:
            prospect.status, prospect.reason = "refused", str(error)
    usable = [c for c, p in zip(found, prospects, strict=True) if p.status != "refused"]
    if not usable:
        raise InputError(prospects[0].reason)
    shown = (
        previews[0] if previews else preview_setup(ensemble.setup(usable[0].name, usable[0].path))
    )

    drop = ensemble.policy.drop
    kept = [s.name for s in shown.record.stages if s.kind not in drop and s.directory not in drop]
    size = sum(shown.sizes[name] for name in kept)
    new = sum(each.sizes.get(name, 0) for each in previews for name in kept if name in each.to_do)
    return PassPreview(prospects, unchecked, shown, size * len(usable), new + size * unchecked)
