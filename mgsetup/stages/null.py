"""The null-vector stage: relaxed from noise, refreshed from another set-up, or imported."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from mgsetup.errors import ComputationError, DivergenceError, InputError, NumericalError
from mgsetup.kernels.records import COMPLEX_BYTES, Field
from mgsetup.lattice.field import from_slabs, squared_norms
from mgsetup.lattice.noise import noise_key
from mgsetup.multigrid.diagnostics import residual_ratios
from mgsetup.multigrid.nullspace import NullSpace, Recipe, null_space
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import relaxed_form
from mgsetup.solvers.state import IterationState
from mgsetup.stages.kind import (
    Attempt,
    Context,
    Definition,
    Graph,
    Product,
    Remedy,
    StageKind,
)
from mgsetup.storage.folder import Folder
from mgsetup.storage.formats.quda_vectors import open_quda_vectors
from mgsetup.storage.shards import Slab
from mgsetup.workspace.arrays import field_slab
from mgsetup.workspace.fields import Workspace
from mgsetup.workspace.parities import can_split, parity_slabs
from mgsetup.workspace.reading import file_slabs
from mgsetup.workspace.record import SetupRecord, Stage, read_record

ATTEMPTS = 3
FURTHER_STEPS = 32
SEED_STRIDE = 1_000_003
"""Keeps a retry's seed away from those that users pick for other runs."""


def _define(graph: Graph, number: int, target: int) -> Definition:
    setup, level = graph.setup, graph.levels[number]
    digest = graph.digests.get(KIND.stage_name(number))
    inputs = [graph.stage("transfer", number - 1) if number else graph.stage("ghost")]
    if level.quda_file:
        return inputs, {"vectors": level.vectors, "imported": digest}
    settings = {
        **graph.operator_settings(setup.vector_point, number),
        **level.model_dump(include={"vectors", "method", "tolerance", "max_iterations"}),
        "seed": setup.seed,
    }
    if digest:
        settings |= {"started_from": digest, "refresh_steps": setup.vectors.refresh_steps}
        settings |= {} if setup.vectors.repair else {"repair": False}
    return inputs, settings


def _imported(stage: Stage, work: Workspace) -> Field:
    source, lattice = work.record.sources[stage.name], work.lattice(stage.level)
    file = open_quda_vectors(source.path)
    slabs = file_slabs(file, source, lattice, 8 * file.vectors * file.components)
    with work.stopwatch.counting("load_seconds"):
        vectors = from_slabs(lattice, slabs, file.components, file.vectors)
    norms = squared_norms(lattice, vectors)
    if not (np.isfinite(norms).all() and norms.all()):
        raise InputError(f"{source.path} holds a vector that is zero or not finite")
    return vectors


def _starting_vectors(stage: Stage, work: Workspace, needed: range | None = None) -> Field:
    source = work.record.sources[stage.name]
    folder = Folder(source.path)
    other = Workspace(read_record(folder), work.lattice(), folder, ())
    if other.checkpoint(other.record.stage(stage.name)).committed().content != source.digest:
        raise ComputationError(f"{source.path} changed while this set-up was running")
    with work.stopwatch.counting("load_seconds"):
        return other.stored_vectors(stage.level, needed)


def _steps_taken(state: IterationState) -> int:
    """By all batches together."""
    return sum(map(len, state.scalars["histories"]))


def _refresh_steps(stage: Stage, remedy: Remedy) -> int | None:
    """None for vectors from noise."""
    if "refresh_steps" not in stage.settings or remedy == Remedy.ANEW:
        return None
    return int(stage.settings["refresh_steps"]) + FURTHER_STEPS * remedy


def _relaxed(stage: Stage, context: Context) -> tuple[NullSpace, Attempt, int]:
    work = context.work
    setup, level = work.record.setup, work.record.levels[stage.level]
    operator = work.operator(stage.level, setup.vector_point)
    boundary = work.action.boundary.coarsened(work.lattice(), operator.lattice)
    limits = level.tolerance, level.max_iterations
    recipe = Recipe(level.method, *limits, boundary, work.action.hops_contract)
    if refreshing := _refresh_steps(stage, context.remedy):
        recipe = replace(recipe, max_iterations=refreshing)
    precision = operator.at("half" if recipe.method == "filter" else "single").precision
    resume, attempt = context.resume(stage, operator, precision)
    kept = EvenOdd(relaxed_form(operator)).kept
    inherits = stage.level and recipe.by_powers and not refreshing
    images = work.transfer(stage.level - 1).factor if inherits else None

    def watch(state: IterationState, steps_of_batch: int, residual: float) -> None:
        fraction, steps = state.scalars["fraction"], _steps_taken(state)
        # Each batch, and each round of the bootstrap, measures from a start of its own.
        done, rounds = state.scalars["done"], state.scalars["round"]
        batch = f"from vector {done + 1}, " * (attempt.batch < level.vectors)
        how = (
            f"smoothing after coarse correction {rounds}" if rounds else f"residual {residual:.1e}"
        )
        context.reporter.progress(stage.name, fraction, f"step {steps}, {batch}{how}")
        context.after_step(stage, state, attempt, steps)

    if resume:
        context.reporter.note(f"{stage.name} continues after step {_steps_taken(resume)}")
    while True:
        seed = setup.seed + SEED_STRIDE * len(attempt.failed_seeds)
        try:
            found = null_space(
                operator,
                recipe,
                level.vectors,
                noise_key(seed, "null", stage.level),
                batch=attempt.batch,
                refresh=_starting_vectors(stage, work, kept) if refreshing else None,
                images=None if attempt.failed_seeds else images,
                resume=resume,
                watch=watch,
            )
            return found, attempt, seed
        except DivergenceError as error:
            resume = None
            attempt.failed_seeds.append(seed)
            if len(attempt.failed_seeds) == ATTEMPTS:
                seeds = ", ".join(map(str, attempt.failed_seeds))
                raise NumericalError(f"{stage.name}: {error}, with the seeds {seeds}") from error
            context.reporter.note(f"{stage.name}: {error} with seed {seed}; trying another")


def _other_parity_follows(record: SetupRecord, stage: Stage) -> bool:
    """Vectors from elsewhere need not fit our links, and coarse ones are small."""
    is_ours = "imported" not in stage.settings and stage.settings.get("refresh_steps") != 0
    is_rebuilt = stage.level == 0 and record.setup.action.rebuilds_parity
    return is_ours and is_rebuilt and not any(extent % 2 for extent in record.dims)


def _one_parity_will_do(record: SetupRecord, stage: Stage) -> bool:
    has_no_other = record.layout(stage.level).shape.is_squared
    return (has_no_other or _other_parity_follows(record, stage)) and not record.setup.both_parities


def _slabs(stage: Stage, context: Context, vectors: Field) -> dict[str, Slab]:
    work = context.work
    record, lattice, kept = work.record, work.lattice(stage.level), vectors.sites
    if _other_parity_follows(record, stage):
        system = EvenOdd(work.operator(stage.level, record.setup.vector_point))
        # Orthonormalising has rounded the other half. We go on with what a later run would rebuild.
        system.complete(vectors)
        kept = system.kept
    if context.stores and _one_parity_will_do(record, stage) and can_split(lattice):
        return parity_slabs(lattice, vectors, lattice.halves.index(kept))
    return {"vectors": field_slab(lattice, vectors)}


def _compute(stage: Stage, context: Context) -> Product:
    work, seed = context.work, None
    diagnostics: dict[str, Any] = {}
    if "imported" in stage.settings:
        vectors, summary = _imported(stage, work), "imported"
    elif _refresh_steps(stage, context.remedy) == 0:
        vectors, summary = _starting_vectors(stage, work), "copied"
    else:
        found, attempt, seed = _relaxed(stage, context)
        steps = max(map(len, found.histories))
        vectors, summary = found.vectors, f"{steps} {stage.settings['method']} steps"
        diagnostics = {"iterations": steps, "histories": found.histories, **vars(attempt)}
    if context.remedy:
        diagnostics["remedy"] = int(context.remedy)
    slabs = _slabs(stage, context, vectors)
    if context.stores:
        with work.stopwatch.counting("diagnostic_seconds"):
            operator = work.operator(stage.level, work.record.setup.vector_point)
            diagnostics["residual_ratios"] = residual_ratios(operator, vectors)
    work.new_vectors[stage.level] = vectors
    return Product(slabs, diagnostics, f"{vectors.vectors} vectors, {summary}", seed)


def _stored_bytes(record: SetupRecord, stage: Stage) -> int:
    dims, shape, _ = record.layout(stage.level)
    sites = prod(dims) // (2 if _one_parity_will_do(record, stage) else 1)
    return sites * shape.components * record.levels[stage.level].vectors * COMPLEX_BYTES


KIND = StageKind("null", _define, _compute, _stored_bytes, per_level=True, repeatable=False)
