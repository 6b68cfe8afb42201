"""BiCGStab, with coefficients of its own for each vector."""

from collections.abc import Iterator

import numpy as np

from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.field import combine, copy_of, dots, ratio
from mgsetup.lattice.geometry import Lattice
from mgsetup.solvers.cg import cg_start
from mgsetup.solvers.state import IterationState, Map


def bicgstab_start(lattice: Lattice, guess: Field, residual: Field) -> IterationState:
    state = cg_start(lattice, guess, residual)
    state.fields["shadow"] = copy_of(lattice, residual)
    return state


def bicgstab_steps(
    lattice: Lattice, operator: Map, state: IterationState, tolerance: float | HostArray
) -> Iterator[float]:
    """Yields the largest |r|/|r₀| after each step. A vector that has converged stays as it is."""
    names = ("x", "residual", "direction", "shadow")
    x, residual, direction, shadow = (state.fields[name] for name in names)
    first = np.array(state.scalars["first_norms"])
    norms = np.array(state.scalars["norms"])
    while (active := ~(norms <= tolerance**2 * first)).any():
        image = operator(direction)
        rho, shadow_image = dots(lattice, [shadow], [residual, image])[0]
        alpha = active * ratio(rho, shadow_image)
        combine(lattice, residual, (1, residual), (-alpha, image))
        second = operator(residual)
        omega = active * ratio(*dots(lattice, [second], [residual, second])[0])
        combine(lattice, x, (1, x), (alpha, direction), (omega, residual))
        combine(lattice, residual, (1, residual), (-omega, second))
        next_rho, squares = dots(lattice, [shadow, residual], [residual])[:, 0]
        beta = ratio(next_rho * alpha, rho * omega)
        combine(lattice, direction, (1, residual), (beta, direction), (-beta * omega, image))
        del image, second
        norms = squares.real
        state.scalars["norms"] = norms.tolist()
        yield float(np.sqrt(ratio(norms, first).max()))
