"""Open boundaries, from the gauge file to the measurements."""

import numpy as np
import pytest

import mgsetup
from mgsetup.stages import gauge as gauge_stage
from tests.library.hierarchies import LEVELS, LINKS, SOURCES, residuals, twin_d
from tests.reference.wilson import opened
from tests.storage.formats import writers
from tests.storage.formats.fields import field, plaquette
from tests.support.case import ACTION, call, computed, result_of
from tests.support.engine import deviation

OPEN = {**ACTION, "time_boundary": "open", "cF": 1.2}
TWIN = {**ACTION, "mu": 0, "open_ends": (1.2, 1.2), "links": opened(LINKS)}
INSIDE = SOURCES * np.array([0, 1, 1, 1, 1, 1, 1, 0]).reshape(8, 1, 1, 1, 1, 1)


@pytest.fixture
def case(case):
    case.write_gauge(opened(case.links))
    return case.set(action=OPEN)


@pytest.mark.parametrize("dims", [(4, 2, 6, 8), (4, 4, 4, 4), (8, 8, 8, 8)])
def test_an_openqcd_file_is_recognised_and_converts(tmp_path, dims):
    writers.openqcd(path := tmp_path / "field", links := opened(field(dims)))
    result_of("convert", path, tmp_path / "field.ildg")
    for file, format in ((path, "openqcd"), (tmp_path / "field.ildg", "ildg")):
        found = result_of("inspect", file)
        assert (found["format"], found["open_boundary"]) == (format, True)
        assert found["plaquette"] == pytest.approx(plaquette(links), rel=1e-12)
        assert found["unitarity_defect"] < 1e-13


@pytest.mark.parametrize("preview_bytes", [0, gauge_stage.PREVIEW_BYTES])
def test_a_mismatch_is_refused_by_cause(case, monkeypatch, preview_bytes):
    def refusal():
        status, _, message = call("plan", case.file)
        assert status == 2 and message.strip().endswith(case.fails())
        return message

    monkeypatch.setattr(gauge_stage, "PREVIEW_BYTES", preview_bytes)
    assert call("plan", case.file)[0] == 0
    case.set(action=ACTION)
    assert 'set time_boundary = "open"' in refusal()
    case.set(action=OPEN).write_gauge(LINKS)
    assert "the gauge field is periodic" in refusal()


def test_a_stored_field_does_not_serve_the_other_boundary(case):
    case.run()
    assert 'set time_boundary = "open"' in case.set(action=ACTION).fails()
    assert computed(case.run(action=OPEN)) == []


@pytest.mark.parametrize("zeroed", [np.s_[-1, 0, 0, 0, 3], np.s_[-1], np.s_[-2:, :, :, :, 3]])
def test_other_zero_links_are_damage(case, zeroed):
    links = LINKS.copy()
    links[zeroed] = 0
    case.write_gauge(links)
    assert "some links are zero" in case.fails()


@pytest.mark.parametrize("more", [{"effort": 3}, {"method": "cg", "coarsening": "direct"}])
def test_blocks_within_the_boundary_have_a_sound_basis(case, more):
    levels = [{"block": [2, 2, 2, 1], "vectors": 6}, {"block": [1, 1, 1, 1], "vectors": 4}]
    case.run(level=levels, action={**OPEN, "stout_steps": 1, "stout_weight": 0.1}, **more)
    vectors = abs(case.array("null-0", "vectors"))
    assert 1e-7 < vectors[[0, -1]].mean() / vectors.mean() < 1e-4
    assert result_of("solve", case.folder)["residual"] < 1e-10


def test_sources_keep_off_the_boundary(case):
    walls = {"name": "walls", "source": "wall", "count": 6, "tolerance": 1e-3}
    noise = {"name": "noise", "source": "noise", "dilution": [], "save": True}
    case.run(measure=[walls, noise])
    times = case.array("measure-walls", "position")[:, 3]
    assert sorted(times) == [1, 2, 3, 4, 5, 6]
    for time, values in zip(times, case.array("measure-walls", "gamma5")[:, 0], strict=True):
        assert list(np.flatnonzero(np.roll(values, time) == 0)) == [0, 7]
    [saved] = case.saved("noise")
    assert not saved["source"][[0, -1]].any() and saved["source"][1:-1].all()
    assert call("report", case.folder)[0] == 0
    exported = result_of("export", case.folder, case.folder / "v", "--format", "quda")
    assert any("open boundaries" in line and "cF" in line for line in exported["warnings"])
    exported = result_of("export", case.folder, case.folder / "p", "--format", "usqcd")
    assert any("cannot express open boundaries;" in line for line in exported["warnings"])

    status, _, message = call("solve", case.folder, "--source", "point")
    assert status == 2 and "t from 1 to 6" in message
    assert "open boundary" in case.set(measure=[{"name": "m", "positions": [0, 0, 0, 7]}]).fails()
    case.write_source(SOURCES[0])
    case.set(measure=[{"name": "m", "source": "file", "file": "source.h5"}])
    status, _, message = call(*case.command)
    assert status == 2 and "source.h5 is not zero on the open boundary" in message


def test_the_library_keeps_fields_off_the_boundary():
    multigrid = mgsetup.build({"action": OPEN, "level": LEVELS}, gauge=opened(LINKS))
    assert deviation(multigrid.apply(SOURCES) / 0.26, twin_d(INSIDE, **TWIN)) < 1e-13
    for options in ({"guess": SOURCES}, {"dagger": True}, {"solver": "krylov"}):
        found = multigrid.invert(INSIDE, **options).field
        image = twin_d(found, dagger="dagger" in options, **TWIN)
        assert residuals(image, INSIDE).max() < 1e-10 and not found[:, [0, -1]].any()
    with pytest.raises(mgsetup.InputError, match="not zero on the open boundary"):
        multigrid.invert(SOURCES)
    with pytest.raises(mgsetup.InputError, match="the gauge field is periodic"):
        multigrid.update(LINKS)
    multigrid.update(LINKS, action={"time_boundary": "antiperiodic", "cF": 1.0})
    assert deviation(multigrid.apply(SOURCES) / 0.26, twin_d(SOURCES, **ACTION, mu=0)) < 1e-13
