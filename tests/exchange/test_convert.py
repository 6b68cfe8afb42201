import signal

import numpy as np
import pytest

from mgsetup.cli import main
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.write import WRITERS
from tests.storage.formats import writers
from tests.storage.formats.command import fails, succeeds
from tests.storage.formats.fields import DIMS, field, plaquette, read_whole


@pytest.mark.parametrize(
    ("source", "name", "format"),
    [
        ("openqcd", "a.h5", "hdf5"),
        ("qlua", "new folder/b.LIME", "ildg"),
        ("hdf5", "c.nersc", "nersc"),
        ("hirep-gzipped", "e.h5", "hdf5"),
        ("nersc", "d.ddamg", "ddalphaamg"),
    ],
)
def test_the_ending_picks_the_format(source, name, format, path, sample_bytes, capsys):
    path.write_bytes(sample_bytes(source))
    out = path.parent / name
    assert succeeds(capsys, "convert", path, out) == {
        "path": str(out),
        "source_format": source.split("-")[0],
        "format": format,
        "dims": list(DIMS),
        "plaquette": pytest.approx(plaquette(field())),
        "time_sign_removed": False,
        "overruled": {},
    }
    assert open_gauge(out).format == format
    np.testing.assert_array_equal(read_whole(open_gauge(out)), field())


@pytest.mark.parametrize("format", WRITERS)
def test_a_built_in_time_sign_is_taken_out(format, path, thin_slabs, capsys):
    signed, out = field(), path.with_name("cfg.1000")
    signed[-1, :, :, :, 3] *= -1
    writers.ildg(path, signed)
    assert "give --format" in fails(capsys, "convert", path, out)
    assert succeeds(capsys, "convert", path, out, "--format", format)["time_sign_removed"]
    np.testing.assert_array_equal(read_whole(open_gauge(out)), field())


def test_sizes_can_be_given(path, capsys):
    path.write_bytes(writers.record("ildg-binary-data", field().astype(">c16").tobytes()))
    out = path.with_name("out.h5")
    assert "--dims" in fails(capsys, "convert", path, out)
    assert "on 4x2x6x8; give" in fails(capsys, "convert", path, out, "--dims", "8x4x2x6")
    assert succeeds(capsys, "convert", path, out, "--dims", "4x2x6x8")["dims"] == list(DIMS)


def test_a_file_is_replaced_only_when_asked(path, sample_bytes, capsys):
    path.write_bytes(sample_bytes("ildg"))
    (other := path.with_name("other")).write_text("precious")
    onto_other = ["convert", path, other, "--format", "nersc"]
    assert "--force" in fails(capsys, *onto_other)
    assert other.read_text() == "precious"
    succeeds(capsys, *onto_other, "--force")
    assert open_gauge(other).format == "nersc"
    np.testing.assert_array_equal(read_whole(open_gauge(other)), field())
    into_folder = ["convert", path, path.parent, "--format", "hdf5", "--force"]
    assert "not a regular file" in fails(capsys, *into_folder)
    assert str(path) in fails(capsys, "convert", path, path / "under a file.h5")


@pytest.mark.parametrize(
    ("factor", "length", "cause"),
    [(1.01, None, "not unitary"), (np.nan, None, "not finite"), (1, 9999, "truncated")],
)
def test_bad_input_leaves_the_old_output(factor, length, cause, path, capsys):
    links, out = field(), path.with_name("out.h5")
    links[1, 1, 1, 1, 1] *= factor
    writers.milc(path, links)
    path.write_bytes(path.read_bytes()[:length])
    out.write_text("precious")
    assert cause in fails(capsys, "convert", path, out, "--force")
    assert out.read_text() == "precious"
    assert set(path.parent.iterdir()) == {path, out}


def test_sigterm_leaves_no_part_of_the_output(path, sample_bytes, monkeypatch):
    path.write_bytes(sample_bytes("ildg"))
    monkeypatch.setattr("os.fsync", lambda descriptor: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        main(["convert", str(path), str(path.with_name("out.h5"))])
    assert list(path.parent.iterdir()) == [path]
