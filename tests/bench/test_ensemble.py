import subprocess
from unittest.mock import Mock

import pytest

from mgsetup.bench.ensemble import ensemble_figures
from mgsetup.kernels import open_backend
from tests.conftest import backend_named
from tests.reference.gauge import random_links
from tests.support.case import BACKEND
from tests.support.engine import gauge_on


def test_an_ensemble_is_timed_and_leaves_nothing(tmp_path):
    gauge = gauge_on(open_backend(BACKEND), random_links((4, 4, 4, 4), 1, 0.3))
    settings = {"action": {"kappa": 0.1}, "level": [{"block": [2, 2, 2, 2], "vectors": 4}]}
    pace, share = ensemble_figures(gauge, settings, tmp_path)
    assert (pace.unit, share.unit) == ("s", "%") and "the median of 2" in pace.note
    assert pace.value > 0 and share.value > 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["cuda"])
def test_the_ensemble_gets_the_memory_of_earlier_parts(name, tmp_path, monkeypatch):
    (backend := backend_named(name)).give_back()
    pool, gauge = backend.device._pool, gauge_on(backend, random_links((4, 4, 4, 4), 1, 0.3))
    backend.empty((1 << 28,), "uint8")
    assert pool.free_bytes() >= 1 << 28
    monkeypatch.setattr(subprocess, "run", Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        next(ensemble_figures(gauge, {}, tmp_path))
    assert pool.free_bytes() < 1 << 28
