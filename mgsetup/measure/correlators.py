"""What an action says of its correlators. Needs no device.

A propagator's entries at a site are numbered vector × components + component.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mgsetup.kernels.records import Dims, HostArray, Products
from mgsetup.lattice.field import ratio
from mgsetup.measure.settings import Measure


class Correlator(NamedTuple):
    group: str
    """A table may give this name for all of the group."""
    quark_number: int = 0
    """Quarks less antiquarks."""
    needs_spins: bool = False
    """The source must have a vector for each spin."""
    beside_pion: bool = False
    """It is real at rest, and `mgsetup solve` gives it there as it gives the pion."""
    quotient: tuple[str, ...] = ()
    """It is not contracted, but the first of these two divided by the second."""


class Contraction(NamedTuple):
    """Correlators of the same quarks. The first propagator is multiplied by each of the others in
    turn, and the last products are the correlators' values at a site."""

    names: tuple[str, ...]
    quarks: tuple[Mapping[str, float], ...]
    """The point of the action for each propagator. The first takes the source's momentum."""
    steps: tuple[Products, ...]
    quark_number: int = 0
    alternating: Dims = (0, 0, 0, 0)
    """1 for each axis along which the sign of source and sink alternates, from the position."""
    layer: int = 0
    """Of all the propagators: see `Quarks`."""


Term = tuple[int, int, complex]
"""An entry of the left factor, one of the right, and a weight."""


def tabulated(sums: Iterable[Iterable[Term]], conjugate: bool) -> Products:
    rows = [list(terms) for terms in sums]
    table = np.zeros((len(rows), max(map(len, rows)), 3), np.complex128)
    for row, terms in zip(table, rows, strict=True):
        row[: len(terms)] = terms
    left, right = (table[..., side].real.astype(np.int32) for side in (0, 1))
    return Products(left, right, table[..., 2].copy(), conjugate)


def overlap(entries: int) -> Products:
    """Σ S S̄ over all entries, which is the pion of any action."""
    return tabulated([[(entry, entry, 1) for entry in range(entries)]], conjugate=True)


def chosen_names(table: Measure, known: Mapping[str, Correlator]) -> list[str]:
    """In the table's order, with groups and quotients spelt out. By default, the first known."""
    names: list[str] = []
    for word in list(known)[:1] if table.correlators is None else table.correlators:
        meant = [n for n in known if word.lower() in (n.lower(), known[n].group.lower())]
        if not meant:
            choices = dict.fromkeys([*known, *(each.group for each in known.values())])
            raise ValueError(f"no correlator {word!r:.60}; there are {', '.join(choices)}")
        names += [each for name in meant for each in (*known[name].quotient, name)]
    return list(dict.fromkeys(names))


def quotients(
    names: Iterable[str], known: Mapping[str, Correlator], values: Mapping[str, HostArray]
) -> dict[str, HostArray]:
    """Those among `names`, from the `values` of the others."""
    parts = {name: [values[part] for part in known[name].quotient] for name in names}
    return {name: ratio(*pair) for name, pair in parts.items() if pair}


def source_objection(
    names: Sequence[str], known: Mapping[str, Correlator], kind: str, has_spins: bool
) -> str:
    """Why a source of this kind cannot give one of these correlators, if it cannot."""
    for name in names:
        if known[name].quark_number and kind == "noise":
            return f"{name} cannot come from a noise source, whose average would be zero"
        if known[name].needs_spins and not has_spins:
            remedy = 'add "spin" to dilution' if kind == "noise" else "give one for each component"
            return f"{name} needs a source vector for each spin; {remedy}"
    return ""
