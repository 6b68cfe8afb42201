from functools import cache

import pytest

from mgsetup.storage.formats import slab
from tests.storage.formats.fields import field
from tests.storage.formats.writers import VARIANTS


@pytest.fixture(scope="session")
def sample_bytes(tmp_path_factory):
    """The content of the standard test field in a variant of a format."""

    @cache
    def content(variant):
        path = tmp_path_factory.mktemp("samples") / variant
        VARIANTS[variant][0](path, field())
        return path.read_bytes()

    return content


@pytest.fixture
def path(tmp_path):
    return tmp_path / "misleading name.txt"


@pytest.fixture
def thin_slabs(monkeypatch):
    """One time slice to a slab, as on a large lattice."""
    monkeypatch.setattr(slab, "SLAB_BYTES", 1)
