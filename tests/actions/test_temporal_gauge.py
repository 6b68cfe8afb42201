"""Fields whose time links are 1, which the GPU's hop neither loads nor multiplies."""

import numpy as np
import pytest

from mgsetup.lattice.field import like
from mgsetup.operators.even_odd import EvenOdd
from tests.reference.gauge import random_links
from tests.reference.wilson import apply_m
from tests.support.engine import EVERYTHING, deviation, field_of, operator_on, spinors, values_of

LINKS = random_links((2, 2, 2, 4), 2, 0.3)
TEMPORAL = LINKS.copy()
TEMPORAL[:-1, ..., 3, :, :] = np.eye(3)
# On the last slice a link of 1 still takes the boundary's phase.
TEMPORAL[-1, 0, 0, 0, 3] = np.eye(3)


def test_the_operator_is_the_same(backend):
    operator, source = operator_on(backend, TEMPORAL, "t", **EVERYTHING), spinors(LINKS, 1)
    lattice, field = operator.lattice, field_of(operator.lattice, source, "double")
    operator.at("double").apply(image := like(lattice, field), field)
    found = values_of(lattice, image).reshape(source.shape)
    assert deviation(found, apply_m(TEMPORAL, source, **EVERYTHING)) < 1e-13
    kept = field_of(lattice, source).part(operator.split[0])
    rough, single = (EvenOdd(operator.at(each)).iterate(kept) for each in ("rough", "single"))
    assert deviation(values_of(lattice, rough), values_of(lattice, single)) < 0.03


def test_only_such_a_field_is_marked(backend):
    if backend.name == "cpu":
        pytest.skip("the CPU's hop has no shortcut")
    plain, temporal = (
        operator_on(backend, links, **EVERYTHING)._links.stored_as("single", False).is_unit
        for links in (LINKS, TEMPORAL)
    )
    assert plain is None and backend.to_host(temporal).sum() == 2 * 2 * 2 * 3
