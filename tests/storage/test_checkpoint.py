import itertools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mgsetup.storage import shards
from mgsetup.storage.checkpoint import Team
from mgsetup.storage.digest import join_digest, share_of_digest
from mgsetup.storage.documents import FORMAT_VERSION
from mgsetup.storage.errors import DamageError, FolderBusyError, FormatError
from mgsetup.storage.folder import Folder
from mgsetup.storage.manifest import Provenance, StoredArray
from mgsetup.storage.shards import Slab
from mgsetup.storage.writer import BackgroundWriter

KEY = "0123456789abcdef"
SHAPE = (6, 4, 2, 5)
VALUES = np.random.default_rng(0).normal(size=(*SHAPE, 2)).view(complex)[..., 0]


def commit(path, grid=(1, 1), values=VALUES, rows_per_chunk=1):
    checkpoint = Folder(path).checkpoint("null-0", KEY)
    array = StoredArray(axes=tuple("abcd"), shape=values.shape, dtype=values.dtype.name)
    extent = (values.shape[0] // grid[0], values.shape[1] // grid[1], *values.shape[2:])
    places = list(itertools.product(*map(range, grid)))

    def rank(number):
        origin = (places[number][0] * extent[0], places[number][1] * extent[1], 0, 0)
        box = values[origin[0] :, origin[1] :][: extent[0], : extent[1]]
        chunks = np.split(box, range(rows_per_chunk, len(box), rows_per_chunk))
        slabs = {
            "field": Slab(array, origin, extent, chunks),
            "list": Slab.whole(np.arange(3.0), ["step"], owned=number == 0),
        }
        checkpoint.commit(slabs, Provenance(), {}, Team(number, len(places), "0" * 12))

    with ThreadPoolExecutor(len(places)) as ranks:
        list(ranks.map(rank, range(len(places))))
    return checkpoint


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(shards, "_PIECE_BYTES", 700)


@pytest.mark.parametrize("grid", [(1, 1), (3, 2)])
def test_opens_in_plain_h5py_as_one_array_after_a_move(tmp_path, grid):
    commit(tmp_path / "before", grid)
    shutil.move(tmp_path / "before", tmp_path / "after")
    with h5py.File(tmp_path / "after" / "null-0" / KEY / "null-0.h5") as file:
        np.testing.assert_array_equal(file["field"], VALUES)
        np.testing.assert_array_equal(file["list"], [0, 1, 2])
        assert list(file["field"].attrs["axes"]) == list("abcd")
        assert file.attrs["format_version"] == FORMAT_VERSION


@pytest.mark.parametrize("grid", [(1, 1), (2, 1), (3, 4)])
def test_any_box_reads_back_from_any_grid(tmp_path, small_pieces, grid):
    checkpoint = commit(tmp_path, grid)

    @settings(derandomize=True, max_examples=25, deadline=None, database=None)
    @given(st.tuples(*(st.slices(size).filter(lambda s: s.step in (None, 1)) for size in (6, 4))))
    def reads_back(cuts):
        ranges = [range(size)[cut] or range(size) for size, cut in zip(SHAPE, cuts, strict=False)]
        found = checkpoint.read_at_once(
            "field", tuple(r.start for r in ranges), tuple(map(len, ranges))
        )
        np.testing.assert_array_equal(found, VALUES[np.ix_(*ranges)])

    reads_back()


def test_checksums_do_not_depend_on_how_chunks_are_cut(tmp_path, small_pieces):
    first, second = (commit(tmp_path / str(rows), rows_per_chunk=rows) for rows in (1, 4))
    assert first.manifest().files == second.manifest().files


def test_files_hold_no_time_stamp(tmp_path):
    for path in commit(tmp_path, (2, 1)).directory.glob("*.h5"):
        with h5py.File(path) as file:
            assert h5py.h5g.get_objinfo(file.id, b"field").mtime == 0


def test_a_file_of_many_bursts_with_a_ragged_end(tmp_path):
    values = np.arange(5 * 1201 * 1499, dtype=np.float64).reshape(5, 1201, 1499, 1)
    checkpoint = commit(tmp_path, values=values)
    assert checkpoint.damage() == []
    with h5py.File(checkpoint.directory / "null-0.h5") as file:
        assert np.array_equal(file["field"], values)


def test_a_change_to_any_byte_is_named(tmp_path, small_pieces):
    checkpoint = commit(tmp_path, (2, 1))
    for path in checkpoint.directory.glob("*.h5"):
        sound = path.read_bytes()
        for position in [*range(0, len(sound), 97), len(sound) - 1]:
            changed = bytearray(sound)
            changed[position] ^= 1
            path.write_bytes(changed)
            [finding] = checkpoint.damage()
            assert str(path) in finding
        path.write_bytes(sound)
    assert checkpoint.damage() == []


def test_ranks_that_share_a_check_miss_nothing(tmp_path, small_pieces):
    checkpoint = commit(tmp_path)
    segment = checkpoint.manifest().files[0].segments["field"]
    with (checkpoint.directory / "null-0.h5").open("r+b") as file:
        file.seek(segment.offset + segment.size - 1)
        file.write(b"\0")
    assert sum(len(checkpoint.damage(rank=rank, ranks=3)) for rank in range(3)) == 1
    with pytest.raises(DamageError, match="checksum in the array field"):
        checkpoint.read_at_once("field")
    np.testing.assert_array_equal(checkpoint.read_at_once("field", (0,), (2,)), VALUES[:2])


def test_a_missing_shard_never_reads_as_zeros(tmp_path, monkeypatch):
    checkpoint = commit(tmp_path / "folder", (2, 1))
    shard = checkpoint.directory / "null-0.shard-0001.h5"
    shard.rename(tmp_path / shard.name)
    with h5py.File(checkpoint.directory / "null-0.h5") as file:
        assert np.isnan(file["field"][3:]).all()
    monkeypatch.chdir(tmp_path)  # Where HDF5 would find the stray file.
    assert checkpoint.damage(deep=False) == [f"{shard} is missing"]
    with pytest.raises(DamageError, match="is missing"):
        checkpoint.read_at_once("field")


def test_an_edited_manifest_is_damage_and_a_newer_one_is_refused(tmp_path, monkeypatch):
    checkpoint = commit(tmp_path)
    path = checkpoint.directory / "manifest.json"
    path.write_text(path.read_text().replace('"seconds": 0.0', '"seconds": 1.0'))
    assert checkpoint.damage() == [f"{path} fails its checksum"]
    with monkeypatch.context() as patch:
        patch.setattr("mgsetup.storage.manifest.FORMAT_VERSION", 3)
        commit(tmp_path)
    with pytest.raises(FormatError, match="format version 3"):
        checkpoint.manifest()


def test_recommitting_and_removing_spare_other_peoples_files(tmp_path):
    checkpoint = commit(tmp_path, (2, 1))
    theirs = {"notes.txt", "mine.h5", "null-0.h5.bak", "null-0.h5.part"}
    for name in theirs:
        (checkpoint.directory / name).touch()
    commit(tmp_path)
    (checkpoint.directory / "null-0.h5.aaaaaaaaaaaa.part").touch()
    Folder(tmp_path).sweep("null-0|gauge")
    assert {p.name for p in checkpoint.directory.iterdir()} == {
        *theirs,
        "manifest.json",
        "null-0.h5",
    }
    checkpoint.remove()
    assert {path.name for path in checkpoint.directory.iterdir()} == theirs


def test_everything_is_synced_before_the_manifest_appears(tmp_path, monkeypatch):
    directory, synced, sync = tmp_path / "null-0" / KEY, [], os.fsync

    def spy(descriptor):
        synced.append((os.fstat(descriptor).st_ino, (directory / "manifest.json").exists()))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", spy)
    commit(tmp_path, (2, 1))
    for path in [*directory.iterdir(), directory, directory.parent, tmp_path]:
        assert (path.stat().st_ino, False) in synced
    assert synced[-1] == (directory.stat().st_ino, True)


def test_a_rank_that_never_delivers_commits_nothing(tmp_path):
    checkpoint, team = Folder(tmp_path).checkpoint("verify", KEY), Team(0, 2)
    team.abandoned.set()
    with pytest.raises(InterruptedError, match="rank 1"):
        checkpoint.commit({"list": Slab.whole(np.ones(2), ["step"])}, Provenance(), {}, team)
    assert checkpoint.manifest() is None
    Folder(tmp_path).sweep("verify")
    assert list(tmp_path.iterdir()) == []


def test_only_one_holds_the_lock(tmp_path):
    folder = Folder(tmp_path)
    with folder.locked():
        assert folder.is_busy()
        with pytest.raises(FolderBusyError), folder.locked(patience=0):
            pass
    assert not folder.is_busy()


def test_the_writer_starts_nothing_after_a_failure():
    writer, done, go = BackgroundWriter(), [], threading.Event()
    for work in (go.wait, lambda: done.append(1), lambda: 1 / 0, lambda: done.append(2)):
        writer.submit(work)
    go.set()
    with pytest.raises(ZeroDivisionError):
        writer.wait()
    assert done == [1]


def test_a_digest_sees_the_last_byte_and_not_the_number_of_ranks(tmp_path):
    path = tmp_path / "file"

    def digest(ranks):
        return join_digest(
            [share_of_digest(path, r, ranks, threading.Event()) for r in range(ranks)]
        )

    with path.open("wb") as file:
        file.truncate(70 << 20)
    zeros = digest(1)
    assert digest(2) == digest(5) == zeros
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"\1")
    assert digest(2) != zeros
