import numpy as np
import pytest
from markdown_it import MarkdownIt

from mgsetup.report.ensemble import QUANTITIES, trend_of
from mgsetup.report.ensemble_plots import positions
from mgsetup.report.summary import MOST_ROWS, ensemble_markdown, setup_markdown
from tests.report.conftest import MARKUP
from tests.support.case import STAGES, call, result_of

ITERATIONS, PLAQUETTE, SECONDS, _ = QUANTITIES


def outliers(quantity, values):
    return trend_of(quantity, dict(enumerate(values))).outliers


def cells(markdown):
    """The text of every table cell, once rendered. None of it may have become markup."""
    tokens = MarkdownIt().enable("table").parse(markdown)
    inside = [tokens[n + 1].children for n, token in enumerate(tokens) if token.type == "td_open"]
    assert {part.type for parts in inside for part in parts} == {"text"}
    return ["".join(part.content for part in parts) for parts in inside]


def test_rows_and_outliers(ensemble):
    found = result_of("inspect", ensemble)
    assert found["counts"] == {"done": 148, "failed": 1, "waiting": 1}
    marked = {c["name"]: c["outliers"] for c in found["configurations"] if c["outliers"]}
    assert marked == {"cfg_1070": ["iterations high"], "cfg_1200": ["plaquette low"]}
    lines = call("inspect", ensemble)[1].splitlines()
    assert sum(line.startswith("cfg_") for line in lines) == 150
    assert [line.split()[0] for line in lines if "OUTLIER" in line] == list(marked)


@pytest.mark.parametrize("more", ["", "[ensemble]\nretries = 1"])
def test_ensemble_file_stands_for_its_folder(ensemble, more):
    file = ensemble.with_name("ensemble.toml")
    file.write_text(f'gauge = "cfg_*.h5"\n[action]\nkappa = 0.13\n{more}')
    assert result_of("inspect", file) == result_of("inspect", ensemble)


def test_ordinary_scatter_is_no_outlier():
    assert not outliers(PLAQUETTE, np.random.default_rng(0).normal(0.59, 1e-4, 1000))
    assert not outliers(ITERATIONS, [18] * 50 + [19, 20, 9])
    assert not outliers(SECONDS, [2.0] * 50 + [2.5])
    assert not outliers(ITERATIONS, [18, 18, 18, 90])


def test_many_outliers_do_not_hide_each_other():
    assert outliers(ITERATIONS, [40] * 3 + [18] * 7) == dict.fromkeys(range(3), "high")


def test_trend_axis():
    assert positions(["b6.0_10", "b6.0_30"]) == ("configuration", [10, 30])
    assert positions(["a-10", "a-20", "b-10"]) == ("row of the table", [1, 2, 3])
    assert positions(["cold", "cfg_7"]) == ("row of the table", [1, 2])


def test_ensemble_markdown_is_bounded_and_keeps_text_as_text(ensemble):
    found = cells(ensemble_markdown(ensemble))
    assert f"{MARKUP} x" in found
    assert "OUTLIER: iterations high" in found
    assert sum(cell.startswith("cfg_") for cell in found) == 3 + MOST_ROWS


def test_setup_markdown(case):
    moved = case.folder.rename(case.folder.with_name(MARKUP))
    assert {str(moved), *STAGES} <= set(cells(setup_markdown(moved)))
