"""Flexible CG on A†A x = A†b, which follows the residual of A itself."""

from collections.abc import Iterator

import numpy as np

from mgsetup.kernels.records import Field, HostArray
from mgsetup.lattice.field import combine, copy_of, dots, ratio, squared_norms
from mgsetup.lattice.geometry import Lattice
from mgsetup.solvers.state import Map


def least_squares_steps(
    lattice: Lattice, operator: Map, preconditioner: Map, x: Field, source: Field
) -> Iterator[HostArray]:
    """Adds to x, and yields each vector's |r|/|b|.

    `preconditioner` approximates A⁻¹. It may vary, since each image is made orthogonal to the last.
    """
    residual, first = copy_of(lattice, source), squared_norms(lattice, source)
    last: tuple[Field, Field, HostArray] | None = None
    while True:
        image = operator(direction := preconditioner(residual))
        if last:
            overlap = ratio(dots(lattice, [last[1]], [image])[0, 0], last[2])
            combine(lattice, direction, (1, direction), (-overlap, last[0]))
            combine(lattice, image, (1, image), (-overlap, last[1]))
        length, gain = dots(lattice, [image], [image, residual])[0]
        step, last = ratio(gain, length.real), (direction, image, length.real)
        combine(lattice, x, (1, x), (step, direction))
        combine(lattice, residual, (1, residual), (-step, image))
        yield np.sqrt(ratio(squared_norms(lattice, residual), first))
