"""A polynomial filter that damps all but the lowest modes of a positive operator N.

It is what CG on N x = 0 tends to, without the inner products. CG's polynomials are orthogonal for
the weight λ²ρ(λ), and a Dirac operator's density of modes ρ grows about like λ from zero, so
Jacobi polynomials with a weight near λ³ stand in for them. Their three-term recurrence fuses into
the operator's last kernel, and it damps its own rounding errors, so 16 bits are enough.
"""

from collections.abc import Callable, Iterator
from math import log2, prod, sqrt

import numpy as np

from mgsetup.field import combine, copy_of, dots, like, squared_norms
from mgsetup.kernels.records import Field, Terms
from mgsetup.lattice import Lattice
from mgsetup.solvers.state import State

Fused = Callable[[Field, Field, float, Terms], None]
"""(out, source, scale, plus): out = scale · N source + Σ plus."""

LOW_EXPONENT = 3.5
HIGH_EXPONENT = -0.5
LANCZOS_STEPS = 20
BOUND_MARGIN = 1.03
STEPS_PER_CHECK = 4
HALF_QUANTUM = 2.0**-10


def spectral_bound(lattice: Lattice, operator: Fused, start: Field) -> float:
    """An estimate from above of N's largest eigenvalue, by Lanczos. Uses up `start`."""
    current, earlier = start, None
    length = sqrt(squared_norms(lattice, start).sum())
    combine(lattice, current, (1 / length, current))
    tridiagonal = np.zeros((LANCZOS_STEPS + 1,) * 2)
    for k in range(LANCZOS_STEPS):
        image = like(lattice, current)
        operator(image, current, 1, [] if earlier is None else [(-length, earlier)])
        overlap, square = dots(lattice, [current, image], [image]).real.sum(axis=(1, 2))
        if not np.isfinite(square):
            return float("nan")
        length = sqrt(max(square - overlap**2, 0))
        tridiagonal[k, k], tridiagonal[k + 1, k] = overlap, length
        if length < 1e-2 * overlap:
            break
        combine(lattice, image, (1 / length, image), (-overlap / length, current))
        current, earlier = image, current
    values, modes = np.linalg.eigh(tridiagonal[: k + 1, : k + 1])
    return float(BOUND_MARGIN * values[-1] + length * abs(modes[-1, -1]))


def jacobi_weights(step: int) -> tuple[float, float]:
    """(momentum, rate) of x ← x + momentum (x − earlier x) − rate N x, for N within [0, 1]."""
    low, both = LOW_EXPONENT, LOW_EXPONENT + HIGH_EXPONENT
    common = (2 * step + both) / ((step + both) * (step + low))
    momentum = common * (step - 1) * (step + HIGH_EXPONENT - 1) / (2 * step + both - 2)
    # Both momentum and 1 + momentum must be exact in 16 bits, or their difference shifts N.
    return round(momentum / HALF_QUANTUM) * HALF_QUANTUM, common * (2 * step + both - 1)


def filter_start(lattice: Lattice, start: Field, bound: float) -> State:
    size = float(squared_norms(lattice, start).sum())
    scalars = {"bound": bound, "degree": 0, "gain": 1.0, "first": size, "size": size, "lift": 1.0}
    return State({"x": start, "earlier": copy_of(lattice, start)}, {**scalars, "lag": 1.0})


def filter_steps(lattice: Lattice, operator: Fused, state: State) -> Iterator[float]:
    """Yields |x|/|x₀| after each step, as last measured; inf once a mode above the bound shows."""
    fields, scalars = state.fields, state.scalars
    entries = prod(lattice.dims) * fields["x"].components * fields["x"].vectors
    while True:
        scalars["degree"] += 1
        momentum, rate = jacobi_weights(scalars["degree"])
        x, earlier, lift = fields["x"], fields["earlier"], scalars["lift"]
        plus = [(lift * (1 + momentum), x), (-lift * scalars["lag"] * momentum, earlier)]
        operator(earlier, x, -lift * rate / scalars["bound"], plus)
        fields["x"], fields["earlier"] = earlier, x
        scalars.update(gain=scalars["gain"] * lift, lag=lift, lift=1.0)
        if scalars["degree"] % STEPS_PER_CHECK == 0:
            stored = float(squared_norms(lattice, earlier).sum())
            size = stored / scalars["gain"] ** 2
            if not 0 < size < scalars["size"] * 1.05:
                yield float("inf")
                return
            # A power of two brings the entries back to order one without rounding.
            scalars.update(size=size, lift=2.0 ** min(round(log2(entries / stored) / 2), 6))
        yield sqrt(scalars["size"] / scalars["first"])
