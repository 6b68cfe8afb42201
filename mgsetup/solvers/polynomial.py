"""A polynomial filter that damps all but the lowest modes of a positive operator N.

It is what CG on N x = 0 tends to, without the inner products. CG's polynomials are orthogonal for
the weight λ²ρ(λ), and a Dirac operator's density of modes ρ grows about like λ from zero, so
Jacobi polynomials with a weight near λ³ stand in for them. Their three-term recurrence fuses into
the operator's last kernel, and it damps its own rounding errors, so 16 bits are enough.
Replaying CG's own coefficients is no substitute: at light masses that recurrence diverges.
"""

from collections.abc import Callable, Iterator
from math import inf, log2, prod, sqrt

import numpy as np

from mgsetup.errors import DivergenceError
from mgsetup.kernels.records import Field, Terms
from mgsetup.lattice.field import combine, copy_of, dots, like, squared_norms
from mgsetup.lattice.geometry import Lattice
from mgsetup.solvers.state import IterationState

Fused = Callable[[Field, Field, float, Terms], None]
"""(out, source, scale, plus): out = scale · N source + Σ plus."""

LOW_EXPONENT = 3.0
HIGH_EXPONENT = -0.5
LANCZOS_STEPS = 16
BOUND_MARGIN = 1.04
BOUND_RAISE = 1.15
MOST_RAISES = 8
STEPS_PER_CHECK = 4
MOST_GROWTH = 1.1
HALF_QUANTUM = 2.0**-10
REACH = 10.0
"""The modes that survive a filter of degree n have λ ≈ REACH / n² times N's mean eigenvalue."""


def spectral_bound(lattice: Lattice, operator: Fused, start: Field) -> float:
    """An estimate from above of N's largest eigenvalue, by Lanczos on one vector."""
    current, earlier = start, None
    tridiagonal = np.zeros((LANCZOS_STEPS + 1,) * 2)
    coupling = 0.0
    # The vectors stay unnormalised. Their norms are measured afresh, or errors would compound.
    for k in range(LANCZOS_STEPS):
        image = like(lattice, current)
        operator(image, current, 1, [] if earlier is None else [(-(coupling**2), earlier)])
        products = dots(lattice, [current, image], [current, image])[..., 0].real
        if not np.isfinite(products).all():
            raise DivergenceError("the operator gives numbers that are not finite")
        square = products[0, 0]
        mean = products[0, 1] / square
        coupling = sqrt(max(products[1, 1] / square - mean**2, 0))
        combine(lattice, image, (1, image), (-mean, current))
        tridiagonal[k, k], tridiagonal[k + 1, k] = mean, coupling
        if coupling < 1e-2 * mean or not 1e-40 < square < 1e40:
            break
        current, earlier = image, current
    return float(BOUND_MARGIN * np.linalg.eigvalsh(tridiagonal[: k + 1, : k + 1])[-1])


def narrow_momentum(momentum: float) -> float:
    """Both momentum and 1 + momentum must be exact in 16 bits, or their difference shifts N."""
    return round(momentum / HALF_QUANTUM) * HALF_QUANTUM


def jacobi_weights(step: int) -> tuple[float, float]:
    """(momentum, rate) of x ← x + momentum (x − earlier x) − rate N x, for N within [0, 1]."""
    low, both = LOW_EXPONENT, LOW_EXPONENT + HIGH_EXPONENT
    common = (2 * step + both) / ((step + both) * (step + low))
    momentum = common * (step - 1) * (step + HIGH_EXPONENT - 1) / (2 * step + both - 2)
    return narrow_momentum(momentum), common * (2 * step + both - 1)


def filter_start(lattice: Lattice, start: Field, bound: float) -> IterationState:
    """`start` has entries of order one."""
    size = float(squared_norms(lattice, start).sum())
    scalars = {"bound": bound, "first_size": size, "size": size}
    scalars |= dict.fromkeys(["raises", "degree", "earlier_degrees"], 0)
    scalars |= dict.fromkeys(["gain", "lift", "last_lift", "residual"], 1.0)
    return IterationState({"x": start, "earlier": copy_of(lattice, start)}, scalars)


def _measure(lattice: Lattice, state: IterationState) -> None:
    """Takes the size of x, to rescale it and to see whether a mode lies above the bound."""
    x, scalars = state.fields["x"], state.scalars
    stored = float(squared_norms(lattice, x).sum())
    size = stored / scalars["gain"] ** 2
    may_raise = scalars["raises"] < MOST_RAISES
    # Isolated low modes swell too, after each zero of the polynomial, but not to the first size.
    grows = size > (MOST_GROWTH * scalars["size"] if may_raise else scalars["first_size"])
    if not 0 < size < inf or (grows and not may_raise):
        raise DivergenceError("the polynomial filter diverged")
    # A power of two brings the entries back to order one without rounding.
    entries = prod(lattice.dims) * x.components * x.vectors
    scalars.update(size=size, lift=2.0 ** min(round(log2(entries / stored) / 2), 6))
    if grows:
        # A fresh polynomial over a wider range damps that mode, and keeps what has been gained.
        scalars["earlier_degrees"] += scalars["degree"] ** 2
        scalars.update(bound=BOUND_RAISE * scalars["bound"], raises=scalars["raises"] + 1, degree=0)


def filter_steps(
    lattice: Lattice, operator: Fused, state: IterationState, tolerance: float
) -> Iterator[float]:
    """Yields an estimate of |Nx|/|Nx₀|, the residual that CG would report, after each step.

    The true ratio would show only the rounding of 16-bit fields.
    """
    fields, scalars = state.fields, state.scalars
    while scalars["residual"] > tolerance:
        scalars["degree"] += 1
        momentum, rate = jacobi_weights(scalars["degree"])
        x, earlier, lift = fields["x"], fields["earlier"], scalars["lift"]
        plus = [(lift * (1 + momentum), x), (-lift * scalars["last_lift"] * momentum, earlier)]
        operator(earlier, x, -lift * rate / scalars["bound"], plus)
        fields["x"], fields["earlier"] = earlier, x
        scalars.update(gain=scalars["gain"] * lift, last_lift=lift, lift=1.0)
        if scalars["degree"] % STEPS_PER_CHECK == 0:
            _measure(lattice, state)
            if scalars["degree"]:
                reach = REACH / (scalars["degree"] ** 2 + scalars["earlier_degrees"])
                scalars["residual"] = sqrt(scalars["size"] / scalars["first_size"]) * reach
        yield scalars["residual"]
