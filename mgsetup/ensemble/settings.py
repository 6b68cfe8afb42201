"""The ensemble file: a set-up file whose `gauge` is a pattern, with an `[ensemble]` table."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from mgsetup.config.file import validated
from mgsetup.config.setup import Setup
from mgsetup.config.text import read_toml
from mgsetup.ensemble.discovery import Pattern
from mgsetup.ensemble.ledger import LEDGER_NAME, Ledger
from mgsetup.errors import InputError
from mgsetup.multigrid.settings import MOST_LEVELS
from mgsetup.stages.registry import KINDS
from mgsetup.storage.documents import read_quietly
from mgsetup.storage.tables import Caseless, Positive, Table


def check_droppable(names: Iterable[str], levels: int = MOST_LEVELS) -> None:
    kinds = {name: kind for name, kind in KINDS.items() if not kind.is_result}
    known = {kind.stage_name(level) for kind in kinds.values() for level in range(levels)}
    for name in names:
        if name.partition("-")[0] in KINDS.keys() - kinds.keys():
            raise InputError(f"{name:.60} holds results, which are never dropped")
        if name not in known and name not in kinds:
            raise InputError(
                f"no stage {name!r:.60} to drop; name one of {', '.join(kinds)}, "
                "or one level's, such as coarse-0"
            )


class Policy(Table):
    """How the configurations are worked through. Nothing here changes a result."""

    at_once: Annotated[int, Field(ge=1, le=256)] | None = None
    retries: Annotated[int, Field(ge=0, le=100)] = 2
    timeout_minutes: Positive | None = None
    settle_seconds: Annotated[float, Field(ge=0, le=3600)] = 10.0
    drop: Annotated[tuple[Caseless, ...], Field(strict=False)] = ()


class _EnsembleFile(Setup):
    ensemble: Policy = Policy()

    @model_validator(mode="after")
    def _suits_many(self) -> Self:
        if any(level.quda_file for level in self.level):
            raise ValueError("quda_file holds the vectors of one configuration, not an ensemble's")
        check_droppable(self.ensemble.drop, len(self.level) or MOST_LEVELS)
        return self


@dataclass(frozen=True)
class Ensemble:
    pattern: Pattern
    output: Path
    policy: Policy
    shared: Setup
    """Without `gauge` and `output`."""
    owner: Path
    """The ensemble file that `output` belongs to: this one, or an earlier one that agrees."""

    def setup(self, name: str, gauge: Path) -> Setup:
        return self.shared.model_copy(update={"gauge": gauge, "output": self.output / name})


def _read(file: Path) -> Ensemble:
    data = {"output": "setups", **read_toml(file)}
    settings = validated(_EnsembleFile, data, file)
    if settings.gauge is None or settings.output is None:
        raise InputError(f'{file}: gauge is missing; it is a pattern, such as "cfgs/cfg_*.lime"')
    if settings.output.is_file():
        raise InputError(f"output {settings.output} is a file, not a folder")
    if (settings.output / "mgsetup.json").exists():
        raise InputError(f"output {settings.output} holds one set-up; name another folder")
    shared = {key: data[key] for key in data.keys() - {"gauge", "output", "ensemble"}}
    pattern = Pattern.parse(data["gauge"], file.parent)
    setup = validated(Setup, shared, file)
    links = ["gauge", *setup.action.link_stages][-1]
    if setup.action.rebuilds_parity and links in settings.ensemble.drop:
        # Or each drop would have to rebuild the other parity, on the login node.
        setup = setup.model_copy(update={"both_parities": True})
    return Ensemble(pattern, settings.output, settings.ensemble, setup, _place(file))


def _place(file: Path) -> Path:
    """A link is not followed, since a file's paths are relative to the link's folder."""
    return file.parent.resolve() / file.name


def _holder(output: Path) -> Ensemble | None:
    """The ensemble of earlier passes, unless its file is gone or now names another folder."""
    ledger, folder = read_quietly(output / LEDGER_NAME, Ledger), output.resolve()
    with suppress(InputError):
        if ledger and (holder := _read(_place(folder / ledger.owner))).output.resolve() == folder:
            return holder
    return None


def _work(ensemble: Ensemble) -> tuple[Path, Setup]:
    unimportant = {"slurm": None, "both_parities": False}
    return ensemble.pattern.root.resolve(), ensemble.shared.model_copy(update=unimportant)


def load_ensemble(path: str | Path, trust_links: bool = False) -> Ensemble:
    """Raises `InputError`."""
    ensemble = _read(Path(path).expanduser().absolute())
    holder = _holder(ensemble.output) or ensemble
    # Each would replace the other's set-ups, and `clean` would then delete those.
    if _work(holder) != _work(ensemble):
        raise InputError(
            f"output {ensemble.output} belongs to {holder.owner}, which has other settings or "
            f"gauge files; give {path} an output of its own, or remove that file"
        )
    if trust_links:
        ensemble = replace(
            ensemble, shared=ensemble.shared.model_copy(update={"trust_links": True})
        )
    return replace(ensemble, owner=holder.owner)
