import shutil

import pytest

from mgsetup.config.setup import Setup
from mgsetup.ensemble.finished import Figures
from mgsetup.ensemble.ledger import LEDGER_NAME, Entry, Ledger
from mgsetup.storage.documents import write_document
from tests.report.measured import _campaign, campaign, copy, measured
from tests.support.case import Case

__all__ = ["_campaign", "campaign", "copy", "measured"]

MARKUP = "<img src=x onerror=alert(1)> | [a](b) *c* & ü"


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A verified set-up that no test changes."""
    case = Case(tmp_path_factory.mktemp("finished"))
    case.run()
    return case


@pytest.fixture
def case(finished, tmp_path):
    """A verified set-up for a test to change."""
    case = Case(tmp_path)
    shutil.copytree(finished.folder, case.folder)
    case.run()
    return case


@pytest.fixture
def ensemble(tmp_path):
    """150 configurations: cfg_1070 is slow, cfg_1200 is of another β, and cfg_1300 failed."""
    entries = {}
    for index in range(150):
        name = f"cfg_{1000 + 10 * index}"
        figures = Figures(
            plaquette=0.58 if name == "cfg_1200" else 0.5937 + 1e-4 * (index * 7 % 11 - 5),
            seconds=1.2 + 0.01 * (index % 7),
            iterations=31 if name == "cfg_1070" else 18 + (index % 4 == 0),
            solve_seconds=0.3,
            bytes=10**9,
        )
        entries[name] = Entry(gauge=tmp_path / name, state="done", attempts=1, figures=figures)
    entries["cfg_1300"] = Entry(gauge=tmp_path, state="failed", attempts=3, message=f"{MARKUP}\nx")
    entries["cfg_2490"] = Entry(gauge=tmp_path, message="still being written")
    folder = tmp_path / "setups"
    folder.mkdir()
    ledger = Ledger(shared=Setup(action={"kappa": 0.13}), entries=entries)
    write_document(folder / LEDGER_NAME, ledger)
    return folder
