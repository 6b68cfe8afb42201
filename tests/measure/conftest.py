import pytest

from tests.support.case import Case

SMALL = {"level": [{"block": [2, 1, 1, 2], "vectors": 4}], "action": {"kappa": 0.11}}


@pytest.fixture
def case(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    return Case(tmp_path, (4, 2, 2, 4), **SMALL)
