import json
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.measure import measure, survey
from tests.storage.formats import writers
from tests.storage.formats.fields import (
    DIMS,
    boxes,
    cut,
    field,
    plaquette,
    read_whole,
    real_file,
    unit_field,
)
from tests.storage.formats.writers import FORMATS, VARIANTS


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_is_recognised_and_read(variant, path, sample_bytes):
    path.write_bytes(sample_bytes(variant))
    file = open_gauge(path)
    assert (file.format, file.dims) == (variant.split("-")[0], DIMS)
    links = read_whole(file)
    assert links.dtype == np.complex128
    np.testing.assert_allclose(links, field(), rtol=0, atol=VARIANTS[variant][1])
    assert survey(file).plaquette == pytest.approx(plaquette(links), abs=1e-14)


@pytest.mark.parametrize("grid", [(2, 1, 1, 1), (1, 2, 1, 2), (1, 1, 2, 1), (4, 1, 3, 2)])
@pytest.mark.parametrize(
    "variant", [*FORMATS, "qlua-time-first", "openqcd-gzipped", "pyquda-gzipped"]
)
def test_ranks_read_their_boxes_and_share_the_checksum(
    variant, grid, path, sample_bytes, thin_slabs
):
    path.write_bytes(sample_bytes(variant))
    file = pickle.loads(pickle.dumps(open_gauge(path)))
    whole, parts = read_whole(file), []
    for origin, extent in boxes(DIMS, grid):
        links, part = file.read(origin, extent)
        np.testing.assert_array_equal(links, cut(whole, origin, extent))
        parts.append(pickle.loads(pickle.dumps(part)))
    file.check_checksums(reversed(parts))


@pytest.mark.parametrize("variant", FORMATS)
def test_reading_a_box_takes_little_more_memory_than_the_box(variant, path, thin_slabs):
    dims = (4, 4, 4, 32)
    VARIANTS[variant][0](path, field(dims))
    file = open_gauge(path)
    tracemalloc.start()
    links, _ = file.read((0, 0, 2, 0), (4, 4, 2, 32))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * links.nbytes


def test_a_box_outside_the_lattice_is_refused(path, sample_bytes):
    path.write_bytes(sample_bytes("nersc"))
    with pytest.raises(ValueError, match="leaves 4x2x6x8"):
        open_gauge(path).read((2, 0, 0, 0), (4, 2, 6, 8))


@pytest.mark.parametrize("dims", [(3, 1, 5, 3), (1, 1, 1, 1)])
@pytest.mark.parametrize("variant", ["ildg", "nersc", "milc", "ddalphaamg", "hdf5", "pyquda"])
def test_odd_extents(variant, dims, path):
    VARIANTS[variant][0](path, field(dims))
    assert survey(open_gauge(path)).plaquette == pytest.approx(plaquette(field(dims)), abs=1e-6)


@pytest.mark.parametrize("gauge_spread", [1.0, 0.0])
@pytest.mark.parametrize("variant", ["ddalphaamg", "openqcd"])
def test_look_alikes_are_told_apart_on_a_symmetric_lattice(variant, gauge_spread, path):
    links = field((4, 4, 4, 4), gauge_spread)
    VARIANTS[variant][0](path, links)
    np.testing.assert_array_equal(read_whole(open_gauge(path)), links)


@pytest.mark.parametrize("variant", ["qlua", "qlua-time-first"])
def test_the_plaquette_gives_the_qlua_axis_order_on_a_symmetric_lattice(variant, path):
    VARIANTS[variant][0](path, field((4, 4, 4, 4)))
    np.testing.assert_array_equal(read_whole(open_gauge(path)), field((4, 4, 4, 4)))


@pytest.mark.parametrize("variant", ["ddalphaamg", "openqcd", "qlua", "qlua-time-first"])
def test_an_ambiguous_layout_asks_for_the_sizes(variant, path):
    VARIANTS[variant][0](path, unit_field())
    with pytest.raises(FormatError, match="give its lattice sizes"):
        open_gauge(path)
    file = open_gauge(path, DIMS)
    assert (file.format, file.dims) == (variant.split("-")[0], DIMS)


@pytest.mark.parametrize("dtype", [">c8", ">c16"])
def test_a_file_with_no_sizes_asks_for_them(dtype, path):
    path.write_bytes(writers.record("ildg-binary-data", field().astype(dtype).tobytes()))
    with pytest.raises(FormatError, match=r"384 sites.*give its lattice sizes"):
        open_gauge(path)
    np.testing.assert_array_equal(read_whole(open_gauge(path, DIMS)), field().astype(dtype))
    for wrong_time in (4, 16):  # These would fit the record in the other precision.
        with pytest.raises(FormatError, match="the data record holds"):
            open_gauge(path, (*DIMS[:3], wrong_time))


def test_a_newline_after_the_last_lime_record_is_harmless(path, sample_bytes):
    path.write_bytes(sample_bytes("ildg") + b"\n")
    np.testing.assert_array_equal(read_whole(open_gauge(path)), field())


def test_survey_finds_the_built_in_time_sign_and_the_unitarity_defect(path, thin_slabs):
    links = field()
    writers.native(path, links)
    plain = survey(open_gauge(path))
    assert not plain.time_sign_built_in
    assert plain.unitarity_defect < 1e-13
    links[-1, :, :, :, 3] *= -1
    links[2, 1, 0, 3, 1] *= 1.1
    writers.native(path, links)
    found = measure(open_gauge(path))
    assert found.time_sign_built_in
    assert found.unitarity_defect == pytest.approx(0.21)
    assert found.determinant_defect == pytest.approx(0.331)
    assert found.plaquette == pytest.approx(plaquette(links), abs=1e-14)


def test_h5py_loads_only_for_hdf5_files(path, sample_bytes):
    path.write_bytes(sample_bytes("ildg"))
    program = (
        "import sys; from mgsetup.storage.formats.detect import open_gauge;"
        "from mgsetup.storage.formats.measure import survey;"
        "survey(open_gauge(sys.argv[1])); sys.exit('h5py' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, path], check=False).returncode == 0


def test_real_files_have_their_listed_plaquettes():
    for listed in json.loads(real_file("files.json").read_text()):
        name, dims = listed["file"], tuple(listed["dims"])
        if "su2" in name:
            with pytest.raises(FormatError, match=r"SU\(2\)"):
                open_gauge(real_file(name))
            continue
        file = open_gauge(real_file(name), dims if name == "latticeqcdjl_4x4.ildg" else None)
        found = survey(file)
        assert file.dims == dims, name
        assert found.plaquette == pytest.approx(listed["plaquette"], abs=1e-9), name
        assert found.unitarity_defect < 1e-6, name
        assert found.time_sign_built_in == (name == "quda_8x4.ildg"), name


@pytest.mark.parametrize(
    "name", ["milc_4x8.milc", "milc_4x8.openqcd", "milc_4x8.pyquda.h5", "milc_foreign_4x8.lime"]
)
def test_one_real_field_reads_alike_from_every_format(name):
    expected = read_whole(open_gauge(real_file("milc_4x8.h5")))
    np.testing.assert_array_equal(read_whole(open_gauge(real_file(name))), expected)
