"""Gathers measurements into one labelled HDF5 file, a configuration at a time."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from mgsetup.errors import ComputationError, InputError
from mgsetup.report.results import Campaign, Candidate, Results, campaign_at
from mgsetup.storage.formats.collected import Labelled, collecting, is_collection
from mgsetup.storage.formats.output import make_room


@dataclass(frozen=True)
class Collection:
    path: Path
    configurations: list[str]
    missing: dict[str, str]
    """The reason, by name."""
    datasets: dict[str, tuple[int, ...]]
    """The shape, by name."""


def _row(results: Results) -> dict[str, Labelled]:
    """All arrays of one configuration, with the targets stacked."""
    row = {}
    for table in dict.fromkeys(table for table, _ in results):
        targets = [results[key] for key in sorted(results) if key[0] == table]
        arrays = targets[0].manifest.arrays
        if any(each.manifest.arrays != arrays for each in targets):
            raise InputError(f"the function of {table} returns other arrays at another mass")
        for name, *values in zip(arrays, *(each.read(*arrays) for each in targets), strict=True):
            axes = "configuration", "target", *arrays[name].axes
            row[f"{table}/{name}"] = Labelled(axes, np.stack(values))
    return row


def _labels(campaign: Campaign, taken: list[Candidate]) -> dict[str, Labelled]:
    targets = campaign.setup.action.targets
    shared = {
        "configuration": Labelled(("configuration",), [each.name for each in taken]),
        "gauge_file": Labelled(("configuration",), [str(each.gauge or "") for each in taken]),
        "target": Labelled(("target",), np.arange(len(targets)) + 1),
        **{key: Labelled(("target",), [each[key] for each in targets]) for key in targets[0]},
        "direction": Labelled(("direction",), list("xyzt")),
    }
    labels: dict[str, Labelled] = {}
    for table in campaign.setup.measure:
        sources = table.count or len(table.positions or [0])
        own = {
            "source": Labelled(("source",), np.arange(sources) + 1),
            "momentum": Labelled(("momentum",), [",".join(map(str, p)) for p in table.momenta]),
        }
        labels |= {f"{table.name}/{name}": each for name, each in (shared | own).items()}
    return labels


def _attributes(campaign: Campaign) -> dict[str, dict[str, Any]]:
    setup = campaign.setup
    root = {
        "creator": f"mgsetup {version('mgsetup')}",
        "dims": campaign.dims,
        "action": setup.action.model_dump_json(exclude_none=True),
        "missing": json.dumps(campaign.missing),
    }
    own = {t.name: {"settings": t.model_dump_json(exclude_none=True)} for t in setup.measure}
    return {"/": root, **own}


def _nothing_measured(path: Path, campaign: Campaign) -> Exception:
    if not campaign.missing:
        return InputError(f"{path} has no configurations")
    name, reason = next(iter(campaign.missing.items()))
    others = f" (and {len(campaign.missing) - 1} more)" * (len(campaign.missing) > 1)
    return ComputationError(f"no configuration has all its measurements; {name}: {reason}{others}")


def collect(path: Path, file: Path, overwrite: bool = False) -> Collection:
    """An earlier collection is replaced, any other file only if asked."""
    campaign = campaign_at(path)
    if not campaign.setup.measure:
        raise InputError(f"{path} has no [[measure]] table, so there is nothing to collect")
    gauge_files = [each.gauge for each in campaign.candidates if each.gauge]
    inputs = [path, *campaign.setup.input_files, *gauge_files]
    make_room(file, overwrite or is_collection(file), inputs)
    taken = []
    with collecting(file) as rows:
        for candidate, row in campaign.measured(_row):
            if difference := rows.append(row):
                campaign.missing[candidate.name] = difference
            else:
                taken.append(candidate)
        if not taken:
            raise _nothing_measured(path, campaign)
        rows.finish(_labels(campaign, taken), _attributes(campaign))
    shapes = {name: (len(taken), *each.shape) for name, each in rows.layout.items()}
    return Collection(file, [each.name for each in taken], campaign.missing, shapes)
