"""Finds what a user's path names: an ensemble, a set-up or one stage."""

from pathlib import Path

from mgsetup.config.file import is_ensemble_file, load_setup
from mgsetup.ensemble.ledger import is_ensemble
from mgsetup.ensemble.settings import load_ensemble
from mgsetup.errors import InputError
from mgsetup.pipeline.sources import check_setup, hashed_record
from mgsetup.report.view import SetupView, StageView, read_view
from mgsetup.stages.registry import KINDS, directory_pattern, part_keys
from mgsetup.storage.folder import Folder
from mgsetup.workspace.record import Stage

MOST_STAGE_DEPTH = 3
"""<stage>/<key>/<file>"""


def view_of_file(path: Path) -> SetupView:
    """A set-up file's folder, judged against the file as it is now."""
    request = check_setup(load_setup(path))
    assert request.folder
    earlier = request.earlier
    if earlier is None:
        raise InputError(f"{path} has not been run: there is no set-up in {request.folder.path}")
    for name, source in earlier.sources.items():
        if request.files.get(name) == source.path and source.is_unchanged():
            request.known[name] = source
            del request.files[name]
    record = hashed_record(request)
    now, then = ((r.stages, r.setup.trust_links, r.setup.links) for r in (record, earlier))
    return read_view(request.folder.path, None if now == then else record)


def ensemble_at(path: Path) -> Path | None:
    """The folder, if `path` is an ensemble's folder or file."""
    if not is_settings_file(path):
        return path if is_ensemble(path) else None
    return load_ensemble(path).output if is_ensemble_file(path) else None


def is_settings_file(path: Path) -> bool:
    return path.suffix.lower() == ".toml" and not path.is_dir()


def is_setup(path: Path) -> bool:
    return Folder(path).record_path.is_file()


def open_view(path: Path) -> SetupView:
    """From a set-up folder or a set-up file."""
    if path.is_file() and not (is_settings_file(path) or is_setup(path)):
        raise InputError(f"{path} is neither a set-up folder nor a set-up file (*.toml)")
    return view_of_file(path) if is_settings_file(path) else read_view(path)


def stage_at(path: Path) -> StageView | None:
    """The stage that a path inside a set-up folder names, whether it is computed or not."""
    path = path.resolve()
    root = next(filter(is_setup, path.parents[:MOST_STAGE_DEPTH]), None)
    if root is None:
        return None
    name, *inner = path.relative_to(root).parts
    if not inner:
        return None if path.is_file() else read_view(root).stage(name)
    checkpoint = Folder(root).checkpoint(name, inner[0])
    if not path.exists() or checkpoint not in Folder(root).checkpoints(directory_pattern()):
        return None
    stages = [each for each in read_view(root).stages if each.stage.directory == name]
    for each in stages:
        if each.stage.key == checkpoint.key:
            return each
    manifest = checkpoint.manifest()
    if manifest is None:
        raise InputError(f"{checkpoint.directory} is not committed")
    kind, _, which = name.partition("-")
    stage = Stage.model_validate(
        {"name": name, "kind": kind, "level": 0, "target": 0}
        | ({"label": which} if KINDS[kind].labels else {"level": int(which or 0)})
        | {"key": manifest.key, "inputs": tuple(manifest.inputs), "settings": manifest.settings}
    )
    if checkpoint.is_partial:
        return StageView(stage, "partial", "saved part-way", manifest, 0)
    for each in stages:
        if checkpoint.key in part_keys(each.stage):
            damage = "; ".join(checkpoint.damage(deep=False))
            reason = damage or f"one source of {each.stage.name}"
            return StageView(stage, "damaged" if damage else "done", reason, manifest, 0)
    return StageView(stage, "stale", "it belongs to earlier settings", manifest, 0)
