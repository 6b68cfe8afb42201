import pytest

from tests.pipeline.case import Case


@pytest.fixture
def case(tmp_path):
    return Case(tmp_path)
