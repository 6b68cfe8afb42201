"""Compares two set-ups: their settings, their results and their null spaces. Needs no device."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from mgsetup.kernels.records import HostArray
from mgsetup.measure.correlators import chosen_names
from mgsetup.parallel.grid import spell
from mgsetup.report.overlap import Overlap, overlap_of
from mgsetup.report.view import SetupView
from mgsetup.workspace.rebuilding import whole_vectors
from mgsetup.workspace.record import SetupRecord, given_up


@dataclass(frozen=True)
class LevelComparison:
    level: int
    overlap: Overlap | None
    note: str
    """Why an overlap is missing."""


def effective_settings(record: SetupRecord) -> dict[str, Any]:
    """All that decides the result, in one spelling: a mass and its kappa are the same."""
    setup = record.setup
    settings = {
        "gauge content": record.sources["gauge"].digest[:16],
        "lattice": spell(record.dims),
        **setup.action.effective_settings(),
        **{f"vectors' {name}": value for name, value in setup.vector_point.items()},
        "seed": setup.seed,
        "coarsening": setup.coarsening,
        "levels": len(record.levels) + 1,
    }
    for number, level in enumerate(record.levels):
        null = record.find("null", number).settings
        own = level.model_dump(exclude={"effort", "quda_file"}) | {"block": spell(level.block)}
        own |= {name: null.get(name) for name in ("imported", "started_from", "refresh_steps")}
        settings |= {f"level {number} {name}": value for name, value in own.items()}
    for table in setup.measure:
        own = table.model_dump(mode="json", exclude={"name", "file", "function"})
        own["correlators"] = chosen_names(table, setup.action.correlators)
        own["function"] = table.function and table.function.rpartition(":")[2]
        settings |= {f"{table.stage_name} {name}": value for name, value in own.items()}
        settings |= {f"{name} content": record.sources[name].digest[:16] for name in table.files}
    return settings


def changed_settings(a: SetupRecord, b: SetupRecord) -> dict[str, tuple[Any, Any]]:
    ours, theirs = effective_settings(a), effective_settings(b)
    pairs = {name: (ours.get(name), theirs.get(name)) for name in ours | theirs}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _time_slices(view: SetupView, level: int) -> Iterator[HostArray]:
    return chain.from_iterable(whole_vectors(view.folder, view.record, level))


def _obstacle(a: SetupView, b: SetupView, level: int) -> str:
    name = a.record.find("null", level).name
    for label, view in (("A", a), ("B", b)):
        if (found := view.stage(name)).state != "done":
            return f"{name} of {label} is {found.state}"
        if given_up(found.manifest):
            return f"{name} of {label} was given up"
    if level == 0:
        return "the lattices differ" * (a.record.layout(0)[:2] != b.record.layout(0)[:2])
    bases = [view.of_kind("transfer")[level - 1].manifest for view in (a, b)]
    if len({basis and basis.content for basis in bases}) > 1:
        return "the coarse bases differ, so the vectors are not comparable"
    return ""


def compare_null_spaces(a: SetupView, b: SetupView) -> Iterator[LevelComparison]:
    """For each level that both have."""
    for level, (ours, theirs) in enumerate(zip(a.record.levels, b.record.levels, strict=False)):
        if obstacle := _obstacle(a, b, level):
            yield LevelComparison(level, None, obstacle)
            continue
        shape = a.record.layout(level).shape
        block = ours.block if ours.block == theirs.block else None
        slices = zip(_time_slices(a, level), _time_slices(b, level), strict=True)
        note = "" if block else "the blocks differ, so there is no overlap within them"
        yield LevelComparison(level, overlap_of(slices, block, shape), note)
