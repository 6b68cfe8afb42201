import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import mgsetup
from mgsetup.bench.library import library_figures
from mgsetup.bench.setups import run_once
from mgsetup.kernels import open_backend
from tests.library.hierarchies import (
    ACTION,
    DIMS,
    LEVELS,
    LINKS,
    OTHER_LINKS,
    SETTINGS,
    SOURCES,
    residuals,
    twin_d,
    twin_d_dagger,
)
from tests.reference.gauge import gaussian, random_links, random_transform, stout, transform_links
from tests.support.engine import deviation, gauge_on

STOUT = {"stout_steps": 1, "stout_weight": 0.1}


def d_of(multigrid, fields=SOURCES):
    return multigrid.apply(fields) / (2 * multigrid.kappa)


def assert_is_galerkin(multigrid):
    """For direct coarsening."""
    for level in range(multigrid.levels - 1):
        coarse = gaussian(multigrid.shape(level + 1), 3)
        lazy = multigrid.restrict(multigrid.apply(multigrid.prolong(coarse, level), level), level)
        assert deviation(multigrid.apply(coarse, level + 1), lazy) < 1e-5


@pytest.fixture(scope="module")
def work():
    return run_once(gauge_on(open_backend("cpu"), LINKS), {**SETTINGS, "coarsening": "direct"})[1]


@pytest.fixture
def multigrid(work):
    return mgsetup.Multigrid(work)


def test_every_level_follows_each_change_and_the_vectors_stay(multigrid):
    coarse, links, now = multigrid.restrict(SOURCES), LINKS, {}
    steps = [
        (None, {"kappa": 0.11}, {"kappa": 0.11}),
        (None, {"mu": -0.1}, {"mu": -0.1}),
        (None, {"mu_odd_shift": 0.3}, {"mu_odd_shift": 0.3}),
        (None, {"mass": 0.2}, {"kappa": 1 / 8.4}),
        (OTHER_LINKS, None, {}),
        (None, {"anisotropy": 1.5}, {"anisotropy": 1.5, "kappa": 1 / 6.4}),
        (LINKS, {"kappa": 0.1, "csw": 0.0}, {"kappa": 0.1, "csw": 0.0}),
        (None, {"mu_odd_shift": 0.0}, {"mu_odd_shift": 0.0}),
        (None, {"time_boundary": "periodic"}, {"angles": (0, 0, 0, 0)}),
        (None, {"boundary_angles": [0.5, 0, 0, 1]}, {"angles": (0.5, 0, 0, 1)}),
    ]
    for new_links, changes, meaning in steps:
        multigrid.update(new_links, action=changes)
        links, now = links if new_links is None else new_links, now | meaning
        assert deviation(d_of(multigrid), twin_d(SOURCES, links, **now)) < 1e-13
        assert_is_galerkin(multigrid)
        solution = multigrid.invert(SOURCES[:1], dagger=True).field
        assert residuals(twin_d_dagger(solution, links=links, **now), SOURCES[:1]) < 1e-10
    np.testing.assert_array_equal(multigrid.restrict(SOURCES), coarse)


@pytest.mark.parametrize("more", [{"coarsening": "direct"}, {}, {"rho": 0.1}])
def test_a_new_mass_gives_the_operators_that_new_links_would(backend, more):
    links, action = random_links((2, 2, 2, 4), 1, 0.3), {**ACTION, "rho": more.get("rho", 0.0)}
    level = {"block": [2, 2, 2, 2], "vectors": 4, "max_iterations": 2}
    settings = {
        "action": action,
        "level": [level],
        "coarsening": more.get("coarsening", "preconditioned"),
    }
    work = run_once(gauge_on(backend, links), settings)[1]
    scaled, fresh = mgsetup.Multigrid(work), mgsetup.Multigrid(work)
    for changes in ({"kappa": 0.1, "mu": 0.0}, {"mu_odd_shift": 0.3}, {"kappa": 0.11, "mu": 0.2}):
        scaled.update(action=changes)
        fresh.update(links, action=changes)
        for level, precision in enumerate([1e-14, 1e-5]):
            field = gaussian(scaled.shape(level), 4)
            assert deviation(scaled.apply(field, level), fresh.apply(field, level)) < precision
    field = gaussian(scaled.shape(), 4)
    assert deviation(scaled.cycle(field), fresh.cycle(field)) < 1e-3


def test_a_new_twist_keeps_the_links_and_the_clover_term(work, multigrid, monkeypatch):
    multigrid.invert(SOURCES[0], tolerance=1e-2)
    for method in ("clover", "hop_links"):
        monkeypatch.setattr(work.lattice().backend, method, None)
    for changes in ({"mu": 0.1, "mu_odd_shift": 0.2}, {"mu": -0.1, "mu_odd_shift": 0.0}):
        multigrid.update(action=changes)
        solution = multigrid.invert(SOURCES[:1]).field
        assert residuals(twin_d(solution, **changes), SOURCES[:1]) < 1e-10


def test_the_given_workspace_and_the_callers_links_stay_apart(work, multigrid):
    work.cycle()
    before = work.record, work.gauge(), *work.transfers.values(), *work.cycle().hierarchy.operators
    image, links = mgsetup.Multigrid(work).cycle(SOURCES), OTHER_LINKS.copy()
    links[-1, ..., 3, :, :] *= -1
    given = links.copy()
    multigrid.update(links, action={"mu": 0.1}, refresh_steps=2)
    np.testing.assert_array_equal(links, given)
    links[...] = 0
    assert deviation(d_of(multigrid), twin_d(SOURCES, OTHER_LINKS, mu=0.1)) < 1e-13
    after = work.record, work.gauge(), *work.transfers.values(), *work.cycle().hierarchy.operators
    assert all(old is new for old, new in zip(before, after, strict=True))
    np.testing.assert_array_equal(mgsetup.Multigrid(work).cycle(SOURCES), image)


def test_a_refresh_fits_the_vectors_to_other_links():
    action = {"kappa": 0.14, "time_boundary": "periodic"}
    levels = [{**LEVELS[0], "vectors": 8}, {**LEVELS[1], "vectors": 6}]
    multigrid = mgsetup.build({"action": action, "level": levels}, gauge=LINKS)

    def iterations():
        return multigrid.invert(SOURCES[0], tolerance=1e-5).iterations

    fresh = iterations()
    multigrid.update(transform_links(LINKS, random_transform(DIMS, 2)))
    assert iterations() > 2 * fresh
    multigrid.update(refresh_steps=16)
    assert iterations() <= fresh + 2


def test_smearing_is_applied_again_and_nothing_stored_changes(tmp_path):
    action = {**ACTION, **STOUT, "kappa": [0.11, 0.12]}
    mgsetup.build({"action": action, "level": LEVELS, "output": tmp_path}, gauge=LINKS)
    stored = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    multigrid = mgsetup.load(tmp_path, target=2)
    multigrid.update(action={"mu": 0.1, "stout_weight": 0.05})
    assert deviation(d_of(multigrid), twin_d(SOURCES, stout(LINKS, 0.05), mu=0.1)) < 1e-13
    multigrid.update(OTHER_LINKS)
    assert deviation(d_of(multigrid), twin_d(SOURCES, stout(OTHER_LINKS, 0.05), mu=0.1)) < 1e-13
    multigrid.update(action={"stout_steps": 0})
    assert deviation(d_of(multigrid), twin_d(SOURCES, OTHER_LINKS, mu=0.1)) < 1e-13
    assert stored == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_smearing_cannot_change_once_its_input_is_gone(work):
    settings = {"action": ACTION | STOUT, "level": LEVELS}
    multigrid = mgsetup.Multigrid(run_once(work.gauge(), settings)[1])
    with pytest.raises(mgsetup.InputError, match="give them as `links`"):
        multigrid.update(action={"stout_steps": 2})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"links": LINKS[1:]}, "links must have the shape"),
        ({"links": LINKS * np.nan}, "not finite"),
        ({"links": 2 * LINKS}, "not unitary"),
        ({"links": "file.ildg"}, "must hold numbers"),
        ({"action": {"kapa": 0.1}}, "kapa"),
        ({"action": {"mu": float("nan")}}, "mu"),
        ({"action": {"kappa": 0.1, "mass": 0.1}}, "not both"),
        ({"action": {"kappa": [0.1, 0.11]}}, "one target"),
        ({"action": {"kind": "other"}}, "another set-up"),
        ({"action": 0.1}, "mapping"),
        ({"refresh_steps": -1}, "refresh_steps"),
        ({"refresh_steps": 1.5}, "refresh_steps"),
    ],
)
def test_bad_input_changes_nothing(multigrid, arguments, cause):
    before = multigrid.cycle(SOURCES[0])
    with pytest.raises(mgsetup.InputError, match=cause):
        multigrid.update(**{"links": OTHER_LINKS, "action": {"mu": 0.3}, **arguments})
    np.testing.assert_array_equal(multigrid.cycle(SOURCES[0]), before)


def test_a_failure_at_the_last_level_changes_nothing(work, multigrid, monkeypatch):
    def fail(*arguments):
        raise MemoryError

    before = multigrid.cycle(SOURCES[0])
    monkeypatch.setattr(work.lattice().backend, "stencil_galerkin", fail)
    with pytest.raises(MemoryError):
        multigrid.update(OTHER_LINKS, refresh_steps=1)
    np.testing.assert_array_equal(multigrid.cycle(SOURCES[0]), before)


def test_memory_is_flat_and_is_freed_without_a_collection(work):
    multigrid = mgsetup.Multigrid(run_once(work.gauge(), SETTINGS)[1])

    def arrays_after_a_round():
        multigrid.update(OTHER_LINKS, refresh_steps=2)
        multigrid.update(action={"kappa": 0.11})
        multigrid.invert(SOURCES[0], dagger=True, tolerance=1e-3)
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        return sum(t.size for t in tracemalloc.take_snapshot().filter_traces([arrays]).traces)

    multigrid.update(OTHER_LINKS, refresh_steps=2)
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        sizes = [arrays_after_a_round() for _ in range(3)]
        lattice = weakref.ref(multigrid._lattice)
        multigrid = None
        assert lattice() is None
    finally:
        tracemalloc.stop()
        gc.enable()
    assert sizes[2] <= sizes[1] <= sizes[0] + 1000


def test_an_update_builds_no_table_on_the_host(work, multigrid, monkeypatch):
    backend, moved = work.lattice().backend, []
    to_device = backend.to_device
    multigrid.update(refresh_steps=1)
    monkeypatch.setattr(backend, "to_device", lambda a: moved.append(a.dtype) or to_device(a))
    multigrid.update(OTHER_LINKS, action={"mu": 0.1}, refresh_steps=1)
    assert {dtype.kind for dtype in moved} == {"c"}


def test_the_benchmark_has_its_figures(work):
    figures = {f.name: f for f in library_figures(work.gauge(), SETTINGS)}
    assert {"invert", "update, new mass", "update, new mu", "update, new links"} <= set(figures)
    assert all(figure.value > 0 for figure in figures.values())


def test_build_makes_again_the_fields_that_were_never_stored(tmp_path):
    settings = {**SETTINGS, "output": tmp_path, "checkpoints": "results"}
    first, second = (mgsetup.build(settings, gauge=LINKS) for _ in range(2))
    np.testing.assert_array_equal(first.cycle(SOURCES[0]), second.cycle(SOURCES[0]))
