"""For the contract tests: settings of every action, its slow twin, and a free plane wave's fate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import tests.actions.laplacian  # noqa: F401
from mgsetup.actions.registry import ACTIONS
from mgsetup.library.updating import LINK_STAGES
from tests.reference import laplacian, mobius, staggered, wilson


@dataclass
class Example:
    kind: str
    settings: dict
    twin: Callable
    """(links, psi): M psi."""
    symbol: Callable | None
    """(momentum): the matrix that M is on the axes before colour, on unit links. None if plane
    waves do not stay so."""
    angles: tuple = (0, 0, 0, 0)

    @property
    def action(self):
        return ACTIONS[self.kind].model_validate({"kind": self.kind, **self.settings})

    def links(self, periodic):
        return wilson.opened(periodic) if self.action.boundary.is_open else periodic

    def operator(self, gauge):
        for kind, settings in self.action.link_stages.items():
            gauge = LINK_STAGES[kind](gauge, **settings)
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


def _in_twins_words(settings):
    words = dict(settings)
    words["csw_space"] = words["csw_time"] = words.pop("csw", 0)
    words["exponential"] = words.pop("clover_form", "") == "exponential"
    if words.pop("time_boundary", "") == "open":
        near = words.pop("cF", 1)
        words |= {"open_ends": (near, words.pop("cF_prime", near)), "angles": (0, 0, 0, 0)}
    return words | ({"angles": words.pop("boundary_angles")} if "boundary_angles" in words else {})


def _variant(free=None, **settings):
    """`free` is the example that it equals on unit links."""
    twin = partial(wilson.apply_m, **_in_twins_words(settings))
    return Example("wilson", settings, twin, free and free.symbol, (0, 0, 0, 1))


def _doublet(uniform=True, **settings):
    one_flavour, twin = (
        _wilson(settings["kappa"]),
        partial(wilson.apply_doublet, **_in_twins_words(settings)),
    )

    def symbol(momentum):
        twist = 1j * settings["mubar"] * np.kron(np.diag([1, -1]), wilson.GAMMA5)
        mixing = settings["epsbar"] * np.kron(np.eye(2)[::-1], np.eye(4))
        return np.kron(np.eye(2), one_flavour.symbol(momentum)) + 2 * settings["kappa"] * (
            twist - mixing
        )

    return Example("doublet", settings, twin, symbol if uniform else None, (0, 0, 0, 1))


def _laplacian(reach=1, diagonals=False, **more):
    settings = {"hopping": 0.9, "drift": 0.2, "reach": reach, "diagonals": diagonals, **more}

    def symbol(momentum):
        phases = np.array(list(laplacian.forward_steps(reach, diagonals))) @ momentum
        return np.eye(1) * (1 - 0.9 * np.mean(np.cos(phases) + 0.2j * np.sin(phases)))

    return Example("laplacian", settings, lambda *a: laplacian.apply_m(*a, **settings), symbol)


def _staggered(kind, **settings):
    """Its plane waves mix tastes; test_staggered.py follows them."""
    return Example(kind, settings, partial(staggered.apply_d, kind=kind, **settings), None)


def _mobius(**settings):
    twin = mobius.Twin(**settings)

    def symbol(momentum):
        hop = sum(
            np.cos(p) * np.eye(4) - 1j * np.sin(p) * g
            for p, g in zip(momentum, wilson.GAMMA, strict=True)
        )
        units = np.eye(4 * settings["ls"]).reshape(-1, settings["ls"], 4, 1)
        psi = twin.in_s(np.linalg.inv(twin.b + twin.c @ twin.shifts), units)
        images = ((4 - twin.m5) * np.eye(4) - hop) @ units + psi - twin.in_s(twin.shifts, psi)
        return images.reshape(len(units), -1).T

    return Example("mobius", settings, twin.apply_m, symbol, twin.angles)


OMEGA = [[1.3, 0.0], [0.3, 0.1], [0.6, 0.0], [0.3, -0.1]]
EXPONENTIAL = {"csw": 1.9, "clover_form": "exponential"}
OPEN = {"time_boundary": "open", "cF": 1.3, "cF_prime": 0.8}
MASSES = {"kappa": 0.12, "mubar": 0.3, "epsbar": -0.2}
SHIFTS = {"mubar_odd_shift": 0.15, "epsbar_twist": -0.1, "epsbar_odd_twist": 0.25}
EXAMPLES = {
    "wilson": _wilson(0.12),
    "twisted-clover": _wilson(0.13, 0.2, 1.1, 1.7, (0.3, -0.2, 0.5, 1.0)),
    "odd-shift": _variant(kappa=0.12, mu=0.2, mu_odd_shift=-0.2),
    "exponential": _variant(_wilson(0.13, 0.1), kappa=0.13, mu=0.1, **EXPONENTIAL),
    "open": _variant(kappa=0.12, time_boundary="open", boundary_angles=(0.3, 0, 0, 0)),
    "open-clover": _variant(kappa=0.12, csw=1.5, **OPEN),
    "open-exponential": _variant(kappa=0.12, mu=0.1, mu_odd_shift=0.2, **OPEN, **EXPONENTIAL),
    "doublet": _doublet(**MASSES),
    "doublet-clover": _doublet(**MASSES, csw=1.5),
    "doublet-shifted": _doublet(False, **MASSES, **SHIFTS),
    "doublet-of-everything": _doublet(False, **MASSES, **SHIFTS, **OPEN, **EXPONENTIAL),
    "staggered": _staggered("staggered", mass=0.2),
    "asqtad": _staggered("asqtad", mass=0.1, u0=0.87, time_boundary="periodic"),
    "hisq": _staggered("hisq", mass=0.15, naik_epsilon=-0.2),
    "mobius": _mobius(mass=0.05, m5=1.8, ls=2, b=1.5, c=0.5, time_boundary="periodic"),
    "zmobius": _mobius(mass=0.1, m5=1.4, ls=4, omega=OMEGA),
    "laplacian-of-depth-3": _laplacian(reach=3),
    "laplacian-of-81-points": _laplacian(diagonals=True, chirality="none"),
}
