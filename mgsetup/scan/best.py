"""Writes settings as a set-up file."""

from pathlib import Path

import tomlkit

from mgsetup.config import Setup
from mgsetup.storage.formats.output import make_room, replacing


def setup_text(setup: Setup) -> str:
    """Its paths are absolute, so the file means the same in any folder."""
    data = setup.model_dump(mode="json", exclude_defaults=True)
    action = data["action"]
    if setup.action.stout_weight:
        action["stout_steps"] = setup.action.stout_steps
    for name in ("kappa", "mass"):
        if len(action.get(name, ())) == 1:
            (action[name],) = action[name]
    return tomlkit.dumps(data)


def write_setup(setup: Setup, file: Path, comment: str, overwrite: bool) -> None:
    make_room(file, overwrite)
    with replacing(file) as temporary:
        temporary.write_text(f"# {comment}\n{setup_text(setup)}", encoding="utf-8")
