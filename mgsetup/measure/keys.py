"""The keys of a measurement's parts, from its stage's settings.

Each source has a checkpoint of its results and, if that is saved, one of its propagator. Neither
key holds the other sources, so a longer list computes only what is new.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from mgsetup.storage.documents import fingerprint
from mgsetup.storage.folder import PROPAGATOR, SOURCE

Settings = Mapping[str, Any]


def source_key(settings: Settings, place: Sequence[Any]) -> str:
    own = {name: value for name, value in settings.items() if name not in ("places", "save")}
    return fingerprint([own, place]) + SOURCE


def propagator_key(settings: Settings, place: Sequence[Any], action: Settings) -> str:
    solved = [settings[name] for name in ("links", "source", "tolerance")]
    return fingerprint([solved, action, place]) + PROPAGATOR


def propagator_keys(settings: Settings) -> list[str]:
    """Of those that are saved."""
    places = settings["places"] if settings.get("save") else ()
    return [propagator_key(settings, place, settings["action"]) for place in places]


def part_keys(settings: Settings) -> list[str]:
    return [source_key(settings, place) for place in settings["places"]] + propagator_keys(settings)
