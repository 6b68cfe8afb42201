from pathlib import Path

import numpy as np
import pytest

from mgsetup.storage.errors import FormatError, TruncatedError
from mgsetup.storage.formats.ddalphaamg_vectors import (
    SPIN_ROTATIONS,
    ddalphaamg_file_names,
    ddalphaamg_warnings,
    write_ddalphaamg_vectors,
)
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.quda_vectors import open_quda_vectors, write_quda_vectors
from tests.storage.formats import gammas, lyncs, writers
from tests.storage.formats.fields import DIMS, boxes, cut, read_whole


def random_vectors(count=5, components=12):
    shape = (*DIMS[::-1], count, components, 2)
    return np.random.default_rng(2).normal(size=shape).astype("f4").view("c8")[..., 0]


def write_quda(path, spins=4, colours=3):
    vectors = random_vectors(5, spins * colours)
    slabs = np.split(vectors, [3, 4])
    write_quda_vectors(path, DIMS, slabs, vectors=5, spins=spins, colours=colours, provenance="<&é")
    return vectors


@pytest.mark.parametrize(("spins", "colours"), [(4, 3), (2, 24)])
def test_another_reader_finds_the_records_that_quda_expects(spins, colours, path):
    vectors = write_quda(path, spins, colours)
    records = lyncs.records(path)
    assert [(name, record["begin"], record["end"]) for name, record in records.items()] == [
        ("scidac-private-file-xml", True, False),
        ("scidac-file-xml", False, True),
        ("scidac-private-record-xml", True, False),
        ("scidac-record-xml", False, False),
        ("scidac-binary-data", False, False),
        ("scidac-checksum", False, True),
    ]
    assert lyncs.xml(records["scidac-private-file-xml"]) == {
        "scidacFile": {"version": "1.1", "spacetime": "4", "dims": "4 2 6 8", "volfmt": "0"}
    }
    described = lyncs.xml(records["scidac-private-record-xml"])["scidacRecord"]
    assert described.pop("date").endswith("UTC")
    assert described == {
        "version": "1.1",
        "recordtype": "0",
        "datatype": f"QUDA_FNs{spins}Nc{colours}_ColorSpinorField",
        "precision": "F",
        "colors": str(colours),
        "spins": str(spins),
        "typesize": str(8 * spins * colours),
        "datacount": "5",
    }
    assert lyncs.xml(records["scidac-record-xml"])["info"]["provenance"] == "<&é"
    stored = lyncs.quda_vectors(path)
    np.testing.assert_array_equal(stored.reshape(vectors.shape), vectors)
    sums = lyncs.xml(records["scidac-checksum"])["scidacChecksum"]
    assert [int(sums[name], 16) for name in ("suma", "sumb")] == writers.scidac_sums(stored)


@pytest.mark.parametrize("grid", [(1, 1, 1, 1), (2, 1, 3, 2)])
def test_quda_vectors_read_back_on_any_grid(grid, path, thin_slabs):
    vectors = write_quda(path)
    file, parts = open_quda_vectors(path), []
    assert (file.dims, file.vectors, file.components) == (DIMS, 5, 12)
    for origin, extent in boxes(DIMS, grid):
        box, part = file.read(origin, extent)
        assert box.dtype == np.complex64
        np.testing.assert_array_equal(box, cut(vectors, origin, extent))
        parts.append(part)
    file.check_checksums(parts)


def double_precision_file(path, user_xml):
    stored = random_vectors().astype(">c16")
    description = (
        "<datatype>QUDA_DNs4Nc3_ColorSpinorField</datatype><precision>D</precision>"
        "<colors>3</colors><spins>4</spins><typesize>192</typesize><datacount>5</datacount>"
    )
    path.write_bytes(
        writers.record("scidac-private-file-xml", "<dims>4 2 6 8 </dims>")
        + writers.record("scidac-private-record-xml", description)
        + writers.record("scidac-record-xml", user_xml)
        + writers.record("scidac-binary-data", stored.tobytes())
        + writers.checksum_record(stored)
    )


def test_vectors_that_quda_saved_in_double_precision_are_read(path):
    double_precision_file(path, "<subset>full</subset><parity>full</parity>")
    np.testing.assert_array_equal(read_whole(open_quda_vectors(path)), random_vectors())


def test_vectors_of_one_parity_are_refused(path):
    double_precision_file(path, "<subset>parity</subset><parity>even</parity>")
    with pytest.raises(FormatError, match="one parity only"):
        open_quda_vectors(path)


def test_damaged_quda_vectors_are_refused(path):
    write_quda(path)
    content = bytearray(path.read_bytes())
    for length in (0, 100, 5000, len(content) - 100):
        path.write_bytes(content[:length])
        with pytest.raises(TruncatedError):
            open_quda_vectors(path)
    content[5000] ^= 1
    path.write_bytes(content)
    with pytest.raises(FormatError, match="its checksum is"):
        read_whole(open_quda_vectors(path))
    path.write_bytes(content.replace(b"<datacount>5", b"<datacount>9"))
    with pytest.raises(FormatError, match="the data record holds"):
        open_quda_vectors(path)


def test_gauge_and_vector_files_are_not_taken_for_each_other(path, sample_bytes):
    write_quda(path)
    with pytest.raises(FormatError, match="not a gauge field"):
        open_gauge(path)
    for variant in ("scidac", "nersc"):
        path.write_bytes(sample_bytes(variant))
        with pytest.raises(FormatError, match="not a QUDA vector file"):
            open_quda_vectors(path)


@pytest.mark.parametrize("fork", SPIN_ROTATIONS)
def test_the_spin_rotation_turns_our_gamma_matrices_into_the_forks(fork):
    rotation = SPIN_ROTATIONS[fork]
    np.testing.assert_allclose(rotation @ rotation.conj().T, np.eye(4), atol=1e-15)
    rotated = rotation @ gammas.DEGRAND_ROSSI @ rotation.conj().T
    np.testing.assert_allclose(rotated, gammas.FORKS[fork], atol=1e-15)


@pytest.mark.parametrize("fork", SPIN_ROTATIONS)
def test_each_ddalphaamg_vector_has_a_file_in_the_forks_basis(fork, tmp_path):
    vectors, paths = random_vectors(), ddalphaamg_file_names(tmp_path / "v", 5)
    write_ddalphaamg_vectors(paths, DIMS, np.split(vectors, [3, 4]), basis=fork)
    for number, expected in enumerate(np.moveaxis(vectors.reshape(-1, 5, 4, 3), 1, 0)):
        header, _, payload = (tmp_path / f"v.0{number}").read_bytes().partition(b"</header>\n")
        assert header.startswith(b"<header>\n")
        assert header.endswith(b"X: 4\nY: 2\nZ: 6\nT: 8\n")
        stored = np.frombuffer(payload, "<c16")
        np.testing.assert_allclose(stored, (SPIN_ROTATIONS[fork] @ expected).ravel(), atol=1e-14)


@pytest.mark.parametrize(
    ("stem", "vectors", "fork", "expected"),
    [
        ("/a b/" + "v" * 491, 24, "sbacchio", []),
        ("/a b/" + "v" * 491, 104, "sbacchio", ["under 500 bytes"]),
        ("/a\nb", 24, "mrottmann", ["one line"]),
        ("/v", 6, "sbacchio", ["multiple of 4 vectors, not 6"]),
    ],
    ids=["longest", "too long", "two lines", "count"],
)
def test_what_ddalphaamg_cannot_load_is_warned_of(stem, vectors, fork, expected):
    warnings = ddalphaamg_warnings(ddalphaamg_file_names(Path(stem), vectors), fork)
    for warning, part in zip(warnings, expected, strict=True):
        assert part in warning
