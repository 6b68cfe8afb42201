import re
from pathlib import Path

import numpy as np
import pytest

import mgsetup
from tests.reference.gauge import gaussian, random_links
from tests.reference.wilson import apply_m
from tests.support.engine import deviation

LINKS = random_links((4, 4, 4, 8), 1, 0.3)
SETTINGS = {
    "action": {"kappa": 0.12, "csw": 1.3},
    "coarsening": "direct",
    "level": [{"block": [2, 2, 2, 2], "vectors": 4}, {"block": [1, 1, 1, 2], "vectors": 3}],
}
SOURCE = gaussian((8, 4, 4, 4, 4, 3), 2)


def reference_m(field):
    return apply_m(LINKS, field[..., None, :, :], kappa=0.12, csw_space=1.3, csw_time=1.3)


@pytest.fixture
def multigrid(real_backend):
    return mgsetup.build(SETTINGS, gauge=LINKS, backend=real_backend.name)


def test_operators_transfers_cycle_and_solve(multigrid):
    assert multigrid.levels == 3
    assert multigrid.shape(2) == (2, 2, 2, 2, 2, 3)
    assert deviation(multigrid.apply(SOURCE), reference_m(SOURCE)) < 1e-13
    for level in range(2):
        batch = gaussian((30, *multigrid.shape(level + 1)), 3)
        lazy = multigrid.restrict(multigrid.apply(multigrid.prolong(batch, level), level), level)
        assert lazy.shape == batch.shape
        assert deviation(multigrid.apply(batch, level + 1), lazy) < 1e-5
    assert deviation(reference_m(multigrid.cycle(SOURCE)), SOURCE) < 0.05
    assert deviation(reference_m(multigrid.solve(SOURCE, tolerance=1e-12)), SOURCE) < 1e-12
    assert not multigrid.solve(np.zeros(multigrid.shape())).any()


def test_the_example_in_the_docs_runs():
    page = (Path(__file__).parents[1] / "docs/python.md").read_text(encoding="utf-8")
    [example], names = re.findall(r"```python\n(.*?)```", page, re.DOTALL), {}
    exec(example, names)
    assert names["coarse"].shape == (4, 2, 2, 2, 2, 8)
    assert all(f"`mgsetup.{name}" in page for name in mgsetup.__all__)


def test_cupy_arrays_stay_on_the_gpu(cupy):
    multigrid = mgsetup.build(SETTINGS, gauge=cupy.asarray(LINKS), backend="cuda")
    image = multigrid.apply(cupy.asarray(SOURCE))
    assert deviation(image.get(), reference_m(SOURCE)) < 1e-13


def test_a_stored_hierarchy_loads_to_the_same_bits(real_backend, tmp_path):
    built = mgsetup.build({**SETTINGS, "output": tmp_path}, gauge=LINKS, backend=real_backend.name)
    loaded = mgsetup.load(tmp_path, backend=real_backend.name)
    np.testing.assert_array_equal(loaded.cycle(SOURCE), built.cycle(SOURCE))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: m.apply(SOURCE[1:]), "has the shape"),
        (lambda m: m.apply(SOURCE, 3), "level must be from 0 to 2"),
        (lambda m: m.restrict(SOURCE, -1), "level must be from 0 to 1"),
        (lambda m: m.solve(SOURCE * np.nan), "not finite"),
        (lambda m: m.solve(SOURCE, tolerance=0), "tolerance"),
        (lambda m: mgsetup.build(SETTINGS, gauge=LINKS[..., :2]), "gauge must have the shape"),
        (lambda m: mgsetup.build(SETTINGS, gauge=2 * LINKS), "not unitary"),
        (lambda m: mgsetup.build({**SETTINGS, "gauge": "absent.h5"}), "absent.h5"),
        (lambda m: mgsetup.build(SETTINGS, gauge=LINKS, backend="gpu"), "backend must be"),
        (lambda m: mgsetup.load("absent"), "absent"),
    ],
)
def test_bad_arguments_are_input_errors(multigrid, call, cause):
    with pytest.raises(mgsetup.InputError, match=cause):
        call(multigrid)
