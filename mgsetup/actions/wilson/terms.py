"""The site term A and its inverse, in each precision asked for. All is collective.

The doublet's A is B + m, where m² is a number on each chirality, and so A⁻¹ = (B² − m²)⁻¹ (B − m).
That keeps the flavours on two 6×6 blocks, which they share, in place of one of 12×12.
"""

from copy import copy
from dataclasses import replace
from functools import cache, partial
from itertools import count
from math import exp, factorial
from typing import Self, TypeAlias

import numpy as np

from mgsetup.actions.wilson.parameters import WilsonParameters
from mgsetup.errors import InputError
from mgsetup.kernels.records import HostArray, LinkSites, Precision
from mgsetup.kernels.wilson import PLANES, Coupling, SiteTerm
from mgsetup.lattice.geometry import Lattice

Key: TypeAlias = tuple[Precision, bool]
"""A precision, and whether the term is inverted."""
IN_DOUBLE: Key = ("double", False)
"""While this term is held, so is B, from which all of them are made."""
LARGEST_EXPONENT = 8.0
"""Beyond this bound on X, its series would cancel most digits."""


def series_objection(bound: float) -> str:
    limit = f"the exponential clover term takes 6 kappa |csw| up to {LARGEST_EXPONENT:g}"
    return f"{limit}, not {bound:.3g}" * (bound > LARGEST_EXPONENT)


def exponential_series(bound: float) -> list[float]:
    """Taylor's coefficients, as far as a matrix of this norm needs in double precision."""
    if objection := series_objection(bound):
        raise InputError(objection)
    length = next(n for n in count(2) if bound**n * exp(bound) / factorial(n) < 2**-53)
    return [1 / factorial(power) for power in range(length)]


class SiteTerms:
    def __init__(
        self, lattice: Lattice, sites: LinkSites, kept: range, action: WilsonParameters
    ) -> None:
        self._lattice, self._backend = lattice, lattice.backend
        self._sites, self._kept, self.action = sites, kept, action
        self._held: dict[Key, SiteTerm] = {}
        self._clover: SiteTerm | None = None
        """B."""

    def retuned(self, action: WilsonParameters) -> Self:
        """At another point. Takes over B if that is at hand."""
        other, ratio, old = copy(self), action.kappa / self.action.kappa, self._clover
        other.action, other._held = action, {}
        if ratio != 1:
            other._clover = None
            if old and old.blocks is not None and not (action.rho or action.exponential):
                # B − 1 is proportional to κ.
                shift = ratio * old.shift + (1 - ratio)
                other._clover = replace(old, blocks=old.blocks * ratio, shift=shift)
        return other

    def release(self) -> None:
        """Keeps only what a solve's inner iterations use."""
        uses_forward = not self.action.symmetric or self.action.doublet
        self._clover = None
        self._held = {
            (precision, inverse): term
            for (precision, inverse), term in self._held.items()
            if precision != "double" and (inverse or uses_forward)
        }

    def stored_as(self, precision: Precision, inverse: bool) -> SiteTerm:
        if (precision, inverse) not in self._held:
            self.prepare((precision, inverse))
        return self._held[precision, inverse]

    def prepare(self, *wanted: Key) -> None:
        """Makes several terms from one B."""
        clover, singular = SiteTerm(None, True, "double", 1 + 0j), False
        if self.action.has_blocks:
            clover = self._clover or self._new_clover()
            self._clover = clover if IN_DOUBLE in wanted else self._clover
        make = self._of_doublet if self.action.doublet else self._of_one_flavour
        try:
            self._held |= make(clover, list(dict.fromkeys(wanted)))
        except ZeroDivisionError:
            singular = True
        if clover.blocks is not None:
            singular = any(self._lattice.comm.allgather(singular))
        if singular:
            names = "kappa, csw and epsbar" if self.action.doublet else "kappa and csw"
            raise InputError(f"the clover term is singular on this field; check {names}")

    def _new_clover(self) -> SiteTerm:
        action, backend = self.action, self._backend
        csw = [
            action.kappa * (action.csw_time if mu == 3 else action.csw_space) for mu, _ in PLANES
        ]
        if not (action.exponential or action.open_ends):
            return backend.clover(self._sites, csw, action.rho, self._kept)
        exponent = replace(backend.clover(self._sites, csw, 0, range(0)), shift=-1 + 0j)
        series = exponential_series(action.clover_bound) if action.exponential else [0.0, 1.0]
        if not (action.open_ends or action.rho):
            return backend.term_polynomial(exponent, series)
        scale, offset = map(backend.to_device, self._site_weights())
        return backend.term_polynomial(exponent, series, (scale, offset))

    def _site_weights(self) -> tuple[HostArray, HostArray]:
        """B is the first times exp(X) or X, plus the second."""
        action, lattice = self.action, self._lattice
        weight, inside = np.ones((2, lattice.dims[3]))
        if action.open_ends:
            weight[[1, -2]] += 2 * action.kappa * (np.array(action.open_ends) - 1)
            weight[[0, -1]], inside[[0, -1]] = 1, 0
        by_slice = (weight * inside, 1 - inside) if action.exponential else (inside, weight)
        times = lattice.origin[3] + lattice.order // (lattice.volume // lattice.local[3])
        scale, offset = (each[times % lattice.dims[3]] for each in by_slice)
        offset[self._kept.start : self._kept.stop] += action.rho
        return scale, offset

    def _converted(self, term: SiteTerm, key: Key, more_if_odd: complex = 0) -> SiteTerm:
        if more_if_odd:
            return self._backend.general_term(term, *key, more_if_odd, self._odd_sites())
        return term if key == IN_DOUBLE else self._backend.convert_term(term, *key)

    def _odd_sites(self) -> range:
        if not self._lattice.bipartite:
            raise InputError("a shift on odd sites needs a lattice whose extents are all even")
        return self._lattice.halves[1]

    def _of_one_flavour(self, clover: SiteTerm, wanted: list[Key]) -> dict[Key, SiteTerm]:
        action = self.action
        shift = clover.shift + 2j * action.kappa * action.mu
        if clover.blocks is None:
            return {k: SiteTerm(None, True, k[0], 1 / shift if k[1] else shift) for k in wanted}
        twisted, more = replace(clover, shift=shift), 2j * action.kappa * action.mu_odd_shift
        return {key: self._converted(twisted, key, more) for key in wanted}

    def _of_doublet(self, clover: SiteTerm, wanted: list[Key]) -> dict[Key, SiteTerm]:
        assert self.action.doublet
        masses = 2 * self.action.kappa * self.action.doublet.matrices()
        own, other = masses.diagonal(axis1=1, axis2=2), masses[:, 0, 1]
        first_odd = self._odd_sites().start if (masses[0] != masses[1]).any() else 0
        even, odd = map(complex, -(own[:, 0] ** 2 + other**2))
        square = cache(partial(self._backend.term_polynomial, clover, [0.0, 0.0, 1.0]))
        terms: dict[Key, SiteTerm] = {}
        for precision, inverse in wanted:
            plain = self._plain(clover, precision, terms)
            coupling = Coupling(own, other, first_odd)
            if inverse and clover.blocks is None:
                scales = np.array([1 / (1 + even), 1 / (1 + odd)])
                plain = replace(plain, shift=0j)
                coupling = Coupling(scales[:, None] * (1 - own), -scales * other, first_odd)
            elif inverse:
                shifted = replace(square(), shift=even)
                factor = self._converted(shifted, (precision, True), odd - even)
                coupling = Coupling(-own, -other, first_odd, factor)
            terms[precision, inverse] = replace(plain, coupling=coupling)
        return terms

    def _plain(self, clover: SiteTerm, precision: Precision, new: dict[Key, SiteTerm]) -> SiteTerm:
        """B, whose blocks the doublet's term shares with its inverse."""
        if clover.blocks is None:
            return replace(clover, precision=precision)
        known = (term for key, term in (self._held | new).items() if key[0] == precision)
        return next(known, None) or self._converted(clover, (precision, False))
