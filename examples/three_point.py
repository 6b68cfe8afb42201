"""A pion's three-point function with the conserved charge, through a sequential source.

setup-hadrons.toml names this function. The arrays are NumPy's or CuPy's, and hold this rank's box.
Charge conservation makes `three_point` constant on either side of the sink, with a step of
`two_point` between the sides; their ratio `charge` is 1.
"""

import numpy as np

TIME = 3


def gamma_t(field):
    return field[..., [2, 3, 0, 1], :]


def pion_charge(source, solver):
    extent, start, own = source.dims[TIME], source.position[TIME], solver.box[0]

    def by_slice(left, right):
        """Σ left† right on each slice of the whole lattice, counted from the source."""
        sums = np.zeros(extent, complex)
        sums[own] = (left.conj() * right).sum(axis=(0, 2, 3, 4, 5, 6)).tolist()
        return np.roll(source.sum(sums), -start)

    quark, separation = source.propagator, extent // 2
    sink, sequential_source = (start + separation) % extent, 0 * source.antiquark
    if own.start <= sink < own.stop:
        sequential_source[:, sink - own.start] = source.antiquark[:, sink - own.start]
    sequential = solver.invert(sequential_source, tolerance=source.tolerance, dagger=True).field

    # The current on the links from t to t + 1.
    ahead = solver.covariant_shift(quark, TIME)
    forward = by_slice(solver.covariant_shift(sequential, TIME), quark + gamma_t(quark))
    three_point = (forward - by_slice(sequential, ahead - gamma_t(ahead))) / 2
    two_point = by_slice(source.antiquark, quark)[separation]
    charge = (three_point[0] - three_point[-1]) / two_point
    return {"three_point": three_point, "two_point": two_point, "charge": charge}
