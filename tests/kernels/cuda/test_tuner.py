import numpy as np
import pytest

from mgsetup.kernels.cuda import launcher
from mgsetup.kernels.cuda.backend import CudaBackend
from mgsetup.kernels.cuda.tuner import Tuner
from mgsetup.multigrid.nullspace import Recipe
from tests.conftest import backend_named
from tests.reference.gauge import random_links
from tests.support.engine import CLOVER, field_of, hierarchy_of, operator_on, spinors, values_of


class Clock:
    """A device on which a trial takes the time that it returns."""

    def __init__(self, description="a GPU"):
        self.description = description

    def stopwatch(self, work):
        seconds = work()
        return lambda: seconds


def test_the_fastest_shape_is_remembered_by_device_and_identity(tmp_path):
    assert Tuner(Clock(), tmp_path).choose("hop", [lambda: 3, lambda: 1, lambda: 2], None) == 1
    assert Tuner(Clock(), tmp_path).remembered("hop", 3) == 1
    assert Tuner(Clock(), tmp_path).remembered("another hop", 3) is None
    assert Tuner(Clock("another GPU"), tmp_path).remembered("hop", 3) is None


@pytest.mark.parametrize("damage", [b"", b"[]", b'{"format_version": 1, "best": 7}', b"\xff"])
def test_a_damaged_entry_is_forgotten(tmp_path, damage):
    tuner = Tuner(Clock(), tmp_path)
    tuner.choose("hop", [lambda: 1, lambda: 2], None)
    next(tmp_path.iterdir()).write_bytes(damage)
    assert tuner.remembered("hop", 2) is None


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    assert Tuner(Clock(), tmp_path / "file").choose("hop", [lambda: 2, lambda: 1], None) == 1


@pytest.fixture
def tuning_everything(tmp_path, monkeypatch):
    monkeypatch.setenv("MGSETUP_CACHE", str(tmp_path))
    monkeypatch.setattr(launcher, "WORTH_TUNING", 0)


@pytest.mark.parametrize("name", ["emulated", "cuda"])
def test_trials_restore_what_they_overwrite(name, tuning_everything, tmp_path):
    backend, links = CudaBackend(backend_named(name).device), random_links((2, 2, 2, 2), 1, 0.3)
    operator, results = operator_on(backend, links, **CLOVER), []
    for _ in ("while tuning", "once tuned"):
        out, source = (field_of(operator.lattice, spinors(links, 2, seed)) for seed in (1, 2))
        operator.hop(out, source, plus=[(2, out)])
        results.append(values_of(operator.lattice, out))
    assert list((tmp_path / "tuning").iterdir())
    np.testing.assert_array_equal(*results)


def test_every_shape_gives_the_same_bits(tuning_everything, monkeypatch):
    links, results = random_links((8, 8, 8, 16), 1, 0.3), []
    for choice in range(4):
        monkeypatch.setattr(Tuner, "remembered", lambda _, __, choices, n=choice: n % choices)
        operator = operator_on(CudaBackend(backend_named("cuda").device), links, **CLOVER)
        hierarchy = hierarchy_of(
            operator, [((2, 2, 2, 2), 24), ((2, 2, 2, 2), 24)], Recipe("filter", 5e-4)
        )
        results.append(hierarchy.operators[2].hat_links.data.get())
    assert all(np.array_equal(result, results[0]) for result in results)
