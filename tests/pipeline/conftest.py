import pytest

from tests.pipeline.case import Case


@pytest.fixture
def case(tmp_path, monkeypatch):
    """Syncing would take most of a small run's time; the storage tests check it."""
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    return Case(tmp_path)
