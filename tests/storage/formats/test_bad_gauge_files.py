import os
import struct
from contextlib import suppress

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mgsetup.storage.errors import FormatError, TruncatedError
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.measure import survey
from tests.storage.formats import writers
from tests.storage.formats.fields import DIMS, field, plaquette, random_su3, read_whole
from tests.storage.formats.writers import FORMATS

fuzz = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def refusal(path, dims=None):
    """The message with which the file is refused, on opening or on reading."""
    with pytest.raises(FormatError) as caught:
        survey(open_gauge(path, dims))
    assert str(caught.value).startswith(f"{path}: ")
    assert not isinstance(caught.value, TruncatedError)
    return str(caught.value).removeprefix(str(path))


def test_things_that_are_not_gauge_files(path, tmp_path):
    assert "no such file" in refusal(path)
    assert "not a regular file" in refusal(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(tmp_path / "pipe")
    path.write_text("kappa = 0.1356\n")
    assert "not a gauge file in a known format" in refusal(path)


@pytest.mark.parametrize("variant", FORMATS)
def test_a_truncated_file_is_refused_on_opening(variant, path, sample_bytes):
    content = sample_bytes(variant)
    for length in [0, 3, 7, 11, 20, 90, 150, 600, len(content) // 2, len(content) - 9]:
        path.write_bytes(content[:length])
        with pytest.raises(TruncatedError, match="truncated"):
            open_gauge(path)


def test_a_scidac_file_that_ends_before_its_checksum_is_truncated(path, sample_bytes):
    content = sample_bytes("scidac")
    path.write_bytes(content[: content.index(b"scidac-checksum") - 16])
    with pytest.raises(TruncatedError, match="before its SciDAC checksum"):
        open_gauge(path)


def test_a_file_that_shrinks_after_opening(path, sample_bytes):
    path.write_bytes(sample_bytes("milc"))
    file = open_gauge(path)
    os.truncate(path, 1000)
    with pytest.raises(TruncatedError):
        read_whole(file)


@pytest.mark.parametrize("chunks", [None, (1, 1, 4, 4, 4, 3, 3)])
def test_an_hdf5_dataset_that_was_never_filled_is_refused_on_opening(chunks, path):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("gauge", (512,) * 4 + (4, 3, 3), "c16", chunks=chunks)
        if chunks:
            dataset[0, 0, :4, :4] = 1
    with pytest.raises(TruncatedError, match="not all have been written"):
        open_gauge(path)


@pytest.mark.parametrize("variant", ["ildg", "scidac", "nersc", "milc", "pyquda"])
def test_the_checksum_sees_a_flipped_bit(variant, path, sample_bytes):
    content = bytearray(sample_bytes(variant))
    content[len(content) // 3] ^= 1
    path.write_bytes(content)
    assert "its checksum is" in refusal(path)


@pytest.mark.parametrize("variant", ["ddalphaamg", "openqcd", "hirep", "hdf5"])
def test_the_plaquette_sees_a_misplaced_link(variant, path, sample_bytes):
    content = bytearray(sample_bytes(variant))
    content[-144:] = content[-288:-144]
    path.write_bytes(content)
    assert "the header's plaquette is" in refusal(path)


def sizes(*numbers):
    return struct.pack(f"<{len(numbers)}i", *numbers)


@pytest.mark.parametrize(
    ("variant", "old", "new", "cause"),
    [
        ("nersc", b"DIMENSION_3 = 6", b"DIMENSION_3 = six", "DIMENSION_3 = 'SIX' is not a whole"),
        ("nersc", b"DIMENSION_3 = 6", b"DIMENSION_3 = -6", "sizes 4x2x-6x8 are not four numbers"),
        ("nersc", b"DIMENSION_3 = 6", b"DIMENSION_3 = 3", "too long"),
        ("nersc", b"DIMENSION_3 = 6", b"", "lacks DIMENSION_3"),
        ("nersc", b"SU3", b"SU2", "an SU(2) gauge field"),
        ("nersc", b"4D_SU3", b"5D_SU3", "DATATYPE is"),
        ("nersc", b"IEEE64BIG", b"VAX", "FLOATING_POINT = 'VAX'"),
        ("nersc", b"CHECKSUM = ", b"CHECKSUM = g", "not a 32-bit hexadecimal"),
        ("nersc", b"PLAQUETTE = 0", b"PLAQUETTE = 1", "the header's plaquette is 1."),
        ("nersc", b"PLAQUETTE = 0", b"PLAQUETTE = x", "is not a number"),
        ("nersc", b"END_HEADER", b"", "no END_HEADER"),
        ("ildg", b"su3gauge", b"su2gauge", "an SU(2) gauge field"),
        ("ildg", b"<lt>8", b"<lt>9", "a 4x2x6x9 lattice needs 248832 bytes"),
        ("ildg", b">64<", b">16<", "precision '16'"),
        ("ildg", b"plaquette = 0", b"plaquette = 1", "the header's plaquette is 1."),
        ("scidac", b"<volfmt>0", b"<volfmt>2", "multi-file volume"),
        ("scidac", b"<colors>3", b"<colors>4", "an SU(4) gauge field"),
        (
            "scidac-grid",
            b"LorentzVector4_ColourMatrix3",
            b"SpinVector4_ColourVector3   ",
            "not a gauge field",
        ),
        (
            "scidac-grid",
            b"LorentzVector4_ColourMatrix3",
            b"ColourMatrix3".ljust(28),
            "not a gauge field",
        ),
        ("ildg-grid", b"<elem>8", b"<elem>4", "the Grid header says 4x2x6x4"),
        ("ildg-grid", b"<plaquette>0", b"<plaquette>1", "the header's plaquette is 1."),
        ("ildg", b"su3gauge", b"sp4gauge", "an Sp(4) gauge field"),
        ("nersc", b"CREATOR", b"BOUNDARY_2 = Gparity\nCREATOR", "G-parity boundaries in y"),
        ("milc", sizes(20103), sizes(53546), "format of 1996"),
        ("fermilab-little", sizes(4, 72), sizes(4, 288), "not a gauge field"),
        ("fermilab-little", sizes(8, 0), sizes(8, 1), "order of the nodes"),
        ("milc", bytes(59) + sizes(0), bytes(59) + sizes(1), "order of the nodes"),
        ("ddalphaamg", sizes(8, 6, 2, 4), sizes(8, 2, 6, 4), "as an openQCD one"),
    ],
)
def test_a_bad_header_is_refused_by_name(variant, old, new, cause, path, sample_bytes):
    path.write_bytes(sample_bytes(variant).replace(old, new, 1))
    assert cause in refusal(path)


@pytest.mark.parametrize(
    ("variant", "old", "new"),
    [
        ("nersc", b"DIMENSION_4 = 8", b"DIMENSION_4 = 65536"),
        ("milc", sizes(4, 2, 6, 8), sizes(*[65536] * 4)),
        ("openqcd", sizes(8, 4, 2, 6), sizes(*[65536] * 4)),
        ("ildg", struct.pack(">Q", 384 * 576), struct.pack(">Q", 2**63)),
    ],
)
def test_a_header_that_promises_too_much_is_refused_on_opening(
    variant, old, new, path, sample_bytes
):
    path.write_bytes(sample_bytes(variant).replace(old, new, 1))
    with pytest.raises(TruncatedError, match="promises"):
        open_gauge(path)


def test_given_sizes_must_agree_with_the_file(path, sample_bytes):
    path.write_bytes(sample_bytes("milc"))
    assert "is 4x2x6x8, not 8x6x2x4 as given" in refusal(path, DIMS[::-1])


def test_su2_is_recognised_with_no_header(path):
    links = np.tile([[0.6, 0.8j], [0.8j, 0.6]], (6**4, 4, 1, 1))
    path.write_bytes(writers.record("ildg-binary-data", links.astype(">c16").tobytes()))
    assert "SU(2)" in refusal(path)
    assert "SU(2)" in refusal(path, (6, 6, 4, 4))  # As many bytes as SU(3) would need.


@pytest.mark.parametrize("colours", [2, 4, 6])
@pytest.mark.parametrize("rough", [True, False])
@pytest.mark.parametrize("variant", ["nersc", "scidac-grid", "milc", "hirep", "ddalphaamg"])
def test_another_group_is_named_although_the_header_says_su3(variant, rough, colours, path):
    noise = np.random.default_rng(1).normal(size=(2, 2, 2, 2, 4, colours, 2 * colours))
    links = np.linalg.qr(np.eye(colours) + rough * noise.view(complex))[0]
    writers.VARIANTS[variant][0](path, links)
    assert f"an SU({colours}) gauge field" in refusal(path)


@pytest.mark.parametrize("axes", ["x", "z", "xyz"])
@pytest.mark.parametrize("variant", ["nersc", "scidac-grid", "ildg-gzipped"])
def test_g_parity_is_seen_in_the_links_and_cannot_be_overruled(variant, axes, path):
    writers.VARIANTS[variant][0](path, field((4, 4, 6, 8), conjugated=axes))
    with pytest.raises(FormatError, match=f"G-parity boundaries in {', '.join(axes)};"):
        open_gauge(path, trust_links=True)


def test_a_random_field_is_not_taken_for_g_parity(path):
    for seed in range(20):
        links = random_su3(np.random.default_rng(seed), (4, 4, 4, 4, 4), 3.0)
        path.write_bytes(writers.record("ildg-binary-data", links.astype(">c16").tobytes()))
        assert open_gauge(path, (4, 4, 4, 4)).format == "ildg"


def test_every_part_of_a_multi_file_is_named_as_one(path):
    ranks, part = np.arange(384, dtype=">u4"), path.with_name(f"{path.name}.vol0000")
    part.write_bytes(
        writers.record("scidac-sitelist", ranks.tobytes())
        + writers.record("scidac-binary-data", field().astype(">c8").tobytes())
    )
    for arguments in [(part,), (part, DIMS), (path,)]:
        assert "multi-file volume" in refusal(*arguments)


@pytest.mark.parametrize(
    ("datasets", "cause"),
    [
        ({"links": np.zeros(3)}, "no complex dataset 'gauge'"),
        ({"gauge": np.ones((2, 2, 2, 2, 4, 3, 3))}, "holds float64, not complex"),
        ({"gauge": np.ones((4, 2, 2, 2, 2, 3, 3), complex)}, "has shape (4, 2, 2, 2, 2, 3, 3)"),
        ({"gauge": np.ones((2, 2, 2, 2, 4, 2, 2), complex)}, "an SU(2) gauge field"),
        ({"gauge": np.ones((2, 0, 2, 2, 4, 3, 3), complex)}, "are not four numbers"),
        ({"gauge": np.dtype(complex)}, "no complex dataset 'gauge'"),
        ({"gauge": 1j}, "has shape ()"),
        (dict.fromkeys("ab", np.ones((2, 2, 2, 2, 4, 3, 3), complex)), "several gauge fields"),
        ({f"u/{n}": np.ones((n + 1, 2, 2, 2, 3, 3), complex) for n in range(4)}, "different sizes"),
    ],
)
def test_an_hdf5_file_without_one_su3_field(datasets, cause, path):
    with h5py.File(path, "w") as file:
        file.update(datasets)
    assert cause in refusal(path)


@pytest.mark.parametrize("number", [np.nan, np.inf])
@pytest.mark.parametrize("variant", ["milc", "qdpxx", "qlua"])
def test_links_that_are_not_finite(variant, number, path):
    links = field()
    links[3, 2, 1, 0, 2, 1, 1] = number
    writers.VARIANTS[variant][0](path, links)
    assert "not finite" in refusal(path)


@pytest.mark.parametrize("owner", ["/", "gauge"])
def test_the_plaquette_is_checked_to_the_digits_it_has(owner, path):
    def accepts(stated, measured):
        with h5py.File(path, "w") as file:
            file["gauge"] = field((2, 2, 2, 2))
            file[owner].attrs["plaquette"] = stated
        with suppress(FormatError):
            open_gauge(path).check_plaquette(measured)
            return True
        return False

    exact = plaquette(field())
    assert accepts(exact, exact + 1e-12)
    assert not accepts(exact, exact + 1e-8)
    assert not accepts(exact, np.nan)
    assert accepts(np.float32(exact), exact)
    assert accepts([exact], exact)
    assert accepts(np.bytes_("0.59243"), 0.592436)
    assert not accepts("0.59243", 0.59245)
    assert not accepts(0.6, 0.59243)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("variant", FORMATS)
@fuzz
@given(data=st.data())
def test_a_mangled_header_is_read_or_refused_by_name(variant, data, path, sample_bytes):
    content = bytearray(sample_bytes(variant))
    header = {"ddalphaamg": 24, "openqcd": 24, "milc": 96, "nersc": 240}.get(variant, 800)
    if content.startswith(b"\x89HDF"):
        header = 2048
    tokens = [b"-1", b"0", b"9" * 30, b"1e999", b"nan", b"\n", b"=", b"<", b"\xff" * 4, bytes(4)]
    edits = st.tuples(
        st.integers(0, header), st.binary(min_size=1, max_size=4) | st.sampled_from(tokens)
    )
    for position, new in data.draw(st.lists(edits, min_size=1, max_size=3)):
        content[position : position + len(new)] = new
    path.write_bytes(content)
    try:
        file = open_gauge(path)
        survey(file)
    except FormatError as error:
        assert str(error).startswith(f"{path}: ")
    else:
        assert 288 * np.prod(file.dims) <= len(content)


@pytest.mark.parametrize(
    "magic", [b"", b"\x45\x67\x89\xab", b"BEGIN_HEADER\n", b"\x87N\0\0", b"\x89HDF\r\n\x1a\n"]
)
@fuzz
@given(rest=st.binary(max_size=300))
def test_noise_behind_a_magic_number_is_refused(magic, rest, path):
    path.write_bytes(magic + rest)
    with pytest.raises(FormatError):
        open_gauge(path)
