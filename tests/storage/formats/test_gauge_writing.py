import resource

import h5py
import numpy as np
import pytest

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.measure import survey
from mgsetup.storage.formats.write import WRITERS, write_gauge
from tests.storage.formats import lyncs, writers
from tests.storage.formats.fields import DIMS, field, plaquette, read_whole


def write(path, format, links=None):
    links = field() if links is None else links
    write_gauge(path, format, DIMS, np.split(links, [1, 4]), plaquette(field()))


@pytest.mark.parametrize("format", WRITERS)
def test_a_written_file_reads_back_exactly(format, path):
    write(path, format, np.asfortranarray(field()))
    file = open_gauge(path)
    assert (file.format, file.dims) == (format, DIMS)
    np.testing.assert_array_equal(read_whole(file), field())
    assert survey(file).plaquette == pytest.approx(plaquette(field()), abs=1e-14)
    with pytest.raises(FormatError, match="plaquette"):
        file.check_plaquette(plaquette(field()) + 1e-8)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("wrong", [field()[:7], field()[:, :5], np.tile(field(), (2,) + (1,) * 6)])
def test_a_failed_write_leaves_the_old_file(format, wrong, path):
    path.write_text("precious")
    with pytest.raises(ValueError, match=r"time slices|does not fit"):
        write(path, format, wrong)
    assert path.read_text() == "precious"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("format", WRITERS)
def test_a_disk_without_room_is_reported_with_the_name(format, path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (field().nbytes // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large") as caught:
            write(path, format)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.filename == str(path)
    assert not list(path.parent.iterdir())


def test_a_format_without_a_writer_is_refused(path):
    with pytest.raises(FormatError, match="only hdf5, ildg, nersc"):
        write(path, "qlua")


def test_native_files_carry_a_version_and_a_newer_one_is_refused(path):
    write(path, "hdf5")
    with h5py.File(path, "r+") as file:
        np.testing.assert_array_equal(file["gauge"], field())
        assert file.attrs["format_version"] == 1
        file.attrs["format_version"] = 2
    with pytest.raises(FormatError, match="format version 2"):
        open_gauge(path)


def test_another_reader_loads_our_ildg(path):
    write(path, "ildg")
    np.testing.assert_array_equal(lyncs.lime.load(str(path)), field())
    sums = lyncs.xml(lyncs.records(path)["scidac-checksum"])["scidacChecksum"]
    expected = writers.scidac_sums(field().astype(">c16"))
    assert [int(sums[name], 16) for name in ("suma", "sumb")] == expected


def test_the_nersc_header_describes_the_data(path):
    write(path, "nersc")
    text, _, payload = path.read_bytes().partition(b"END_HEADER\n")
    header = dict(line.split(" = ") for line in text.decode().splitlines()[1:])
    assert payload == field().astype(">c16").tobytes()
    assert int(header["CHECKSUM"], 16) == sum(np.frombuffer(payload, ">u4").tolist()) % 2**32
    assert float(header["LINK_TRACE"]) == pytest.approx(np.einsum("...ii", field()).real.mean() / 3)
