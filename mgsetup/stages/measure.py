"""The stage of a `[[measure]]` table, at one mass.

It uses the hierarchy, which is not in its key: any vectors give the same result to the tolerance.
Each source is committed as it ends, and the stage's own checkpoint joins them.
"""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

from mgsetup.errors import InputError
from mgsetup.kernels.records import COMPLEX_BYTES, HostArray
from mgsetup.measure.correlators import chosen_names
from mgsetup.measure.keys import part_keys, source_key
from mgsetup.measure.places import Place, places_of
from mgsetup.measure.settings import Measure
from mgsetup.measure.sources import source_indices
from mgsetup.parallel.grid import as_dims
from mgsetup.stages.kind import Context, Definition, Graph, Product, StageKind
from mgsetup.stages.measuring import Measuring, SharedSolve
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.manifest import StoredArray
from mgsetup.storage.shards import Slab
from mgsetup.workspace.record import SetupRecord, Stage

DOUBLE_BYTES = 2 * COMPLEX_BYTES


def table_of(record: SetupRecord, stage: Stage) -> Measure:
    return next(table for table in record.setup.measure if table.name == stage.label)


def _source_settings(graph: Graph, table: Measure) -> dict[str, Any]:
    settings: dict[str, Any] = {"kind": table.source, **table.smearing("source")}
    if table.source == "noise":
        settings |= {"noise": table.noise or "z4", "dilution": table.diluted, "seed": table.seed}
    if table.file:
        settings["content"] = graph.digests.get(table.stage_name)
    return settings


def _define(graph: Graph, number: int, target: int) -> Definition:
    action, table = graph.setup.action, graph.setup.measure[number]
    try:
        places = places_of(table, graph.dims, graph.stage("gauge").key, action.boundary)
    except InputError as error:
        raise InputError(f"{table.stage_name}: {error}") from None
    names = chosen_names(table, action.correlators)
    settings = {
        "links": graph.stage(graph.stage("ghost").inputs[0]).key,
        "action": action.key_settings(action.targets[target], []),
        "source": _source_settings(graph, table),
        "places": places,
        "tolerance": table.tolerance,
        "correlators": {name: action.correlators[name].quark_number for name in names},
        "momenta": table.momenta,
        **table.model_dump(mode="json", exclude=set(Measure.model_fields), exclude_defaults=True),
    }
    other = action.targets[table.antiquark - 1 if table.antiquark else target]
    optional = {
        "antiquark": other != action.targets[target] and action.key_settings(other, []),
        "sink": table.smearing("sink"),
        "function": table.function
        and [table.function.rpartition(":")[2], graph.digests.get(table.function_source)],
        "save": table.save,
    }
    return [], settings | {name: value for name, value in optional.items() if value}


def _axes(stage: Stage, name: str, values: HostArray) -> list[str]:
    if name in stage.settings["correlators"]:
        return ["source", "momentum", "t"]
    if name == "position":
        return ["source", "direction"]
    return ["source", *(f"{name}_axis_{number}" for number in range(values.ndim))]


def _joined(name: str, array: StoredArray, parts: list[Checkpoint]) -> Slab:
    """Read by the writer, which has committed the parts by then."""

    def chunks() -> Iterator[HostArray]:
        for part in parts:
            yield from part.read(name)

    shape = (len(parts), *array.shape[1:])
    return Slab(array.model_copy(update={"shape": shape}), (0,) * len(shape), shape, chunks())


def _companions(stage: Stage, context: Context, place: Place) -> list[Stage]:
    """The table's stages that lack this source, if one Krylov space may serve them all."""
    table, stages = table_of(context.work.record, stage), context.work.record.stages
    # A function is given its mass's hierarchy, which need not exist yet.
    if table.solver != "krylov" or table.function or not context.work.action.multi_shift:
        return []
    others = (each for each in stages if each.label == stage.label and each != stage)
    return [s for s in others if not context.stored_part(s, source_key(s.settings, place))]


def _store(
    stage: Stage, context: Context, place: Place, measuring: Measuring, shared: SharedSolve
) -> tuple[Checkpoint, dict[str, StoredArray], dict[str, Any]]:
    results = measuring.results(place, shared)
    slabs = {n: Slab.whole(v[None], _axes(stage, n, v)) for n, v in results.items()}
    found = {name: results[name].item() for name in ("iterations", "residual")} | measuring.seconds
    part = context.store_part(stage, source_key(stage.settings, place), slabs, found)
    return part, {name: slab.array for name, slab in slabs.items()}, found


def _compute(stage: Stage, context: Context) -> Product:
    table = table_of(context.work.record, stage)
    measuring, places = Measuring(stage, table, context), stage.settings["places"]
    parts, figures, reused = list[Checkpoint](), list[Mapping[str, Any]](), 0
    first: dict[str, StoredArray] = {}
    for number, (position, hit) in enumerate(places):
        context.stop_if_asked(f"in {stage.name} after {number} of {len(places)} sources")
        detail = f"source {number + 1} of {len(places)}"
        context.reporter.stage(stage.name, fraction=number / len(places), detail=detail)
        place = Place(as_dims(position), hit)
        if part := context.stored_part(stage, source_key(stage.settings, place)):
            manifest, reused = part.committed(), reused + 1
            arrays, found = manifest.arrays, manifest.diagnostics
            if table.save:
                measuring.save(place)
        else:
            others, targets = _companions(stage, context, place), context.work.action.targets
            shared = SharedSolve([targets[each.target] for each in (stage, *others) if others])
            part, arrays, found = _store(stage, context, place, measuring, shared)
            for other in others if shared.found else ():
                _store(other, context, place, Measuring(other, table, context), shared)
            del shared
        if arrays != (first := first or arrays):
            raise InputError(
                f"{stage.name}: the function must return arrays of the same names, shapes and "
                f"types for every source, and those of source {number + 1} differ from the first's"
            )
        parts.append(part)
        figures.append(found)
    diagnostics = {name: max(each[name] for each in figures) for name in ("iterations", "residual")}
    diagnostics |= {name: sum(each[name] for each in figures) for name in measuring.seconds}
    summary = f"{len(places)} source{'s' * (len(places) > 1)}" + f" ({reused} reused)" * bool(
        reused
    )
    summary += f", {diagnostics['iterations']} iterations, residual {diagnostics['residual']:.1e}"
    slabs = {name: _joined(name, array, parts) for name, array in first.items()}
    return Product(slabs, diagnostics | {"sources": len(places), "reused": reused}, summary)


def _vectors(record: SetupRecord, table: Measure) -> int:
    return prod(source_indices(record.setup.action.quark_shape.components, table.diluted))


def _stored_bytes(record: SetupRecord, stage: Stage) -> int:
    """Without a function's arrays. A file is taken to have a vector for each component."""
    action, table, times = record.setup.action, table_of(record, stage), record.dims[3]
    numbers = 2 * len(stage.settings["correlators"]) * len(table.momenta) * times
    if table.save:
        slices = action.quark_layers * times + (1 if "time" in table.diluted else times)
        entries = _vectors(record, table) * action.quark_shape.components
        numbers += slices * prod(record.dims[:3]) * entries
    return len(stage.settings["places"]) * numbers * DOUBLE_BYTES


def _held_vectors(record: SetupRecord, stage: Stage) -> int:
    action, table = record.setup.action, table_of(record, stage)
    quark = action.targets[stage.target]
    other = action.targets[table.antiquark - 1] if table.antiquark else quark
    indices = source_indices(action.quark_shape.components, table.diluted)
    found = action.contractions(table, list(stage.settings["correlators"]), quark, other, indices)
    lines = {tuple(point.items()) for each in found for point in each.quarks}
    lines |= {tuple(quark.items()), tuple(other.items())}
    moves = table.source in ("wall", "noise") and any(map(any, table.momenta))
    # The source or smearing's spare, each quark, and what waits for the disk or the function.
    fields = 1 + len(lines) * (1 + moves + bool(table.function)) + 2 * table.save
    fields += (action.quark_layers - 1) * len(lines) * (1 + moves)
    return -(-2 * fields * prod(indices) * action.quark_shape.components // action.shape.components)


KIND = StageKind(
    "measure",
    _define,
    _compute,
    _stored_bytes,
    per_target=True,
    sets_up=False,
    is_result=True,
    labels=lambda setup: [table.name for table in setup.measure],
    uses=("deflate", "verify"),
    parts=part_keys,
    held_vectors=_held_vectors,
)
