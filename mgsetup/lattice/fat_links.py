"""The fat links F and long links L of improved staggered quarks. Every function is collective.

With Sν[Z] the two staples through ν around a μ-link field Z, and ν, ρ, σ, μ all different,

    Fμ = c1 Uμ + c3 Σ Sν[Uμ] + c5 Σ Sν[Sρ[Uμ]] + c7 Σ Sν[Sρ[Sσ[Uμ]]] + cL Σ (Sν[Sν[Uμ]] − 2 Uμ)
    Lμ(x) = cN Uμ(x) Uμ(x+μ) Uμ(x+2μ)

Both are periodic and carry no staggered phases.
"""

from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple

from mgsetup.errors import InputError
from mgsetup.kernels.records import Array
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.ghost import extend

REACH = 2
"""Of Lepage's paths and of long links, in sites from their start."""


@dataclass(frozen=True, eq=False)
class FatLinks(GaugeField):
    """Its own links are F. The defects of both fields are infinite, as neither is in SU(3)."""

    long: GaugeField = field(kw_only=True)


def fat_links(lattice: Lattice, fat: Array, long: Array) -> FatLinks:
    return FatLinks(lattice, fat, inf, inf, long=GaugeField(lattice, long, inf, inf))


class _Weights(NamedTuple):
    one: float
    three: float = 1 / 16
    five: float = 1 / 64
    seven: float = 1 / 384
    lepage: float = 0.0


class _Padded:
    """Kernels take the padded box for periodic, which spoils only its ghosts."""

    def __init__(self, lattice: Lattice, links: Array) -> None:
        self._backend, (self._links, depths) = lattice.backend, extend(lattice, links, REACH)
        sides = zip(depths[::-1], lattice.shape, strict=True)
        self._own = tuple(slice(pad, pad + extent) for pad, extent in sides)

    def _fat_direction(self, mu: int, weights: _Weights) -> Array:
        """The sum is nested, so that twelve staples make all its paths."""
        backend, links, others = self._backend, self._links, [nu for nu in range(4) if nu != mu]
        thin = backend.to_device(links[..., mu, :, :])
        staples = {nu: backend.staples(links, thin, mu, nu) for nu in others}
        fat = (weights.one - 6 * weights.lepage) * thin
        for nu in others:
            middle = weights.three * thin + weights.lepage * staples[nu]
            rest = [rho for rho in others if rho != nu]
            for rho, sigma in (rest, rest[::-1]):
                inner = weights.five * thin + weights.seven * staples[sigma]
                middle += backend.staples(links, inner, mu, rho)
            fat += backend.staples(links, middle, mu, nu)
        return fat[self._own]

    def fat(self, weights: _Weights) -> Array:
        out = self._backend.empty(self._links[self._own].shape, self._links.dtype)
        for mu in range(4):
            out[..., mu, :, :] = self._fat_direction(mu, weights)
        return out

    def long(self, weight: float) -> Array:
        paths = self._backend.to_device(self._backend.straight_paths(self._links)[self._own])
        paths *= weight
        return paths


def _projected(lattice: Lattice, links: Array) -> Array:
    lattice.backend.unitarise(links)
    if not max(lattice.comm.allgather(lattice.backend.link_defects(links)[0])) < 1e-10:
        raise InputError("a fat7 link of this gauge field is singular, so HISQ is not defined")
    return links


def fattened(
    gauge: GaugeField,
    improvement: Literal["asqtad", "hisq"],
    u0: float = 1.0,
    naik_epsilon: float = 0.0,
) -> FatLinks:
    lattice, links = gauge.lattice, gauge.links
    if improvement == "hisq":
        links = _projected(lattice, _Padded(lattice, links).fat(_Weights(1 / 8)))
        weights = _Weights(1 + naik_epsilon / 8, lepage=-1 / 8)
    else:
        weights = _Weights(5 / 8, u0**-2 / 16, u0**-4 / 64, u0**-6 / 384, -(u0**-4) / 16)
    padded = _Padded(lattice, links)
    return fat_links(lattice, padded.fat(weights), padded.long(-(1 + naik_epsilon) / 24 / u0**2))
