"""Fixed polynomials in K, for an operator 1 − K whose K has its spectrum within the unit disc.

Horner's rule fuses each term into K's last hop, so they need no vector algebra.
"""

from collections.abc import Callable, Iterator, Sequence
from math import inf, prod, sqrt

import numpy as np

from mgsetup.kernels.records import Field, Terms
from mgsetup.lattice.field import dots, like, squared_norms
from mgsetup.lattice.geometry import Lattice
from mgsetup.solvers.minimal_residual import NARROW_ROUNDING
from mgsetup.solvers.polynomial import MOST_GROWTH, REACH, STEPS_PER_CHECK
from mgsetup.solvers.state import IterationState

Iterate = Callable[[Field, float, Terms], Field]
"""(source, scale, plus): scale · K source + Σ plus."""

POWERS_PER_STEP = 2
"""A step then has as many hops as one of the filter on the normal operator."""
MOST_RADIUS = 1.1


def power_series(
    iterate: Iterate, source: Field, weights: Sequence[float], plus: Terms = ()
) -> Field:
    """Σ weights[n] Kⁿ source + Σ plus, for two weights or more."""
    total, scale = source, weights[-1]
    for power in reversed(range(len(weights) - 1)):
        added = [(weights[power], source), *(() if power else plus)]
        total, scale = iterate(total, scale, added), 1
    return total


def filter_weights(lattice: Lattice, iterate: Iterate, x: Field, degree: int) -> list[float]:
    """They sum to 1, and leave the least |(1 − K) y| of the filtered first vector y.

    At a heavy mass that damps the lowest modes like all others. A ramp of weights, of which none
    is negative, favours them at any mass, and is taken if it leaves less relative to |y|.
    There are no weights if K has too much outside the unit disc.
    """
    lattice.backend.copy(probe := like(lattice, x, vectors=1, precision="single"), x)
    powers = [probe]
    for _ in range(degree + 1):
        powers.append(iterate(powers[-1], 1, ()))
    gram = dots(lattice, powers, powers)[..., 0].real
    if not (0 < gram[0, 0] < inf and gram[-1, -1] <= MOST_RADIUS**2 * gram[-2, -2]):
        return []
    residuals, ramp = np.diff(np.diff(gram, axis=0)), np.arange(1.0, degree + 2)
    # With small hops the last powers vanish.
    residuals += np.diag(NARROW_ROUNDING * residuals.diagonal() + 1e-30 * gram[0, 0])
    choices = np.linalg.solve(residuals, np.ones(degree + 1)), ramp
    best = min(choices, key=lambda each: each @ residuals @ each / (each @ gram[:-1, :-1] @ each))
    return list(map(float, best / best.sum()))


def power_filter_start(lattice: Lattice, start: Field) -> IterationState:
    """`start` has entries of order one."""
    size = float(squared_norms(lattice, start).sum())
    scalars = {"first_size": size, "size": size, "gain": 1.0, "lift": 1.0, "residual": 1.0}
    return IterationState({"x": start}, scalars | {"degree": 0, "pending": [], "grows": False})


def power_filter_steps(
    lattice: Lattice,
    iterate: Iterate,
    probing: Iterate,
    state: IterationState,
    tolerance: float,
    most_steps: int,
) -> Iterator[float]:
    """Like `filter_steps`, by one short polynomial after another, for about half the hops.

    `probing` is K in single precision.
    It ends with `grows` set, and x as it last was, if K has too much outside the unit disc,
    or is so small that its powers underflow.
    """
    fields, scalars = state.fields, state.scalars
    for left in range(most_steps, 0, -1):
        if scalars["residual"] <= tolerance:
            return
        x, scale = fields["x"], 1.0
        if not scalars["pending"]:
            weights = filter_weights(
                lattice, probing, x, POWERS_PER_STEP * min(STEPS_PER_CHECK, left)
            )
            if not weights:
                scalars["grows"] = True
                return
            *scalars["pending"], scale = (scalars["lift"] * weight for weight in weights)
        for _ in range(POWERS_PER_STEP):
            added = [(scalars["pending"].pop(), x)]
            fields["sum"], scale = iterate(fields.pop("sum", x), scale, added), 1.0
        scalars["degree"] += POWERS_PER_STEP
        if not scalars["pending"]:
            _take_sum(lattice, state)
            if scalars["grows"]:
                return
        del x, added
        yield scalars["residual"]


def _take_sum(lattice: Lattice, state: IterationState) -> None:
    filtered, scalars = state.fields.pop("sum"), state.scalars
    stored, gain = float(squared_norms(lattice, filtered).sum()), scalars["gain"] * scalars["lift"]
    size = stored / gain**2
    scalars["grows"] = not 0 < size < MOST_GROWTH * scalars["size"]
    if not scalars["grows"]:
        state.fields["x"] = filtered
        entries = prod(lattice.dims) * filtered.components * filtered.vectors
        residual = sqrt(size / scalars["first_size"]) * REACH / scalars["degree"] ** 2
        scalars.update(size=size, gain=gain, lift=sqrt(entries / stored), residual=residual)
