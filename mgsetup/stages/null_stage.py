"""The null-vector stage: relaxed from noise, refreshed from another set-up, or imported."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from mgsetup.errors import ComputationError, DivergenceError, InputError
from mgsetup.field import from_slabs, squared_norms
from mgsetup.kernels.records import Field
from mgsetup.multigrid.diagnostics import residual_ratios
from mgsetup.multigrid.nullspace import NullSpace, Recipe, Watch, null_space
from mgsetup.noise import noise_key
from mgsetup.solvers.state import State
from mgsetup.stages.arrays import field_slab, read_field
from mgsetup.stages.context import Context, Product
from mgsetup.stages.failure import StoppedError
from mgsetup.stages.gauge_stages import file_slabs
from mgsetup.stages.graph import Stage
from mgsetup.stages.partial import Attempt, Partials
from mgsetup.stages.record import checkpoint_of, read_record
from mgsetup.stages.workspace import Workspace
from mgsetup.storage.folder import Folder
from mgsetup.storage.formats import open_quda_vectors

ATTEMPTS = 3
SEED_STRIDE = 1_000_003
"""Keeps a retry's seed away from those that users pick for other runs."""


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


def _starting_vectors(stage: Stage, work: Workspace) -> Field:
    source = work.record.sources[stage.name]
    folder = Folder(source.path)
    checkpoint = checkpoint_of(folder, read_record(folder).stage(stage.name))
    if checkpoint.committed().content != source.digest:
        raise ComputationError(f"{source.path} changed while this set-up was running")
    with work.stopwatch.counting("load_seconds"):
        return read_field(checkpoint, "vectors", work.lattice(stage.level))


def _steps_taken(state: State) -> int:
    """By all batches together."""
    return sum(map(len, state.scalars["histories"]))


def _watch(stage: Stage, context: Context, attempt: Attempt, partials: Partials | None) -> Watch:
    """Reports progress, saves part-way when it is time, and saves and stops when asked to."""
    work, committer = context.work, context.committer
    comm = work.lattice().comm
    saved = time.monotonic()

    def watch(state: State, steps_of_batch: int, residual: float) -> None:
        nonlocal saved
        fraction, steps = state.scalars["fraction"], _steps_taken(state)
        context.reporter.progress(stage.name, fraction, f"step {steps}, residual {residual:.1e}")
        if not (committer and partials):
            return
        committer.check()
        due = time.monotonic() - saved >= work.record.setup.checkpoint_seconds
        stop, due = map(any, zip(*comm.allgather((context.should_stop(), due)), strict=True))
        if stop or due:
            with work.stopwatch.counting("load_seconds"):
                partials.save(state, attempt)
            saved = time.monotonic()
        if stop:
            raise StoppedError(f"stopped in {stage.name} at step {steps}; run again to continue")

    return watch


def _relaxed(stage: Stage, context: Context) -> tuple[NullSpace, Attempt, int]:
    work = context.work
    setup, level = work.record.setup, work.record.levels[stage.level]
    operator = work.operator(stage.level, setup.vector_point)
    recipe = Recipe(level.method, level.tolerance, level.max_iterations)
    refreshing = "refresh_steps" in stage.settings
    if refreshing:
        recipe = replace(recipe, max_iterations=stage.settings["refresh_steps"])
    resume, attempt = None, Attempt(context.memory.batches[stage.level], [])
    partials = Partials(stage, operator, context.committer) if context.committer else None
    precision = operator.at("half" if recipe.method == "filter" else "single").precision
    with work.stopwatch.counting("load_seconds"):
        resume, attempt = (partials and partials.load(attempt.batch, precision)) or (None, attempt)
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
                refresh=_starting_vectors(stage, work) if refreshing else None,
                resume=resume,
                watch=_watch(stage, context, attempt, partials),
            )
            return found, attempt, seed
        except DivergenceError as error:
            resume = None
            attempt.failed_seeds.append(seed)
            if len(attempt.failed_seeds) == ATTEMPTS:
                seeds = ", ".join(map(str, attempt.failed_seeds))
                raise ComputationError(f"{stage.name}: {error}, with the seeds {seeds}") from error
            context.reporter.note(f"{stage.name}: {error} with seed {seed}; trying another")


def null_stage(stage: Stage, context: Context) -> Product:
    work, seed = context.work, None
    diagnostics: dict[str, Any] = {}
    if "imported" in stage.settings:
        vectors, summary = _imported(stage, work), "imported"
    elif stage.settings.get("refresh_steps") == 0:
        vectors, summary = _starting_vectors(stage, work), "copied"
    else:
        found, attempt, seed = _relaxed(stage, context)
        steps = max(map(len, found.histories))
        vectors, summary = found.vectors, f"{steps} {stage.settings['method']} steps"
        diagnostics = {"iterations": steps, "histories": found.histories, **vars(attempt)}
    if context.committer:
        with work.stopwatch.counting("diagnostic_seconds"):
            operator = work.operator(stage.level, work.record.setup.vector_point)
            diagnostics["residual_ratios"] = residual_ratios(operator, vectors)
    work.new_vectors[stage.level] = vectors
    slabs = {"vectors": field_slab(work.lattice(stage.level), vectors)}
    return Product(slabs, diagnostics, f"{vectors.vectors} vectors, {summary}", seed)
