"""Effective masses and their jackknife errors. Time is the last axis; NaN marks no value."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Reals: TypeAlias = NDArray[np.float64]
Form: TypeAlias = Literal["cosh", "log"]

_BISECTIONS = 55


def form_of(quark_number: int) -> Form:
    """A meson runs backwards in time with the same mass, and a baryon as its parity partner."""
    return "log" if quark_number else "cosh"


def _cosh_mass(logarithm: Reals, distance: Reals) -> Reals:
    """Solves log[cosh(m (distance + 1)) / cosh(m distance)] = logarithm, which rises with m."""
    low = np.where(logarithm > 0, logarithm, np.nan)
    high = low + np.log(2)
    for _ in range(_BISECTIONS):
        mass: Reals = (low + high) / 2
        near, far = mass * distance, mass * (distance + 1)
        too_light = np.logaddexp(far, -far) - np.logaddexp(near, -near) < logarithm
        low, high = np.where(too_light, mass, low), np.where(too_light, high, mass)
    return mass


def effective_mass(correlator: Reals, form: Form) -> Reals:
    """From C(t) / C(t + 1), for t = 0 … T/2 − 1. The cosh form first averages C(t) and C(T − t)."""
    extent = correlator.shape[-1]
    times = np.arange(extent // 2 + 1)
    values = correlator[..., times]
    if form == "cosh":
        values = (values + correlator[..., -times]) / 2
    with np.errstate(all="ignore"):
        logarithm = np.log(values[..., :-1] / values[..., 1:])
        logarithm[~np.isfinite(logarithm)] = np.nan
        return _cosh_mass(logarithm, extent / 2 - times[1:]) if form == "cosh" else logarithm


def present_mean(samples: Reals) -> Reals:
    """Over the first axis, of those that are not NaN."""
    with np.errstate(all="ignore"):
        return np.asarray(np.nansum(samples, axis=0) / np.isfinite(samples).sum(axis=0))


def jackknife(samples: Reals, function: Callable[[Reals], Reals]) -> tuple[Reals, Reals]:
    """`function` of the mean over the first axis, and its error, which one sample leaves NaN."""
    count, value = len(samples), function(present_mean(samples))
    if count < 2:
        return value, np.full_like(value, np.nan)
    present, known = np.isfinite(samples), np.nan_to_num(samples)
    with np.errstate(all="ignore"):
        means = (known.sum(axis=0) - known) / (present.sum(axis=0) - present)
    return value, np.sqrt((count - 1) * function(means).var(axis=0))
