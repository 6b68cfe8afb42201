"""Near-null vectors of an operator. Every function is collective.

Each method relaxes noise on the even-odd system M̂x = 0. The eliminated half is then rebuilt, and
the vectors are orthonormalised globally. `cg` and `bicgstab` run to the tolerance. `filter` stops
well short of it, and goes on in rounds of a coarse correction (bootstrap.py) and a short filter.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from math import log
from typing import NamedTuple

from mgsetup.errors import DivergenceError
from mgsetup.kernels.records import Field
from mgsetup.lattice.boundary import Boundary
from mgsetup.lattice.field import combine, like
from mgsetup.lattice.noise import noise
from mgsetup.multigrid.bootstrap import bootstrap_block, improve
from mgsetup.multigrid.settings import STANDARD_TOLERANCE, Method, effort_of
from mgsetup.multigrid.vectors import (
    fill_idle_sites,
    normal_bound,
    of_order_one,
    orthonormalise,
    polish,
)
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Coarsenable, Operator, Skew, relaxed_form
from mgsetup.solvers.bicgstab import bicgstab_start, bicgstab_steps
from mgsetup.solvers.cg import cg_start, cg_steps
from mgsetup.solvers.polynomial import filter_start, filter_steps
from mgsetup.solvers.powers import power_filter_start, power_filter_steps
from mgsetup.solvers.state import IterationState, Map

ROUGH_TOLERANCE = 100
"""Times the recipe's, for the filter that comes before a bootstrap."""
IMAGE_STEPS = 4
"""For the images of finer vectors, and as many again for each unit of effort."""


class RoundSteps(NamedTuple):
    """Of the two filters of a round, relative to those that the first filter found necessary."""

    coarse: float
    smoothing: float


AFTER_NORMAL = RoundSteps(3.0, 0.5)
AFTER_POWERS = RoundSteps(4.5, 1 / 3)


@dataclass(frozen=True)
class Recipe:
    method: Method = "filter"
    tolerance: float = STANDARD_TOLERANCE
    """CG's |r|/|r₀|. The filter aims at the quality that CG has at this value."""
    max_iterations: int | None = None
    """Of a batch on its own level, over all rounds."""
    boundary: Boundary = field(default_factory=Boundary)
    hops_contract: bool = False
    """See `Action`."""

    @property
    def by_powers(self) -> bool:
        """Whether polynomials in K may filter, which takes half the hops of those in M̂†M̂."""
        return self.hops_contract and self.method == "filter"

    @property
    def most_steps(self) -> int:
        return self.max_iterations or (500 if self.tolerance >= STANDARD_TOLERANCE else 1500)

    @property
    def rounds(self) -> int:
        """Of the bootstrap: one for each unit of effort."""
        return max(0, round(effort_of(self.tolerance)))


@dataclass(frozen=True, eq=False)
class NullSpace:
    vectors: Field
    histories: list[list[float]]
    """For each batch, the residual after every step, relative to the start of its round."""


Watch = Callable[[IterationState, int, float], None]
"""Called after every step with the state, the steps taken so far in this batch and the residual.

It may save the state, and it may raise to stop. The fields change once it returns.
`state.scalars["fraction"]` estimates how much of the whole work is done.
"""


def _krylov(operator: Operator, recipe: Recipe, state: IterationState) -> Iterator[float]:
    system, lattice = EvenOdd(operator), operator.lattice
    apply: Map = system.apply_normal if recipe.method == "cg" else system.apply
    if "residual" not in state.fields:
        residual = apply(state.fields["x"])
        combine(lattice, residual, (-1, residual))
        start = cg_start if recipe.method == "cg" else bicgstab_start
        state.absorb(start(lattice, state.fields["x"], residual))
    steps = cg_steps if recipe.method == "cg" else bicgstab_steps
    return steps(lattice, apply, state, recipe.tolerance)


class _Relaxation:
    """One call of `null_space`. All that changes as it runs is in `state`."""

    def __init__(
        self,
        operator: Operator,
        recipe: Recipe,
        count: int,
        key: int,
        batch: int,
        state: IterationState,
    ) -> None:
        self.operator, self.recipe, self.state = relaxed_form(operator), recipe, state
        self.count, self.key, self.batch = count, key, batch
        self.lattice, self.system = operator.lattice, EvenOdd(self.operator)
        self.filtering = recipe.method == "filter"
        # A skew operator's other half is H x, in which the rounding of x outweighs its low modes.
        # It outweighs them in P†M̂†M̂P too.
        narrow = self.filtering and operator.at("half").precision == "half"
        self.polishing = narrow and (isinstance(operator, Skew) or operator.shape.is_squared)

    def _start(self, from_noise: bool) -> Field:
        lattice, kept, components = self.lattice, self.system.kept, self.operator.shape.components
        precision = self.operator.at("half" if self.filtering else "single").precision
        numbers = range(self.count)[self.state.scalars["done"] :][: self.batch]
        if from_noise:
            offset = -0.5 if self.filtering else 0
            return noise(lattice, kept, components, numbers, precision, self.key, offset)
        if len(numbers) == self.count:
            return of_order_one(lattice, self.state.fields.pop("vectors").part(kept), precision)
        some = lattice.backend.field(kept, components, len(numbers), "single")
        vectors = self.state.fields["vectors"].part(kept)
        lattice.backend.copy(some, vectors, source_start=numbers.start)
        return of_order_one(lattice, some, precision)

    def _steps(self, from_noise: bool, tolerance: float, most_steps: int) -> Iterator[float]:
        state, scalars = self.state, self.state.scalars
        if not self.filtering:
            yield from _krylov(self.operator, self.recipe, state)
            return
        system = EvenOdd(self.operator.at("half"))
        if scalars.get("by_powers"):
            maps = system.iterate, EvenOdd(self.operator.at("mixed")).iterate
            yield from power_filter_steps(self.lattice, *maps, state, tolerance, most_steps)
            if not scalars["grows"]:
                return
            # The normal operator serves at any mass.
            scalars["by_powers"] = False
            if from_noise:
                state.fields["x"] = self._start(from_noise)
        if "earlier" not in state.fields:
            bound = scalars.get("bound") or normal_bound(self.operator, self.key)
            state.absorb(filter_start(self.lattice, state.fields["x"], bound))
        yield from filter_steps(self.lattice, system.normal, state, tolerance)

    def _finish_batch(self) -> None:
        state, backend = self.state, self.lattice.backend
        x = state.fields["x"]
        state.fields = {name: each for name, each in state.fields.items() if name == "vectors"}
        if not state.fields:
            sites = self.operator.shape.vector_sites(self.lattice)
            vectors = backend.field(sites, x.components, self.count, "single")
            state.fields["vectors"] = vectors
            if x.vectors < self.count:
                backend.zero(vectors)
        kept = state.fields["vectors"].part(self.system.kept)
        backend.copy(kept, x, out_start=state.scalars["done"])
        state.scalars["done"] += x.vectors

    def sweep(
        self, from_noise: bool, tolerance: float, most_steps: int, rounds: int, watch: Watch
    ) -> Field:
        """Relaxes the batches that this round has left, and returns the whole vectors."""
        scalars = self.state.scalars
        while (done := scalars["done"]) < self.count:
            if len(scalars["histories"]) * self.batch == done:
                scalars["histories"].append([])
            history = scalars["histories"][done // self.batch]
            if "x" not in self.state.fields:
                self.state.fields["x"] = self._start(from_noise)
                scalars["first_step"] = len(history)
                if scalars.get("by_powers"):
                    self.state.absorb(power_filter_start(self.lattice, self.state.fields["x"]))
            first, size = scalars["first_step"], min(self.batch, self.count - done)
            left = min(first + most_steps, self.recipe.most_steps) - len(history)
            for residual in islice(self._steps(from_noise, tolerance, left), left):
                if not residual < 1e6:
                    raise DivergenceError(f"{self.recipe.method} diverged on the null vectors")
                history.append(residual)
                closeness = log(residual) / log(tolerance) if residual and 0 < tolerance < 1 else 0
                share = min(1, max(closeness, (len(history) - first) / most_steps))
                swept = (done + share * size) / self.count
                scalars["fraction"] = (scalars["round"] + swept) / (1 + rounds)
                watch(self.state, len(history), residual)
            self._finish_batch()
        if self.polishing:
            kept = self.state.fields["vectors"].part(self.system.kept)
            polish(self.operator, kept, scalars["bound"], max(1, self.batch // 2))
        self.system.complete(self.state.fields["vectors"])
        fill_idle_sites(self.lattice, self.state.fields["vectors"], self.recipe.boundary, self.key)
        return self.state.fields["vectors"]


def _round_steps(state: IterationState) -> list[int]:
    shares = AFTER_POWERS if state.scalars.get("by_powers") else AFTER_NORMAL
    return [max(1, round(share * state.scalars["rough_degree"])) for share in shares]


def null_space(
    operator: Coarsenable,
    recipe: Recipe,
    count: int,
    key: int,
    *,
    batch: int | None = None,
    refresh: Field | None = None,
    images: Field | None = None,
    resume: IterationState | None = None,
    watch: Watch = lambda state, steps, residual: None,
) -> NullSpace:
    """`count` vectors from the noise stream `key`, `batch` at a time.

    `refresh` gives vectors to relax, without a bootstrap, in place of noise; it may be overwritten.
    `images` are the finer level's vectors on this one, which need only a short filter.
    `resume` is a state that `watch` saw in a call with the same arguments.
    """
    lattice = operator.lattice
    state = resume or IterationState(scalars={"round": 0, "done": 0, "histories": []})
    scalars, by_powers = state.scalars, recipe.by_powers and refresh is None
    if by_powers and images and images.vectors >= count and not resume:
        lattice.backend.copy(refresh := like(lattice, images, vectors=count), images)
        scalars["from_images"] = True
    from_noise = refresh is None and "from_images" not in scalars
    if refresh is not None and resume is None:
        state.fields["vectors"] = refresh
    del refresh
    relaxation = _Relaxation(operator, recipe, count, key, batch or count, state)
    block = bootstrap_block(
        lattice.local, lattice.dims, operator.shape, operator.stencil, operator.site_products, count
    )
    rounds = recipe.rounds if block and from_noise and relaxation.filtering else 0
    if not resume:
        # From noise and with no bootstrap, only M̂†M̂ sorts the lowest modes from the merely low.
        scalars["by_powers"] = by_powers and (rounds > 0 or not from_noise)
    first = recipe.tolerance * (ROUGH_TOLERANCE if rounds else 1), recipe.most_steps
    if "from_images" in scalars:
        first = 0, min(IMAGE_STEPS * (1 + recipe.rounds), recipe.most_steps)
    while True:
        if scalars["round"] == 0:
            vectors = relaxation.sweep(from_noise, *first, rounds, watch)
            scalars["rough_degree"] = max(map(len, scalars["histories"]))
        else:
            vectors = relaxation.sweep(False, 0, _round_steps(state)[1], rounds, watch)
        coarse_steps, smoothing = _round_steps(state)
        # A round that the limit would cut short would leave the vectors rough at the blocks' faces.
        steps = max(map(len, scalars["histories"])) + smoothing
        if block is None or scalars["round"] == rounds or steps > recipe.most_steps:
            orthonormalise(lattice, vectors)
            return NullSpace(vectors, scalars["histories"])
        improve(operator, vectors, block, coarse_steps, key)
        del vectors
        scalars.update(round=scalars["round"] + 1, done=0)
