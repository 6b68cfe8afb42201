import os

import pytest

from tests.cluster.slurm_cluster import one_node_cluster, why_not
from tests.ensemble.campaign import PYTHON_PATH, Campaign

AWKWARD = 'it\'s a "b" $(touch c) `d` %j\\;é [1]'


@pytest.fixture(scope="package")
def shared_cluster():
    if reason := why_not():
        (pytest.fail if os.environ.get("MGSETUP_REQUIRE_ALL_TESTS") == "1" else pytest.skip)(reason)
    with one_node_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, monkeypatch):
    for name, value in shared_cluster.environment.items():
        monkeypatch.setenv(name, value)
    return shared_cluster


@pytest.fixture
def campaign(tmp_path, monkeypatch):
    """In a folder whose name would trip any careless quoting."""
    monkeypatch.setenv("PYTHONPATH", PYTHON_PATH)
    return Campaign(tmp_path / AWKWARD)
