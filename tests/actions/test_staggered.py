"""The staggered operator and its kernels. test_contracts.py has what every action satisfies."""

import tracemalloc
from functools import cache

import numpy as np
import pytest

from mgsetup.actions.staggered.action import Staggered
from mgsetup.actions.staggered.masses import StaggeredCG
from mgsetup.errors import InputError
from mgsetup.kernels.cuda import staggered as cuda_kernels
from mgsetup.lattice.fat_links import fattened
from mgsetup.lattice.field import like
from mgsetup.multigrid import vectors as vector_tools
from mgsetup.multigrid.galerkin import coarsen
from mgsetup.multigrid.nullspace import Recipe, null_space
from mgsetup.multigrid.solve import solve
from mgsetup.multigrid.transfer import build_transfer
from tests.actions.examples import EXAMPLES
from tests.conftest import backend_named
from tests.kernels.harness import assert_close
from tests.reference import staggered
from tests.reference.gauge import gaussian, random_links
from tests.support.engine import applied, deviation, field_of, gauge_on, hierarchy_of, values_of

DIMS = (4, 2, 2, 4)
LINKS = random_links(DIMS, 3, 0.3)
HISQ = EXAMPLES["hisq"]


@cache
def hisq_on(backend, cut=""):
    return HISQ.operator(gauge_on(backend, LINKS, cut))


def cg_of(operator):
    return StaggeredCG(operator.parity_form().at("double"))


def colours(vectors, dims=DIMS):
    return gaussian((*dims[::-1], vectors, 3), 1)


def test_fat_and_long_links_of_a_hot_field(backend):
    links = random_links(DIMS, 3, 9.0)
    found = fattened(gauge_on(backend, links, "yt"), "hisq", naik_epsilon=-0.2)
    fat, long = staggered.fat_and_long(links, "hisq", naik_epsilon=-0.2)
    assert_close(backend.to_host(found.links), fat, "double")
    assert_close(backend.to_host(found.long.links), long, "double")


def test_the_projection_keeps_the_phase_and_clamps_nothing(backend):
    left, right = staggered.unitary_part(gaussian((2, 1, 1, 1, 1, 4, 3, 3), 1))
    values = np.array([[1, 1, 1], [50, 2, 1], [1, 0.5, 1e-6], [1, 1e-3, 1e-4]])
    backend.unitarise(links := backend.to_device(left * values[:, None] @ right))
    np.testing.assert_allclose(backend.to_host(links), left @ right, atol=1e-9)


def test_a_singular_fat7_link_is_refused(real_backend, monkeypatch):
    monkeypatch.setattr(real_backend, "staples", lambda links, middle, mu, nu: 0 * middle)
    gauge = gauge_on(real_backend, LINKS)
    gauge.links[0, 0, 0, 0, 0] = 0
    with pytest.raises(InputError, match="fat7 link of this gauge field is singular"):
        fattened(gauge, "hisq")


@pytest.mark.parametrize(
    ("accuracy", "vectors", "cut"),
    [
        ("double", 1, "xt"),
        ("single", 4, ""),
        ("mixed", 6, ""),
        ("half", 3, ""),
        ("half", 1, "t"),
        ("half", 6, "t"),
        ("half", 12, "xt"),
    ],
)
def test_the_hop_in_each_precision(backend, accuracy, vectors, cut):
    found = applied(hisq_on(backend, cut).at(accuracy), psi := colours(vectors))
    assert_close(found, HISQ.twin(LINKS, psi), "half" if accuracy == "mixed" else accuracy)


def test_every_tuned_shape_covers_all_lanes():
    for lanes in range(1, 97):
        for shape in cuda_kernels.hop_shapes(1000, lanes, "half"):
            assert lanes % shape.constants["SHARE"] == 0
            assert shape.blocks * shape.threads * shape.constants["SHARE"] >= 1000 * lanes


@pytest.mark.parametrize("name", ["emulated", "cuda"])
@pytest.mark.parametrize(("vectors", "cut"), [(64, ""), (15, "t")])
def test_every_tuned_shape_gives_the_same_bits(name, vectors, cut, monkeypatch):
    backend, psi, shapes = backend_named(name), colours(vectors), cuda_kernels.hop_shapes
    operator = hisq_on(backend, cut).at("half")
    assert_close(first := applied(operator, psi), HISQ.twin(LINKS, psi), "half")
    for n in range(1, len(shapes(1, (vectors + 1) // 2, "half"))):
        monkeypatch.setattr(cuda_kernels, "hop_shapes", lambda *given, n=n: [shapes(*given)[n]])
        monkeypatch.setattr(backend.launch, "_ready", {})
        np.testing.assert_array_equal(applied(operator, psi), first)


@pytest.mark.parametrize("name", ["staggered", "hisq"])
def test_a_plane_wave_hops_to_its_doublers(real_backend, name):
    """The pion sees neither the choice of η nor the sign of the hop."""
    example, dims = EXAMPLES[name], (6, 4, 4, 8)
    operator = example.operator(gauge_on(real_backend, random_links(dims, 0, 0))).at("double")
    momentum = np.pi * np.array([2, 2, -2, 3]) / dims
    long = -(1 + example.settings["naik_epsilon"]) / 24 if name == "hisq" else 0

    def wave(*folded):
        shifted = momentum + np.pi * np.isin(range(4), folded)
        phase = np.exp(1j * np.tensordot(shifted[::-1], np.indices(dims[::-1]), 1))
        return phase[..., None, None] * gaussian((1, 3), 0)

    sines = 2j * ((1 - 3 * long) * np.sin(momentum) + long * np.sin(3 * momentum))
    hops = np.tensordot(sines, [wave(3), wave(3, 0), wave(3, 0, 1), wave()], 1)
    expected = 2 * example.settings["mass"] * wave() + hops
    assert deviation(applied(operator, wave()), expected) < 1e-13


def test_the_diagonal_term_is_the_hypercubes_block(backend):
    operator, psi = hisq_on(backend), colours(4)
    source = field_of(lattice := operator.lattice, psi)
    operator.diagonal(image := like(lattice, source), source)
    expected = staggered.apply_b(LINKS, psi, "hisq", **HISQ.settings)
    assert_close(values_of(lattice, image), expected)
    operator.diagonal(source, image, inverse=True)
    assert_close(values_of(lattice, source), psi)


def assert_projection(operator, vectors, block):
    lattice = operator.lattice
    values = gaussian((*lattice.shape, vectors, operator.shape.components), 2)
    transfer = build_transfer(lattice, operator.shape, field_of(lattice, values), block)
    coarse, _ = coarsen(operator, transfer)
    probe = gaussian((*coarse.lattice.shape, 4, 2 * vectors), 3)
    prolonged = transfer.prolong(field_of(coarse.lattice, probe))
    operator.apply(image := like(lattice, prolonged), prolonged)
    operator.diagonal(prolonged, image, inverse=True)
    expected = values_of(coarse.lattice, transfer.restrict(prolonged))
    assert deviation(applied(coarse, probe), expected) < 1e-5
    return coarse


def test_the_coarse_operator_is_that_of_the_preconditioned_one(backend):
    assert_projection(hisq_on(backend, "t"), 4, (2, 2, 2, 4))


@pytest.mark.large
def test_the_usual_numbers_of_vectors(backend):
    operator = HISQ.operator(gauge_on(backend, random_links((4, 4, 4, 8), 1, 0.3)))
    assert_projection(assert_projection(operator, 64, (4, 4, 4, 4)), 96, (1, 1, 1, 2))


def test_vectors_from_16_bits_are_polished(monkeypatch):
    """Unpolished, their rounding would outweigh the low modes in the odd half."""
    operator = EXAMPLES["staggered"].operator(gauge_on(backend_named("emulated"), LINKS))
    monkeypatch.setattr("mgsetup.multigrid.nullspace.bootstrap_block", lambda *_: None)

    def roughness():
        found = null_space(operator, Recipe(max_iterations=4), 4, 1).vectors
        operator.apply(image := like(operator.lattice, found), found)
        return np.linalg.norm(values_of(operator.lattice, image))

    polished = roughness()
    monkeypatch.setattr(vector_tools, "POLISH_STEPS", 0)
    assert polished < 0.9 * roughness()


@pytest.mark.parametrize(("spread", "mass"), [(0.3, 1e-6), (9.0, 5e-3), (0.3, 1e6)])
def test_cg_on_a_batch_at_any_mass(real_backend, spread, mass):
    links, sources = random_links(dims := (4, 4, 4, 4), 1, spread), colours(4, (4, 4, 4, 4))
    sources[..., 0, :], sources[1:, ..., 1, :] = 0, 0
    sources[..., 2, :] *= np.indices(dims).sum(axis=0)[..., None] % 2
    operator = HISQ.operator(gauge_on(real_backend, links)).retuned({"mass": mass})
    found = solve(cg_of(operator), field_of(operator.lattice, sources, "double"), 1e-12)
    x = values_of(operator.lattice, found.x)
    image = staggered.apply_d(links, x, "hisq", **HISQ.settings | {"mass": mass})
    assert found.counts[0] == 0 and not x[..., 0, :].any()
    assert all(deviation(image[..., n, :], sources[..., n, :]) < 1e-11 for n in (1, 2, 3))


def test_cg_does_not_linger_where_rounding_lies_just_above_its_goal():
    action = Staggered(kind="staggered", mass=1e-4, time_boundary="periodic")
    gauge = gauge_on(backend_named("cpu"), random_links(dims := (4, 4, 4, 4), 1, 0.3))
    source = field_of(gauge.lattice, colours(4, dims)[..., :1, :], "double")
    found = solve(cg_of(action.operator(gauge, action.targets[0], "auto")), source)
    assert found.residual <= 1e-10 and found.iterations < 2000


def test_the_fastest_cycle_gains_by_its_own_smoother(backend):
    action = Staggered(kind="staggered", mass=0.05)
    gauge = gauge_on(backend, random_links(dims := (4, 4, 4, 4), 1, 0.3))
    operator = action.operator(gauge, action.targets[0], "auto")
    hierarchy = hierarchy_of(operator, [(dims, 8)], Recipe(max_iterations=12))
    sources = colours(3, dims) * np.array([1, 0, 1e-120])[:, None]
    cycle, source = action.fastest_cycle(hierarchy), field_of(gauge.lattice, sources, "double")
    usual = solve(action.cycle(hierarchy), source).iterations
    assert solve(cycle, source).iterations < 0.6 * usual and not cycle._is_adaptive


@pytest.mark.parametrize("parities", [(0,), (1,), (0, 1)])
def test_multi_shift_takes_hardly_more_steps_than_each_mass_alone(real_backend, parities):
    links, sources = random_links(dims := (4, 4, 4, 4), 1, 0.5), colours(3, (4, 4, 4, 4))
    sources *= np.isin(np.indices(dims).sum(axis=0) % 2, parities)[..., None, None]
    sources *= np.array([0, 1e-30, 1e30])[:, None]
    operator = HISQ.operator(gauge_on(real_backend, links, "t"))
    cg, source = cg_of(operator), field_of(operator.lattice, sources, "double")
    points = [{"mass": mass} for mass in (0.5, 1e-3, 0.02, 1e3)]
    assert cg.shares(points, source) == (len(parities) == 1) and not cg.shares(points[:1], source)
    for point, found in zip(points, cg.solutions(points, source, 1e-11), strict=True):
        x, alone = values_of(operator.lattice, found.x), solve(cg.at(point), source, 1e-11)
        image = staggered.apply_d(links, x, "hisq", **HISQ.settings | point)
        assert all(deviation(image[..., n, :], sources[..., n, :]) < 1e-11 for n in (1, 2))
        assert found.counts[0] == 0 and not x[..., 0, :].any()
        assert found.counts.max() <= found.iterations <= 1.1 * alone.iterations + 2


def test_inverting_the_hypercubes_takes_little_memory_beside_the_result():
    links = np.tile(LINKS, (2, 4, 4, 4, 1, 1, 1))
    operator = EXAMPLES["staggered"].operator(gauge_on(backend_named("cpu"), links))
    source = field_of(lattice := operator.lattice, colours(1, lattice.dims))
    operator.retuned({"mass": 1}).diagonal(image := like(lattice, source), source)
    tracemalloc.start()
    operator.diagonal(image, source, inverse=True)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2.5 * held
