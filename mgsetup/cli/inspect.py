"""Describes a gauge file, a set-up, one of its stages, or an ensemble. Safe while a run is going.

For a stage, give DIR/STAGE, such as setups/cfg_1000/null-0. For a set-up file (*.toml), it shows
which of the stored stages still hold for the file's present settings.
"""

import argparse
from pathlib import Path

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.parallel.grid import spell
from mgsetup.report.ensemble import member_table, read_ensemble_view, spread_table
from mgsetup.report.locate import ensemble_at, is_settings_file, is_setup, open_view, stage_at
from mgsetup.report.tables import headline, listing, setup_tables, tables_of_stage
from mgsetup.report.units import size_text
from mgsetup.report.view import SetupView, StageView
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.gauge_file import GaugeFile
from mgsetup.storage.formats.measure import survey


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_path(parser, "path", "PATH")
    arguments.add(parser, "--dims", "--trust-links", "--json")


def _show_setup(view: SetupView, output: Output) -> None:
    output.tables(*setup_tables(view))
    for line in (*view.notes, headline(view)):
        output.line(line)
    output.result(**view.facts())


def _show_stage(view: StageView, output: Output) -> None:
    output.tables(*tables_of_stage(view))
    stored = view.manifest.model_dump(mode="json", exclude={"files"}) if view.manifest else {}
    output.result(kind="stage", **stored | view.facts() | {"settings": view.stage.settings})


def _show_ensemble(path: Path, output: Output) -> None:
    view = read_ensemble_view(path)
    output.tables(member_table(view, "Configurations", view.members), spread_table(view))
    output.line(view.headline)
    output.result(**view.facts())


def _show_gauge(file: GaugeFile, output: Output) -> None:
    path = file.path
    found, size = survey(file), path.stat().st_size

    def verdict(check: str, stated: object) -> str:
        if problem := file.overruled.get(check):
            return f"overruled: {problem}"
        return "agrees" if stated else "none"

    closed = "antiperiodic sign built in" if found.time_sign_built_in else "periodic"
    shown = {
        "path": path,
        "format": file.format,
        "lattice": spell(file.dims),
        "size": size_text(size),
        "plaquette": found.plaquette,
        "header's plaquette": verdict("plaquette", file.stated_plaquette),
        "checksum": verdict("checksum", file.stated_checksum),
        "unitarity defect": f"{found.unitarity_defect:.1e}",
        "time boundary": "open" if found.open_boundary else closed,
    }
    output.tables(listing("Gauge file", shown))
    facts = {"path": path, "format": file.format, "dims": file.dims, "bytes": size}
    output.result(kind="gauge", **facts, **vars(found), overruled=file.overruled)


def run(args: argparse.Namespace) -> None:
    path, output = args.path, Output(args.json)
    if ensemble := ensemble_at(path):
        _show_ensemble(ensemble, output)
    elif is_setup(path) or is_settings_file(path):
        _show_setup(open_view(path), output)
    elif stage := stage_at(path):
        _show_stage(stage, output)
    elif path.is_dir():
        _show_setup(open_view(path), output)
    else:
        _show_gauge(open_gauge(path, args.dims, args.trust_links), output)
