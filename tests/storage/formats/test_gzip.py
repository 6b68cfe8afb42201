import bz2
import gzip
import lzma
import os
import tempfile
import tracemalloc

import h5py
import numpy as np
import pytest

from mgsetup.storage.errors import FormatError, TruncatedError
from mgsetup.storage.formats import gzipped
from mgsetup.storage.formats.content import read_bytes, size_of
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.measure import survey
from tests.storage.formats.fields import field, plaquette, read_whole
from tests.storage.formats.writers import VARIANTS

LONG = (4, 2, 4, 64)


@pytest.fixture
def small_pieces(monkeypatch):
    """A small file then has bookmarks, and outgrows their number, as a large one does."""
    monkeypatch.setattr(gzipped, "PIECE_BYTES", 512)
    monkeypatch.setattr(gzipped, "_MOST_BOOKMARKS", 256)


def test_any_range_of_several_members_with_padding_is_read(path, small_pieces):
    rng = np.random.default_rng(1)
    members = [rng.bytes(300_000), b"", bytes(500_000), rng.bytes(7)]
    path.write_bytes(b"".join(map(gzip.compress, members)) + bytes(1000))
    content = b"".join(members)
    assert size_of(path) == len(content)
    for offset, count in [*rng.integers(1, (810_000, 9000), (100, 2)).tolist(), (0, 10**6)]:
        assert read_bytes(path, offset, count) == content[offset : offset + count]


@pytest.mark.parametrize("variant", ["ildg", "openqcd", "pyquda", "qlua"])
def test_reading_by_slabs_costs_a_few_passes(variant, path, small_pieces, thin_slabs, monkeypatch):
    VARIANTS[f"{variant}-gzipped"][0](path, field(LONG))
    counts, pread = [], os.pread
    monkeypatch.setattr("os.pread", lambda *place: counts.append(place[1]) or pread(*place))
    assert survey(open_gauge(path)).plaquette == pytest.approx(plaquette(field(LONG)), abs=1e-6)
    assert 1 < sum(counts) / path.stat().st_size < 8


def test_memory_does_not_grow_with_the_content(path, monkeypatch):
    monkeypatch.setattr(gzipped, "_MOST_BOOKMARKS", 16)
    path.write_bytes(gzip.compress(bytes(2**26), 1))
    tracemalloc.start()
    assert size_of(path) == 2**26
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**22


def test_no_named_file_exists_that_a_kill_could_leave(path, sample_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    path.write_bytes(sample_bytes("qlua-gzipped"))
    np.testing.assert_array_equal(read_whole(open_gauge(path)), field())
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("variant", ["milc-gzipped", "hdf5-gzipped"])
def test_damage_to_the_packing_is_named_and_cannot_be_overruled(variant, path, sample_bytes):
    content = bytearray(sample_bytes(variant))
    for length in (2, 5, 40, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(TruncatedError, match="truncated"):
            open_gauge(path, trust_links=True)
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(FormatError, match="the gzip file is damaged"):
        open_gauge(path, trust_links=True)


@pytest.mark.parametrize(("pack", "name"), [(bz2.compress, "bzip2"), (lzma.compress, "xz")])
def test_another_packing_is_named(pack, name, path):
    path.write_bytes(pack(b"BEGIN_HEADER"))
    with pytest.raises(FormatError, match=f"packed with {name}; unpack it"):
        open_gauge(path)


def test_gzipped_hdf5_that_points_to_another_file_is_refused(path):
    with h5py.File(path, "w") as file:
        file["gauge"] = h5py.ExternalLink("other.h5", "gauge")
    path.write_bytes(gzip.compress(path.read_bytes()))
    with pytest.raises(FormatError, match="refers to other files"):
        open_gauge(path)
