import pytest

from tests.ensemble.campaign import PYTHON_PATH, Campaign


@pytest.fixture
def campaign(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", PYTHON_PATH)
    return Campaign(tmp_path)
