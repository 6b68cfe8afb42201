"""The spin structure of Wilson fermions' mesons and nucleon, with S = D⁻¹:

    meson    Tr[Γ S Γ† γ5 S′† γ5]
    nucleon  Σ_cc′ tr Q^cc′ tr[P Sᵤ^cc′] + tr[P Q^cc′ Sᵤ^cc′]
             Q^cc′ = ε_abc ε_a′b′c′ Sᵤ^bb′ (Cγ5)⁻¹ (S_d^aa′)ᵀ Cγ5

With a twisted mass, S_d is at −mu. Then γ5 Sᵤ† γ5 is the d quark's way back, so the mesons are the
charged ones. A twist angle ω turns Sᵤ into R Sᵤ R and S_d into R† S_d R†, with R = exp(iπωγ5/2).
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, product

import numpy as np

from mgsetup.actions.protocol import Point
from mgsetup.kernels.records import HostArray, Products
from mgsetup.measure.correlators import Contraction, Correlator, Term, tabulated

_PAULI = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_UPPER_RIGHT = (1j * _PAULI[0], -1j * _PAULI[1], 1j * _PAULI[2], np.eye(2))
GAMMA = {
    f"gamma{axis}": np.block([[0 * block, block], [block.conj().T, 0 * block]])
    for axis, block in zip("XYZT", _UPPER_RIGHT, strict=True)
}
"""DeGrand-Rossi."""
GAMMA5 = np.diag([1, 1, -1, -1])
MESONS = {
    "gamma5": GAMMA5,
    **GAMMA,
    **{f"{name}gamma5": gamma @ GAMMA5 for name, gamma in GAMMA.items()},
    **{one + other: GAMMA[one] @ GAMMA[other] for one, other in combinations(GAMMA, 2)},
    "identity": np.eye(4),
}
PARITIES = {"nucleon": 1, "nucleon_negative": -1}
CORRELATORS = {name: Correlator("mesons", needs_spins=name != "gamma5") for name in MESONS}
CORRELATORS |= dict.fromkeys(PARITIES, Correlator("baryons", 3, needs_spins=True))


def _epsilon(c: int) -> list[tuple[int, int, int]]:
    """a, b and ε_abc."""
    a, b = (c + 1) % 3, (c + 2) % 3
    return [(a, b, 1), (b, a, -1)]


def _entries(matrix: HostArray) -> list[tuple[int, int, complex]]:
    """Row, column and value of those that are not zero."""
    return [(int(i), int(j), complex(matrix[i, j])) for i, j in np.argwhere(matrix)]


def _entry(spin: int, colour: int, source_spin: int, source_colour: int, colours: int = 3) -> int:
    return (source_spin * colours + source_colour) * 12 + 3 * spin + colour


def _rotation(twist: float) -> HostArray:
    return np.diag(np.exp(0.5j * np.pi * twist * np.diag(GAMMA5)))


@cache
def meson_products(
    names: Sequence[str], spins: int, colours: int, twists: tuple[float, float]
) -> Products:
    """For sources of so many spins and colours. One spin gives `gamma5` alone, at equal twists.

    The twists are the quark's and the antiquark's.
    """
    turn, back = map(_rotation, twists)

    def terms(gamma: HostArray) -> Iterator[Term]:
        sink = back.conj() @ GAMMA5 @ gamma @ turn
        source = turn @ gamma.conj().T @ GAMMA5 @ back.conj() if spins > 1 else np.eye(1)
        for (i, j, at_sink), (k, m, at_source) in product(_entries(sink), _entries(source)):
            for a, b in product(range(3), range(colours)):
                yield _entry(j, a, k, b, colours), _entry(i, a, m, b, colours), at_sink * at_source

    return tabulated((terms(MESONS[name]) for name in names), conjugate=True)


@cache
def nucleon_products(names: Sequence[str], twist: float) -> tuple[Products, Products]:
    """Q from S_d and Sᵤ, numbered as a propagator, and the correlators from Q and Sᵤ.

    Cγ5 commutes with R, so the twist cancels in Q but for its outer indices.
    """
    binding, turn = GAMMA["gammaY"] @ GAMMA["gammaT"] @ GAMMA5, _rotation(twist)
    inner = _entries(np.linalg.inv(binding))

    def diquark(column: int, c2: int, row: int, c: int) -> Iterator[Term]:
        [(last, _, outer)] = (each for each in _entries(binding) if each[1] == column)
        for (a, b, sign), (a2, b2, sign2), (i, j, weight) in product(
            _epsilon(c), _epsilon(c2), inner
        ):
            yield _entry(last, a, j, a2), _entry(row, b, i, b2), sign * sign2 * weight * outer

    def closed(parity: int) -> Iterator[Term]:
        projector = turn @ (np.eye(4) + parity * GAMMA["gammaT"]) @ turn / 2
        for (i, j, weight), k, c, c2 in product(_entries(projector), range(4), range(3), range(3)):
            yield _entry(k, c, k, c2), _entry(j, c, i, c2), weight
            yield _entry(j, c, k, c2), _entry(k, c, i, c2), weight

    first = (diquark(*indices) for indices in product(*map(range, (4, 3, 4, 3))))
    second = (closed(PARITIES[name]) for name in names)
    return tabulated(first, conjugate=False), tabulated(second, conjugate=False)


def contractions(
    names: Sequence[str],
    quark: Point,
    antiquark: Point,
    down: Point,
    indices: tuple[int, int],
    twists: tuple[float, float] = (0.0, 0.0),
) -> list[Contraction]:
    """For those of the names that are in `CORRELATORS`. `down` is the nucleon's d quark."""
    found = []
    if mesons := tuple(name for name in names if name in MESONS):
        step = meson_products(mesons, *indices, twists)
        found.append(Contraction(mesons, (quark, antiquark), (step,)))
    if baryons := tuple(name for name in names if name in PARITIES):
        steps = nucleon_products(baryons, twists[0])
        found.append(Contraction(baryons, (down, quark, quark), steps, 3))
    return found
