"""One HTML page that needs no other file, no script and no network."""

from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from math import prod
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mgsetup.parallel.grid import spell
from mgsetup.report.correlator_plots import ensemble_correlator_charts, setup_correlator_charts
from mgsetup.report.ensemble import EnsembleView, member_table, read_ensemble_view, spread_table
from mgsetup.report.ensemble_plots import ensemble_charts
from mgsetup.report.locate import ensemble_at, open_view
from mgsetup.report.results import Campaign, ensemble_campaign
from mgsetup.report.setup_plots import setup_charts
from mgsetup.report.tables import (
    MOST_RESULT_ROWS,
    action_text,
    headline,
    level_table,
    listing,
    overview_table,
    stage_table,
)
from mgsetup.report.units import seconds_text, size_text
from mgsetup.report.view import SetupView
from mgsetup.storage.formats.output import make_room, replacing

NAME = "report.html"
SIGNATURE = b'<meta name="generator" content="mgsetup'
_TONES = {
    "good": ("verified", "done", "dropped", "pass"),
    "bad": ("failed", "damaged", "FAIL"),
    "open": ("running", "unfinished", "waiting", "partial", "stale", "missing"),
}


def _tone(state: str) -> str:
    return next((tone for tone, states in _TONES.items() if state in states), "")


def _render(path: Path, **content: Any) -> str:
    environment = Environment(
        loader=PackageLoader("mgsetup.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["tone"] = _tone
    return environment.get_template("page.html").render(
        name=path.resolve().name,
        version=version("mgsetup"),
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M %Z}",
        **content,
    )


def setup_page(view: SetupView) -> str:
    record, solve = view.record, view.slowest_solve
    lattices = [record.layout(level).dims for level in range(len(record.levels) + 1)]
    dims, shape = lattices[-1], record.field_shape(len(record.levels))
    figures = {
        "set-up": seconds_text(view.setup_seconds),
        "iterations": solve.get("iterations"),
        "one solve": seconds_text(solve.get("solve_seconds")),
        "coarsest unknowns": f"{prod(dims) * shape.components:,}",
        "on disk": size_text(view.size),
    }
    stored = [each.manifest for each in view.stages if each.manifest]
    versions = dict.fromkeys(f"{name} {n}" for each in stored for name, n in each.versions.items())
    provenance = {"seed": record.setup.seed, "versions": ", ".join(versions)}
    overview = listing(
        "Overview", {row[0]: row[1] for row in overview_table(view).rows} | provenance
    )
    correlators, omissions = setup_correlator_charts(view)
    charts = setup_charts(view)
    if record.setup.checkpoints == "results":  # What it does not measure is not missing.
        charts = [each for each in charts if each.source]
    return _render(
        view.folder.path,
        kind="Multigrid set-up",
        state=view.state,
        badge=view.state,
        subtitle=f"{' → '.join(map(spell, lattices))}; {action_text(record.setup)}",
        notes=[headline(view)] * (view.state != "verified") + view.notes,
        figures=listing("", figures).rows,
        first=[],
        charts=[(correlators, omissions), (charts, [])],
        last=[level_table(view), stage_table(view, MOST_RESULT_ROWS), overview],
    )


def ensemble_page(view: EnsembleView, campaign: Campaign) -> str:
    counts, total = view.counts, len(view.members)
    state = next((s for s in ("failed", "running", "partial", "waiting") if s in counts), "done")
    medians = {trend.quantity.attribute: trend.median for trend in view.trends}
    figures = {
        "done": f"{counts.get('done', 0)} of {total}",
        "median set-up": seconds_text(medians.get("seconds")),
        "median iterations": medians.get("iterations"),
        "median solve": seconds_text(medians.get("solve_seconds")),
        "on disk": size_text(sum(member.bytes or 0 for member in view.members)),
    }
    correlators, omissions = ensemble_correlator_charts(campaign)
    return _render(
        view.path,
        kind="Ensemble",
        state=state,
        badge=f"{counts.get(state, 0)} {state}",
        subtitle=view.headline,
        notes=[] if view.trends else ["No configuration is done yet, so there are no trends."],
        figures=listing("", figures).rows,
        first=[member_table(view, "Failures and outliers", view.troubled)],
        charts=[(correlators, omissions), (ensemble_charts(view), [])],
        last=[spread_table(view), member_table(view, "Configurations", view.members)],
    )


def _is_our_page(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return SIGNATURE in file.read(512)


def write_report(path: Path, file: Path | None = None, overwrite: bool = False) -> Path:
    """Returns the page's path. An earlier report is replaced, any other file only if asked."""
    ensemble = ensemble_at(path)
    view = read_ensemble_view(ensemble) if ensemble else open_view(path)
    file = file or (view.path if isinstance(view, EnsembleView) else view.folder.path) / NAME
    if isinstance(view, EnsembleView):
        campaign = ensemble_campaign(view.path, view.path)
        inputs = [*campaign.setup.input_files, *(member.gauge for member in view.members)]
        make_page = partial(ensemble_page, view, campaign)
    else:
        inputs, make_page = view.record.setup.input_files, partial(setup_page, view)
    make_room(file, overwrite or _is_our_page(file), [path, *inputs])
    page = make_page()
    with replacing(file) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")
    return file
