"""The report, loaded from its file in a real browser."""

import os
import shutil
from dataclasses import replace

import pytest
from matplotlib.figure import Figure

from mgsetup.report import setup_plots
from mgsetup.report.view import read_view
from mgsetup.stages import verify as verify_stage
from tests.report.conftest import MARKUP
from tests.support.case import Case, call, result_of


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if program is None:
        give_up = pytest.fail if os.environ.get("MGSETUP_REQUIRE_ALL_TESTS") == "1" else pytest.skip
        give_up("no chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def load(browser, path, tmp_path):
    """The page, once it has shown that it is whole, alone in its folder and at any width."""
    file = tmp_path / "alone" / "page.html"
    result_of("report", path, "-o", file)
    page, requests, complaints = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(file.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
    assert complaints == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


def plotted(page):
    return page.locator("figure:has(img) h2").all_inner_texts()


def test_verified_set_up(browser, case, tmp_path):
    iterations = case.manifest("verify")["diagnostics"]["iterations"]
    page = load(browser, case.folder.rename(case.folder.with_name(MARKUP)), tmp_path)
    assert page.locator("h1").inner_text() == f"{MARKUP} verified"
    assert len(set(page.evaluate("[...document.images].map(image => image.src)"))) == 8
    assert page.locator(".figures div", has_text="iterations").locator("dd").inner_text() == str(
        iterations
    )


def test_set_up_that_fails_a_check(browser, case, tmp_path, monkeypatch):
    identities = verify_stage.check_identities

    def spoiled(hierarchy):
        first, second, *rest = identities(hierarchy)
        return [replace(first, deviation=float("nan")), replace(second, deviation=0.0), *rest]

    monkeypatch.setattr(verify_stage, "check_identities", spoiled)
    shutil.rmtree(case.directory("verify"))
    case.fails(1)
    page = load(browser, case.folder, tmp_path)
    assert "fails the check" in page.locator(".note").inner_text()
    assert "Checks" in plotted(page)
    assert "The solve" not in plotted(page)


def test_half_finished_set_up(browser, case, tmp_path):
    shutil.rmtree(case.directory("transfer-0"))
    page = load(browser, case.folder, tmp_path)
    assert "unfinished, 3 of 9 stages done" in page.locator(".note").inner_text()
    assert (len(plotted(page)), page.locator(".absent").count()) == (3, 5)


def test_set_up_that_fails_at_its_gauge_field(browser, tmp_path):
    case = Case(tmp_path)
    case.write_gauge(2 * case.links)
    message = case.fails().removeprefix("mgsetup: error: ")
    page = load(browser, case.folder, tmp_path)
    assert message in page.locator(".note").inner_text()
    assert plotted(page) == []


def test_ensemble(browser, ensemble, tmp_path):
    page = load(browser, ensemble, tmp_path)
    assert plotted(page) == ["Iterations", "Plaquette", "Set-up time", "Solve time"]
    troubled = page.locator("section", has_text="Failures and outliers")
    names = troubled.locator("td:first-child").all_inner_texts()
    assert names == ["cfg_1070", "cfg_1200", "cfg_1300"]
    assert MARKUP in troubled.inner_text()


def test_plots_show_the_stored_figures(finished, monkeypatch):
    curves = {}

    def record(title, caption, draw):
        draw(axes := Figure().add_subplot())
        curves[title] = [list(line.get_ydata()) for line in axes.lines]

    monkeypatch.setattr(setup_plots, "chart", record)
    setup_plots.setup_charts(read_view(finished.folder))
    null, transfer, coarse, verify = (
        finished.manifest(name)["diagnostics"]
        for name in ("null-1", "transfer-1", "coarse-1", "verify")
    )
    assert curves["The solve"][:2] == [[1, *verify["history"]], [1, *verify["bicgstab_history"]]]
    pieces = curves["Convergence of the null vectors"]
    stored = [finished.manifest("null-0")["diagnostics"], null]
    assert [value for piece in pieces if piece[0] == 1 for value in piece] == [
        value for each in stored for value in [1, *each["histories"][0]]
    ]
    assert all(1 not in piece[piece.count(1) :] for piece in pieces)
    assert curves["How near null the vectors are"][1] == null["residual_ratios"]
    assert curves["Localisation"][1] == transfer["participation"]
    assert curves["Conditioning of the blocks"][1] == transfer["conditioning"]
    assert curves["Decay of the coarse links"][2] == coarse["singular_values"]["Y"]


def test_replaces_only_its_own_page(case, monkeypatch):
    monkeypatch.setattr("mgsetup.report.page.setup_charts", lambda view: [])
    file = case.folder / "report.html"
    file.write_text("my notes")
    status, _, err = call("report", case.folder)
    assert (status, file.read_text()) == (2, "my notes")
    assert "--force" in err
    result_of("report", case.folder, "--force")
    assert result_of("report", case.folder)["path"] == str(file)


def test_measurements_of_an_ensemble_and_of_one_member(browser, campaign, tmp_path):
    titles = [
        f"{what}: h, {group}"
        for group in ("mesons", "baryons")
        for what in ("Correlators", "Effective masses")
    ]
    page = load(browser, campaign.output, tmp_path)
    assert plotted(page)[:4] == titles
    assert page.locator("figcaption", has_text="errors over 4 configurations").count() == 4
    page = load(browser, campaign.folder(8), tmp_path)
    assert plotted(page)[:4] == titles
    assert page.locator(".absent").count() == 0
    shutil.rmtree(campaign.folder(8) / "measure-h")
    assert load(browser, campaign.folder(8), tmp_path).locator(".absent").count() == 2
