"""The numbers that define an operator of the Wilson family, M = A − κH.

    H ψ(x) = Σ_μ (1 − γμ) Uμ(x) ψ(x+μ) + (1 + γμ) Uμ(x−μ)† ψ(x−μ)
    X      = −κ csw Σ_{μ>ν} γμ γν Fμν
    B      = c(t) + X, or c(t) exp(X)
    A      = B + 2iκ mu(x) γ5                                      one flavour
    A      = B + 2κ (i mubar(x) γ5 τ3 − epsbar τ1 + i s(x) γ5 τ1)  the doublet

s is `epsbar_twist`. On odd sites it gains `epsbar_odd_twist`, and mu and mubar their shifts. `rho`
is added to B on the kept parity alone, so the asymmetric even-odd form is A + rho − κ² H A⁻¹ H with
A⁻¹ unshifted.

c(t) is 1 + 2κ (cF − 1) beside an open boundary. On the boundary itself B = 1 and no hop starts or
ends, which keeps M invertible and leaves a solution zero where its source is.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from mgsetup.kernels.records import HostArray
from mgsetup.lattice.boundary import Boundary
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.shape import BY_HALF, FieldShape

SHAPE = FieldShape((4, 3), BY_HALF)
DOUBLET_SHAPE = FieldShape((2, 4, 3), BY_HALF, copies=2)


class DoubletMass(NamedTuple):
    mubar: float
    epsbar: float
    mubar_odd_shift: float = 0.0
    epsbar_odd_twist: float = 0.0
    epsbar_twist: float = 0.0

    def matrices(self) -> HostArray:
        """D − D_W where γ5 = 1, as (parity, flavour, flavour)."""
        twists = 1j * np.array([self.mubar, self.mubar + self.mubar_odd_shift])
        mixings = 1j * (self.epsbar_twist + np.array([0, self.epsbar_odd_twist])) - self.epsbar
        return np.array([[twists, mixings], [mixings, -twists]]).transpose(2, 0, 1)


@dataclass(frozen=True)
class WilsonParameters:
    kappa: float
    csw_space: float = 0.0
    csw_time: float = 0.0
    mu: float = 0.0
    anisotropy: float = 1.0
    rho: float = 0.0
    angles: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 1.0)
    spread: bool = False
    parity: int = 0
    symmetric: bool = True
    links: Literal["auto", 18, 12] = "auto"
    mu_odd_shift: float = 0.0
    exponential: bool = False
    open_ends: tuple[float, float] | None = None
    """cF at t = 1 and at T − 2, if the boundary is open."""
    doublet: DoubletMass | None = None

    def at(self, point: Mapping[str, float]) -> Self:
        """A point with a `mubar` is the doublet's."""
        masses = {name: point[name] for name in DoubletMass._fields if name in point}
        return replace(
            self,
            kappa=point["kappa"],
            mu=point.get("mu", 0.0),
            mu_odd_shift=point.get("mu_odd_shift", 0.0),
            doublet=DoubletMass(**masses) if masses else None,
        )

    @property
    def mirrored(self) -> Self:
        """Those of γ5 M† γ5, in which every twist has the other sign."""
        mass = self.doublet
        doublet = mass and DoubletMass(*(-each for each in mass))._replace(epsbar=mass.epsbar)
        return replace(self, mu=-self.mu, mu_odd_shift=-self.mu_odd_shift, doublet=doublet)

    @property
    def mean_twist(self) -> float:
        if self.doublet:
            return self.doublet.mubar + self.doublet.mubar_odd_shift / 2
        return self.mu + self.mu_odd_shift / 2

    @property
    def shape(self) -> FieldShape:
        return DOUBLET_SHAPE if self.doublet else SHAPE

    @property
    def has_blocks(self) -> bool:
        """Whether A is stored for each site."""
        improved = self.open_ends not in (None, (1, 1))
        return any([self.csw_space, self.csw_time, self.rho, self.mu_odd_shift, improved])

    @property
    def clover_bound(self) -> float:
        """On the norm of X."""
        return 3 * self.kappa * (abs(self.csw_space) + abs(self.csw_time))

    @property
    def boundary(self) -> Boundary:
        return Boundary(self.angles, self.spread, self.open_ends is not None)

    def link_factors(self, lattice: Lattice) -> HostArray:
        """What multiplies Uμ in H: (direction, whether on the last slice)."""
        weights = np.array([1 / self.anisotropy] * 3 + [1])
        return np.asarray(weights[:, None] * self.boundary.link_factors(lattice.dims))
