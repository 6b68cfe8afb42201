"""Conjugate gradients, with coefficients of its own for each vector."""

from collections.abc import Iterator, Mapping

import numpy as np

from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.field import combine, copy_of, dots, ratio, squared_norms
from mgsetup.lattice.geometry import Lattice
from mgsetup.solvers.state import IterationState, Map


def cg_start(lattice: Lattice, guess: Field, residual: Field) -> IterationState:
    norms = squared_norms(lattice, residual).tolist()
    fields = {"x": guess, "residual": residual, "direction": copy_of(lattice, residual)}
    return IterationState(fields, {"first_norms": norms, "norms": norms})


def cg_steps(
    lattice: Lattice, operator: Map, state: IterationState, tolerance: float | HostArray
) -> Iterator[float]:
    """Yields the largest |r|/|r₀| after each step. A vector that has converged stays as it is."""
    x, residual, direction = (state.fields[name] for name in ("x", "residual", "direction"))
    first = np.array(state.scalars["first_norms"])
    norms = np.array(state.scalars["norms"])
    while (active := ~(norms <= tolerance**2 * first)).any():
        image = operator(direction)
        step = active * ratio(norms, dots(lattice, [direction], [image])[0, 0].real)
        combine(lattice, x, (1, x), (step, direction))
        combine(lattice, residual, (1, residual), (-step, image))
        del image
        earlier, norms = norms, squared_norms(lattice, residual)
        combine(lattice, direction, (1, residual), (active * ratio(norms, earlier), direction))
        state.scalars["norms"] = norms.tolist()
        yield float(np.sqrt(ratio(norms, first).max()))


def flexible_cg_steps(
    lattice: Lattice, operator: Map, preconditioner: Map, fields: Mapping[str, Field]
) -> Iterator[HostArray]:
    """Yields each vector's |r| after each step. It ends if the preconditioner overflows.

    `fields["direction"]` is the last step's at any length, or zero. Each new one is made conjugate
    to the last, so the preconditioner may be inexact and the residual may have been replaced.
    """
    x, residual, direction = (fields[name] for name in ("x", "residual", "direction"))
    energy = dots(lattice, [direction], [image := operator(direction)])[0, 0].real
    while True:
        overlap = dots(lattice, [image], [guess := preconditioner(residual)])[0, 0]
        if not np.isfinite(overlap).all():
            return
        combine(lattice, direction, (1, guess), (-ratio(overlap, energy), direction))
        del guess, image
        energy, gain = dots(lattice, [direction], [image := operator(direction), residual])[0]
        step = ratio(gain, energy := energy.real)
        combine(lattice, x, (1, x), (step, direction))
        combine(lattice, residual, (1, residual), (-step, image))
        yield np.sqrt(squared_norms(lattice, residual))
