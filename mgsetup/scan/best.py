"""Writes settings as a set-up file."""

from pathlib import Path

import tomlkit

from mgsetup.config.setup import Setup
from mgsetup.storage.formats.output import make_room, replacing


def setup_text(setup: Setup) -> str:
    """Its paths are absolute, so the file means the same in any folder."""
    data = setup.model_dump(mode="json", exclude_defaults=True)
    given = setup.action.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    data["action"] = {
        k: v[0] if isinstance(v, list) and len(v) == 1 else v for k, v in given.items()
    }
    if not data["vectors"]:
        del data["vectors"]
    return tomlkit.dumps(data)


def write_setup(setup: Setup, file: Path, comment: str, overwrite: bool) -> None:
    make_room(file, overwrite)
    with replacing(file) as temporary:
        temporary.write_text(f"# {comment}\n{setup_text(setup)}", encoding="utf-8")
