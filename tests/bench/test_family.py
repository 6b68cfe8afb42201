import re

from mgsetup.bench import timing
from mgsetup.bench.family import family_figures
from tests.reference.gauge import random_links
from tests.support.engine import gauge_on


def test_each_action_is_compared_with_the_standard(real_backend, monkeypatch):
    monkeypatch.setattr(timing, "REPEATS", 1)
    gauge = gauge_on(real_backend, random_links((4, 4, 4, 8), 1, 0.3))
    levels = [{"block": [2, 2, 2, 2], "vectors": 4, "max_iterations": 8}]
    settings = {"action": {"kappa": 0.12, "csw": 2.0}, "level": levels}
    figures = {figure.name: figure for figure in family_figures(gauge, settings)}
    assert all(figure.value > 0 for figure in figures.values())
    for name in ("open", "exponential", "doublet", "temporal gauge"):
        assert " times " in figures[f"{name} hop, rough ×1"].note
    for name in ("light doublet, multigrid, 12", "heavy doublet, krylov, 1"):
        assert "iterations" in figures[f"{name} at once"].note
    standard, exponential = (
        int(re.search(r"Krylov takes (\d+)", figures[f"{name} set-up"].note)[1])
        for name in ("standard", "exponential")
    )
    assert abs(exponential / standard - 1) <= 0.05
    assert float(figures["exponential set-up"].note.split()[-1]) > 0.12
