"""`inspect`, `diff` and the report's curves, on folders with measurements."""

import shutil
from functools import partial
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from matplotlib.figure import Figure

from mgsetup.config.setup import Setup
from mgsetup.report import correlator_plots
from mgsetup.report.effective_mass import effective_mass, jackknife
from mgsetup.report.locate import open_view
from mgsetup.report.results import campaign_at
from mgsetup.report.tables import MOST_RESULT_ROWS, stage_table
from mgsetup.report.view import read_view
from tests.report.measured import HADRONS, NOISE
from tests.support.case import call, flip_bit, result_of

SAVING = f"measure-{NOISE['name']}"


@pytest.fixture
def drawn(monkeypatch):
    """The values and errors of each chart's curves, by title and label."""
    charts = {}

    def record(title, caption, draw):
        draw(axes := Figure().add_subplot())
        charts[title] = {}
        for each in axes.containers:
            points, _, [bars] = each.lines
            errors = [np.ptp(bar[:, 1]) / 2 if len(bar) else np.nan for bar in bars.get_segments()]
            charts[title][each.get_label()] = points.get_ydata().astype(float), errors

    monkeypatch.setattr(correlator_plots, "chart", record)
    return charts


def test_each_curve_of_a_set_up_is_the_one_that_it_names(measured, drawn):
    _, notes = correlator_plots.setup_correlator_charts(read_view(measured.folder))
    assert notes == ["The plots show 9 of 21 correlators; mgsetup collect gives them all."]
    for title, label, stage, name, momentum, form in [
        ("mesons", "gamma5", "", "gamma5", 0, "cosh"),
        ("baryons", "nucleon", "", "nucleon", 0, "log"),
        ("gammaX by mass", "kappa 0.12", "@3", "gammaX", 0, "cosh"),
        ("gammaX by momentum", "p = (0, 0, 0)", "", "gammaX", 1, "cosh"),
    ]:
        mean = measured.array(f"measure-hadrons{stage}", name)[:, momentum].mean(axis=0).real
        np.testing.assert_allclose(drawn[f"Correlators: hadrons, {title}"][label][0], abs(mean))
        masses, _ = drawn[f"Effective masses: hadrons, {title}"][label]
        np.testing.assert_allclose(masses, effective_mass(mean, form))


def test_errors_count_configurations_and_not_sources(campaign, drawn, tmp_path):
    result_of("collect", campaign.output, tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as file:
        samples = file["h/gamma5"][:, 0, :, 0].real.mean(axis=1)
    _, [note] = correlator_plots.ensemble_correlator_charts(campaign_at(campaign.output))
    assert "leave out 1 configuration, first cfg_7" in note
    expected = samples.mean(axis=0), samples.std(axis=0, ddof=1) / 2
    np.testing.assert_allclose(drawn["Correlators: h, mesons"]["gamma5"], expected)
    masses = [effective_mass(np.delete(samples, n, 0).mean(axis=0), "cosh") for n in range(4)]
    _, errors = drawn["Effective masses: h, mesons"]["gamma5"]
    np.testing.assert_allclose(errors, np.sqrt(3) * np.std(masses, axis=0))


def test_damaged_numbers_are_not_plotted(copy, drawn):
    flip_bit(copy.data_file("measure-hadrons@3"), 0)
    _, [_, note] = correlator_plots.setup_correlator_charts(read_view(copy.folder))
    assert note.startswith("measure-hadrons@3 is not plotted")
    assert list(drawn["Correlators: hadrons, gammaX by mass"]) == ["kappa 0.11", "kappa 0.125"]


@pytest.mark.parametrize("tables", [5, 64])
def test_long_lists_give_few_curves(tables):
    table = {"correlators": ["mesons", "baryons"], "momenta": [[n, 0, 0] for n in range(50)]}
    measure = [{"name": f"t{n}", **table} for n in range(tables)]
    setup = Setup(action={"mass": [n / 10 for n in range(20)]}, measure=measure)
    panels = correlator_plots.panels_of(setup)
    assert (len(panels), max(len(each.curves) for each in panels)) == (8, 6)
    assert len({curve.table for each in panels for curve in each.curves.values()}) == min(tables, 8)


def test_a_long_table_of_stages_keeps_what_needs_attention(copy):
    copy.set(measure=[HADRONS, *({"name": f"t{n}"} for n in range(20))])
    table = stage_table(open_view(copy.file), MOST_RESULT_ROWS)
    assert table.title == "Stages, without 23 measurements"
    assert {row[1] for row in table.rows if row[0].startswith("measure")} == {"missing"}


def test_any_path_in_a_measurement_can_be_inspected(copy):
    stage = result_of("inspect", copy.folder / "measure-hadrons@2")
    assert (stage["state"], stage["arrays"]["nucleon"]["shape"]) == ("done", [2, 2, 8])
    assert result_of("inspect", copy.data_file("measure-hadrons@2")) == stage
    saved = next((copy.folder / SAVING).glob("*-propagator"))
    part = result_of("inspect", saved)
    assert (part["state"], part["arrays"]["propagator"]["shape"][4]) == ("done", 4)
    sizes = [file.stat().st_size for file in copy.folder.rglob("*.h5")]
    assert result_of("inspect", copy.folder)["bytes"] == sum(sizes)

    earlier = copy.directory("measure-hadrons")
    copy.run(measure=[NOISE])
    assert result_of("inspect", earlier)["state"] == "stale"
    shutil.rmtree(copy.directory(SAVING))
    assert result_of("inspect", copy.folder / SAVING)["state"] == "partial"
    assert "unfinished" in call("inspect", copy.folder)[1]


def test_diff_names_the_settings_of_tables(measured, copy):
    copy.set(measure=[HADRONS | {"tolerance": 1e-6}, NOISE])
    settings = result_of("diff", measured.folder, copy.file)["settings"]
    assert settings == {"measure-hadrons tolerance": [1e-8, 1e-6]}


def test_a_folder_without_fields(campaign):
    found = result_of("inspect", campaign.folder(8))
    assert found["state"] == "verified"
    assert {each["state"] for each in found["stages"][:-2]} == {"dropped"}
    for each in found["stages"]:
        assert call("inspect", campaign.folder(8) / each["name"])[0] == 0
    status, text, _ = call("diff", campaign.folder(8), campaign.folder(9))
    assert (status, "null-0 of A is dropped" in text) == (0, True)


@pytest.mark.parametrize(("boundary", "form"), [("periodic", "cosh"), ("open", "log")])
def test_a_mesons_effective_mass_suits_the_boundary(boundary, form):
    action = {"kappa": 0.12, "time_boundary": boundary}
    setup = Setup.model_validate({"action": action, "measure": [{"name": "m"}]})
    assert [panel.form for panel in correlator_plots.panels_of(setup)] == [form]


def test_sources_count_only_up_to_an_open_boundary():
    starts, times = np.array([1, 4]), np.arange(8)
    values = np.where(starts[:, None] + times < 7, np.exp(-0.5 * times), 0)[:, None]
    result = SimpleNamespace(read=lambda *_: (values, np.outer(starts, [0, 0, 0, 1])))
    setup = Setup.model_validate({"action": {"kappa": 0.12, "time_boundary": "open"}})
    curve = correlator_plots.Curve("m", "gamma5")
    [mean] = correlator_plots._averaged(setup, [curve], {("m", 0): result}).values()
    short = np.where(times < 2, mean, np.nan)
    masses, errors = jackknife(np.array([mean, mean, short]), partial(effective_mass, form="log"))
    np.testing.assert_allclose([masses, errors], [[0.5] * 4, [0] * 4], atol=1e-12)
