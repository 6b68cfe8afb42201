"""Measurements for the tests of what shows and gathers them."""

import shutil

import pytest

from tests.support.campaign import Campaign
from tests.support.case import LEVELS, Case

FUNCTION = """
def measure(source, solver):
    return {"norms": source.sum((abs(source.propagator) ** 2).sum(axis=(1, 2, 3, 4, 6)))}
"""
HADRONS = {
    "name": "hadrons",
    "positions": [[1, 2, 3, 5], [0, 0, 0, 0]],
    "correlators": ["gammaX", "gamma5", "nucleon"],
    "momenta": [[1, 0, -1], [0, 0, 0]],
    "tolerance": 1e-8,
}
NOISE = {"name": "own-noise_1", "source": "noise", "count": 1, "tolerance": 1e-8}
NOISE |= {"function": "mine.py:measure", "save": True}
KAPPAS = [0.11, 0.125, 0.12]
"""The second makes the vectors, and so runs first."""


@pytest.fixture(scope="session")
def measured(tmp_path_factory):
    """A set-up of two tables and three masses that no test changes."""
    case = Case(tmp_path_factory.mktemp("measured"), level=LEVELS[:1])
    (case.file.parent / "mine.py").write_text(FUNCTION)
    case.run(action={"kappa": KAPPAS, "csw": 1.0}, measure=[HADRONS, NOISE])
    return case


@pytest.fixture
def copy(measured, tmp_path):
    """The same, for a test to change."""
    case = Case(tmp_path / "copy", **measured.settings)
    shutil.copytree(measured.file.parent, case.file.parent, dirs_exist_ok=True)
    case.run()
    return case


@pytest.fixture(scope="session")
def _campaign(tmp_path_factory):
    campaign = Campaign(tmp_path_factory.mktemp("campaign") / "work", [8, 9, 10, 11])
    campaign.gauge(7).write_text("no gauge field")
    table = {"name": "h", "correlators": ["gamma5", "nucleon"], "count": 2, "tolerance": 1e-8}
    campaign.set(level=LEVELS[:1], checkpoints="results", measure=[table]).run(status=1)
    shutil.copytree(campaign.file.parent, campaign.file.parent.with_name("kept"))
    return campaign, dict(campaign.settings)


@pytest.fixture
def campaign(_campaign):
    """An ensemble that stores results alone. Of its configurations 7 to 11, the first failed."""
    campaign, settings = _campaign
    shutil.rmtree(work := campaign.file.parent)
    shutil.copytree(work.with_name("kept"), work)
    campaign.settings = dict(settings)
    return campaign
