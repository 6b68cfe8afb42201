"""The operator of tests/actions/laplacian.py, on fields (T, Z, Y, X, vectors, 3)."""

from itertools import product

import numpy as np

from tests.reference.gauge import dag, path


def forward_steps(reach, diagonals):
    """Those whose last step that is not zero is positive."""
    span = range(-reach, reach + 1)
    for steps in product(span, repeat=4):
        moving = [step for step in steps if step]
        along_axis = moving in ([1], [reach])
        if along_axis or (diagonals and moving and moving[-1] > 0 and max(map(abs, moving)) == 1):
            yield steps


def apply_m(links, psi, *, hopping, drift=0, reach=1, diagonals=False, chirality=None):
    total, count = 0, 0
    for steps in forward_steps(reach, diagonals):
        way = [mu + 4 * (step < 0) for mu, step in enumerate(steps) for _ in range(abs(step))]
        link, axes = path(links, *way), (3, 2, 1, 0)
        total += (1 + drift) * np.roll(psi, np.negative(steps), axes) @ link.swapaxes(-1, -2)
        total += (1 - drift) * np.roll(psi @ dag(link).swapaxes(-1, -2), steps, axes)
        count += 2
    return psi - hopping / count * total
