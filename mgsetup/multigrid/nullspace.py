"""Near-null vectors of an operator. Every function is collective.

Each method relaxes noise on the even-odd system M̂x = 0. The eliminated half is then rebuilt, and
the vectors are orthonormalised globally.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from math import isfinite
from typing import Literal, TypeAlias

import numpy as np

from mgsetup.errors import DivergenceError
from mgsetup.field import combine, like, ratio, squared_norms
from mgsetup.kernels.records import Field
from mgsetup.lattice import Lattice
from mgsetup.multigrid.transfer import GRAM_SHIFT, MOST_PASSES, SETTLED_PIVOT, TRUSTED_PIVOT
from mgsetup.noise import noise
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator
from mgsetup.solvers.bicgstab import bicgstab_start, bicgstab_steps
from mgsetup.solvers.cg import cg_start, cg_steps
from mgsetup.solvers.polynomial import filter_start, filter_steps, spectral_bound
from mgsetup.solvers.state import Map, State

Method: TypeAlias = Literal["filter", "cg", "bicgstab"]

STANDARD_TOLERANCE = 5e-6
FILTER_REACH = 25.0
"""The filter's surviving modes have λ ≈ FILTER_REACH / degree² of the operator's mean."""


@dataclass(frozen=True)
class Recipe:
    method: Method = "filter"
    tolerance: float = STANDARD_TOLERANCE
    """CG's |r|/|r₀|. The filter stops where it has done as much as CG would at this value."""
    max_iterations: int | None = None

    @property
    def most_steps(self) -> int:
        return self.max_iterations or (500 if self.tolerance >= STANDARD_TOLERANCE else 1500)


@dataclass(frozen=True, eq=False)
class NullSpace:
    vectors: Field
    histories: list[list[float]]
    """For each batch, the relative residual after every step."""


Watch = Callable[[State, int, float], None]
"""Called after every step with the state, the steps taken so far in this batch and the residual.

It may save the state, and it may raise to stop. The fields change once it returns.
"""


def _krylov(operator: Operator, recipe: Recipe, state: State) -> Iterator[float]:
    system, lattice = EvenOdd(operator), operator.lattice

    def normal(source: Field) -> Field:
        out = like(lattice, source)
        operator.normal(out, source)
        return out

    apply: Map = normal if recipe.method == "cg" else system.apply
    if "residual" not in state.fields:
        residual = apply(state.fields["x"])
        combine(lattice, residual, (-1, residual))
        start = cg_start if recipe.method == "cg" else bicgstab_start
        fresh = start(lattice, state.fields["x"], residual)
        state.fields.update(fresh.fields)
        state.scalars.update(fresh.scalars)
    steps = cg_steps if recipe.method == "cg" else bicgstab_steps
    return steps(lattice, apply, state, recipe.tolerance)


def _filter(
    operator: Operator, recipe: Recipe, state: State, key: int, start: Callable[[], Field]
) -> Iterator[float]:
    lattice, rough = operator.lattice, operator.at("half")

    def restart(x: Field, bound: float) -> None:
        if not isfinite(bound):
            raise DivergenceError("the operator gives numbers that are not finite")
        fresh = filter_start(lattice, x, bound)
        state.fields.update(fresh.fields)
        state.scalars.update(fresh.scalars)

    if "bound" not in state.scalars:
        probe = noise(
            lattice, state.fields["x"].sites, operator.components, range(1), "single", key
        )
        restart(state.fields["x"], spectral_bound(lattice, operator.at("mixed").normal, probe))
    while state.scalars.get("estimate", 1) > recipe.tolerance:
        for shrunk in filter_steps(lattice, rough.normal, state):
            if not isfinite(shrunk):
                break
            estimate = shrunk * min(1, FILTER_REACH / state.scalars["degree"] ** 2)
            state.scalars["estimate"] = estimate
            yield estimate
            if estimate <= recipe.tolerance:
                return
        state.fields.pop("earlier")
        restart(start(), 1.25 * state.scalars["bound"])
        yield 1.0
        if state.scalars["restarts"] == 8:
            raise DivergenceError("the polynomial filter keeps diverging")
        state.scalars["restarts"] += 1


def orthonormalise(lattice: Lattice, vectors: Field) -> None:
    """Global Cholesky QR, in place."""
    for _ in range(MOST_PASSES):
        gram = lattice.comm.sum(lattice.backend.gram(vectors))
        lengths = np.sqrt(gram.diagonal().real)
        if not (np.isfinite(gram).all() and lengths.all()):
            raise DivergenceError("a null vector vanished or is not finite")
        gram = gram / np.outer(lengths, lengths)
        smallest = np.linalg.eigvalsh(gram)[0]
        shift = GRAM_SHIFT if smallest < TRUSTED_PIVOT else 0
        factor = np.linalg.cholesky(gram + shift * np.eye(len(gram)), upper=True) * lengths
        lattice.backend.rotate(vectors, vectors, np.linalg.inv(factor))
        if smallest > 1 - SETTLED_PIVOT:
            return
    raise DivergenceError("the null vectors are linearly dependent")


def null_space(
    operator: Operator,
    recipe: Recipe,
    count: int,
    key: int,
    *,
    batch: int | None = None,
    refresh: Field | None = None,
    resume: State | None = None,
    watch: Watch = lambda state, steps, residual: None,
) -> NullSpace:
    """`count` vectors from the noise stream `key`, `batch` at a time.

    `refresh` gives vectors to start from in place of noise, and is overwritten by the result.
    `resume` is a state that `watch` saw in a call with the same arguments.
    """
    lattice, system = operator.lattice, EvenOdd(operator)
    backend, batch = lattice.backend, batch or count
    precision = operator.at("half" if recipe.method == "filter" else "single").precision
    state = resume or State(scalars={"done": 0, "histories": []})
    if refresh is not None:
        state.fields.setdefault("vectors", refresh)

    def start() -> Field:
        numbers = range(count)[state.scalars["done"] :][:batch]
        if refresh is None:
            offset = -0.5 if recipe.method == "filter" else 0
            return noise(lattice, system.kept, operator.components, numbers, precision, key, offset)
        x = backend.field(system.kept, operator.components, len(numbers), "single")
        backend.copy(x, refresh.part(system.kept), source_start=numbers.start)
        # Unit vectors have entries too small for 16 bits.
        weights = np.sqrt(
            ratio(np.full(x.vectors, np.prod(lattice.dims)), squared_norms(lattice, x))
        )
        return combine(lattice, like(lattice, x, precision=precision), (weights, x))

    while (done := state.scalars["done"]) < count:
        histories = state.scalars["histories"]
        if "x" not in state.fields:
            state.fields["x"] = start()
            state.scalars["restarts"] = 0
            histories.append([])
        if recipe.method == "filter":
            steps = _filter(operator, recipe, state, key, start)
        else:
            steps = _krylov(operator, recipe, state)
        for residual in islice(steps, recipe.most_steps - len(histories[-1])):
            if not residual < 1e6:
                raise DivergenceError(f"the {recipe.method} iteration for null vectors diverged")
            histories[-1].append(residual)
            watch(state, len(histories[-1]), residual)
        del steps
        x = state.fields["x"]
        state.fields = {name: f for name, f in state.fields.items() if name == "vectors"}
        if not state.fields:
            state.fields["vectors"] = backend.field(lattice.all, x.components, count, "single")
            backend.zero(state.fields["vectors"])
        backend.copy(state.fields["vectors"].part(system.kept), x, out_start=done)
        state.scalars = {"done": done + x.vectors, "histories": histories}
        del x
    vectors = state.fields["vectors"]
    system.complete(vectors)
    orthonormalise(lattice, vectors)
    return NullSpace(vectors, state.scalars["histories"])
