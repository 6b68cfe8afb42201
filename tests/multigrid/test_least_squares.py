"""GCR and the fit over powers, where their Gram matrices are singular."""

import numpy as np
import pytest

from mgsetup.lattice.field import copy_of
from mgsetup.lattice.geometry import Lattice
from mgsetup.solvers.gcr import gcr
from mgsetup.solvers.minimal_residual import minimal_residual
from tests.support.engine import field_of, values_of

VALUES = np.random.default_rng(1).normal(size=(2, 2, 2, 2, 2, 12)) * np.array([[1 + 1j], [0]])
"""The second vector is zero."""
SPECTRUM = np.resize([1, 0.5 + 0.5j, 2], 12)


def diagonal(lattice, entries):
    return lambda field: field_of(lattice, entries * values_of(lattice, field))


def test_gcr_ends_after_a_step_for_each_eigenvalue(real_backend):
    lattice = Lattice((2, 2, 2, 2), real_backend)
    maps = diagonal(lattice, SPECTRUM), diagonal(lattice, 1)
    x, _, needed = gcr(lattice, *maps, field_of(lattice, VALUES), 1e-5, 8)
    assert needed.tolist() == [3, 1]
    assert values_of(lattice, x) == pytest.approx(VALUES / SPECTRUM, abs=1e-5)


def test_gcr_survives_a_direction_that_repeats(real_backend):
    lattice = Lattice((2, 2, 2, 2), real_backend)
    source = field_of(lattice, VALUES)
    maps = diagonal(lattice, SPECTRUM), lambda residual: copy_of(lattice, source)
    x, history, _ = gcr(lattice, *maps, source, 1e-5, 4)
    left = np.linalg.norm(VALUES - SPECTRUM * values_of(lattice, x)) / np.linalg.norm(VALUES)
    assert [step[0] for step in history] == pytest.approx([left] * 4, rel=1e-4)


def test_a_power_that_vanishes_gets_no_weight(real_backend):
    """Its weight would overflow single precision."""
    lattice = Lattice((2, 2, 2, 2), real_backend)
    k = diagonal(lattice, entries := 1e-3 * np.exp(1j * np.arange(12)))
    x = minimal_residual(lattice, k, field_of(lattice, 1e10 * VALUES), 24, steps_per_check=24)
    assert values_of(lattice, x) == pytest.approx(1e10 * VALUES / (1 - entries), abs=1e5)
