"""For the contract tests: settings of every action, its slow twin, and a free plane wave's fate."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import tests.actions.laplacian  # noqa: F401
from mgsetup.actions.registry import ACTIONS
from tests.reference import laplacian, wilson


@dataclass
class Example:
    kind: str
    settings: dict
    twin: Callable
    """(links, psi): M psi."""
    symbol: Callable
    """(momentum): the matrix that M is on the axis before colour, on unit links."""
    angles: tuple = (0, 0, 0, 0)

    @property
    def action(self):
        return ACTIONS[self.kind].model_validate({"kind": self.kind, **self.settings})

    def operator(self, gauge):
        return self.action.operator(gauge, self.action.targets[0], "auto")


def _wilson(kappa, mu=0.0, csw=0.0, anisotropy=1.0, angles=(0.0, 0.0, 0.0, 1.0)):
    shared = {"kappa": kappa, "mu": mu, "anisotropy": anisotropy}

    def twin(links, psi):
        return wilson.apply_m(links, psi, csw_space=csw, csw_time=csw, angles=angles, **shared)

    def symbol(momentum):
        terms = zip([1 / anisotropy] * 3 + [1], momentum, wilson.GAMMA, strict=True)
        hop = sum(2 * w * (np.cos(p) * np.eye(4) - 1j * np.sin(p) * g) for w, p, g in terms)
        return np.eye(4) + kappa * (2j * mu * wilson.GAMMA5 - hop)

    settings = {**shared, "csw": csw, "boundary_angles": angles}
    return Example("wilson", settings, twin, symbol, angles)


def _laplacian(reach=1, diagonals=False, **more):
    settings = {"hopping": 0.9, "drift": 0.2, "reach": reach, "diagonals": diagonals, **more}

    def symbol(momentum):
        phases = np.array(list(laplacian.forward_steps(reach, diagonals))) @ momentum
        return np.eye(1) * (1 - 0.9 * np.mean(np.cos(phases) + 0.2j * np.sin(phases)))

    return Example("laplacian", settings, lambda *a: laplacian.apply_m(*a, **settings), symbol)


EXAMPLES = {
    "wilson": _wilson(0.12),
    "twisted-clover": _wilson(0.13, 0.2, 1.1, 1.7, (0.3, -0.2, 0.5, 1.0)),
    "laplacian-of-depth-3": _laplacian(reach=3),
    "laplacian-of-81-points": _laplacian(diagonals=True, chirality="none"),
}
