"""What is said about a set-up and its stages, as plain text that any medium can show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from mgsetup.config.setup import Setup
from mgsetup.multigrid.settings import FullLevel, effort_of
from mgsetup.parallel.grid import spell
from mgsetup.report.units import counted, rate_text, seconds_text, size_text
from mgsetup.report.view import SetupView, StageView

MOST_RESULT_ROWS = 40
"""On a page or an artifact, whose size must not grow with tables times masses."""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    """Empty for a list of names and values."""
    rows: Sequence[Sequence[str]]


def value_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(value_text, value))}]"
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {value_text(each)}" for name, each in value.items())
    return "" if value is None else str(value)


def listing(title: str, values: Mapping[str, Any]) -> Table:
    """Leaves out what has no value."""
    rows = [[name, text] for name, value in values.items() if (text := value_text(value))]
    return Table(title, (), rows)


def action_text(setup: Setup) -> str:
    targets = setup.action.targets
    varied = next(iter(targets[0]))
    given = setup.action.model_dump(exclude_defaults=True, exclude={varied, "mass"})
    values = " / ".join(map(value_text, dict.fromkeys(target[varied] for target in targets)))
    return ", ".join([f"{varied} {values}", *(f"{k} {value_text(v)}" for k, v in given.items())])


def headline(view: SetupView) -> str:
    if view.state == "verified":
        solve = view.slowest_solve
        return (
            f"verified: set up in {seconds_text(view.setup_seconds)}, solves to "
            f"{solve['tolerance']:.0e} in {counted(solve['iterations'], 'iteration')}"
        ) + " of CG" * ("fallback" in solve)
    done = sum(each.state in ("done", "dropped") for each in view.stages)
    progress = f"{view.state}, {done} of {len(view.stages)} stages done"
    return f"{progress}: {view.problem}" if view.problem else progress


def overview_table(view: SetupView) -> Table:
    record, solve = view.record, view.slowest_solve
    return listing(
        "Overview",
        {
            "folder": view.folder.path,
            "gauge file": record.setup.gauge,
            "lattice": spell(record.dims),
            "plaquette": view.stage("gauge").figures.get("plaquette"),
            "action": action_text(record.setup),
            "coarsening": "direct"
            if record.setup.action.shape.coarsens_directly
            else record.setup.coarsening,
            "device": view.devices,
            "one solve": seconds_text(solve.get("solve_seconds")),
            "on disk": size_text(view.size),
        },
    )


def _recipe_text(level: FullLevel) -> str:
    """The filter stops short of its tolerance, which only says what quality it aims at."""
    if level.method == "filter":
        return f"filter, effort {round(effort_of(level.tolerance), 2):g}"
    return f"{level.method} to {level.tolerance:.3g}"


def level_table(view: SetupView) -> Table:
    rows = []
    for number in range(len(view.record.levels) + 1):
        dims, shape = view.record.layout(number).dims, view.record.field_shape(number)
        unknowns = prod(dims) * shape.components
        row = [str(number), spell(dims), str(shape.components), f"{unknowns:,}"]
        for level in view.record.levels[number:][:1]:
            made = "imported" if level.quda_file else _recipe_text(level)
            row += [spell(level.block), str(level.vectors), made]
        rows.append([*row, "", "", ""][:7])
    header = ["level", "lattice", "components", "unknowns", "block", "vectors", "made by"]
    return Table("Levels", header, rows)


def stage_table(view: SetupView, most_results: int | None = None) -> Table:
    """Of too many measurements, those that need attention are kept."""
    results = sorted((s for s in view.stages if s.stage.label), key=lambda s: s.state == "done")
    omitted = {each.stage.name for each in results[most_results:]} if most_results else set()
    rows = [
        [
            each.stage.name,
            each.state,
            seconds_text(each.manifest.seconds) if each.manifest else "",
            rate_text(each.sites_per_second, "site"),
            size_text(each.manifest.size) if each.manifest else "",
            each.stage.key,
            each.reason or each.figures.get("summary", ""),
        ]
        for each in view.stages
        if each.stage.name not in omitted
    ]
    title = "Stages" + f", without {counted(len(omitted), 'measurement')}" * bool(omitted)
    return Table(title, ["stage", "state", "time", "rate", "size", "key", "detail"], rows)


def setup_tables(view: SetupView, most_results: int | None = None) -> list[Table]:
    return [overview_table(view), level_table(view), stage_table(view, most_results)]


def check_table(checks: Sequence[Mapping[str, Any]]) -> Table:
    """With a column for the target, if they name theirs."""
    places = [name for name in ("target", "level") if all(name in check for check in checks)]
    rows = [
        [str(check[name]) for name in (*places, "name")]
        + [f"{check['deviation']:.1e}", f"{check['tolerance']:.0e}"]
        + ["pass" if check["passed"] else "FAIL"]
        for check in checks
    ]
    return Table("Checks", [*places, "check", "deviation", "tolerance", "result"], rows)


def tables_of_stage(view: StageView) -> list[Table]:
    stage, stored = view.stage, view.manifest
    about = {"stage": stage.name, "state": view.state, "reason": view.reason, "key": stage.key}
    about["inputs"] = ", ".join(stage.inputs)
    if stored is None:
        return [listing("Stage", about), listing("Settings", stage.settings)]
    made = {
        "created": f"{stored.created:%Y-%m-%d %H:%M:%S %Z}",
        "device": f"{stored.device} ({stored.backend} back end)",
        "grid": spell(stored.grid),
        "seed": stored.seed,
        "versions": ", ".join(f"{name} {number}" for name, number in stored.versions.items()),
        "computing": f"{seconds_text(stored.seconds)}  {rate_text(view.sites_per_second, 'site')}",
        "compiling": seconds_text(stored.compile_seconds),
        "loading": seconds_text(stored.load_seconds),
        "diagnostics": seconds_text(stored.diagnostic_seconds),
        "writing": f"{seconds_text(stored.write_seconds)}  "
        f"{rate_text(view.write_bytes_per_second, 'B')}",
        "peak memory": size_text(stored.peak_bytes),
        "files": "dropped" if stored.dropped else ", ".join(file.name for file in stored.files),
        "on disk": size_text(stored.size),
    }
    fields = [
        [name, f"({', '.join(map(str, array.shape))})", ", ".join(array.axes), array.dtype]
        for name, array in stored.arrays.items()
    ]
    scalars = {n: v for n, v in stored.diagnostics.items() if not isinstance(v, list | dict)}
    return [
        listing("Stage", about | made),
        Table("Fields", ["field", "shape", "axes", "type"], fields),
        listing("Settings", stage.settings),
        listing("Results", scalars),
        check_table(view.figures.get("checks", [])),
    ]
