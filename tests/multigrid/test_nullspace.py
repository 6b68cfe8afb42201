"""The methods for null vectors: their quality, their recovery and their saved states."""

import json
from itertools import islice

import numpy as np
import pytest
from scipy.special import eval_jacobi

from mgsetup.actions.wilson.operator import WilsonParameters, wilson_operator
from mgsetup.errors import DivergenceError
from mgsetup.lattice.field import combine, copy_of
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.heatbath import quenched_gauge
from mgsetup.lattice.shape import BY_HALF, FieldShape
from mgsetup.lattice.stencil import NEAREST
from mgsetup.multigrid import diagnostics, nullspace
from mgsetup.multigrid.bootstrap import bootstrap_block
from mgsetup.multigrid.cycle import yardstick_cycle
from mgsetup.multigrid.nullspace import Recipe, null_space
from mgsetup.multigrid.solve import random_source, solve
from mgsetup.multigrid.vectors import normal_bound
from mgsetup.solvers import polynomial
from mgsetup.solvers.state import IterationState
from tests.reference import wilson as twin
from tests.reference.gauge import random_links
from tests.support.engine import CLOVER, field_of, hierarchy_of, operator_on, values_of

LINKS = random_links((4, 4, 4, 4), 2, 0.3)
BY_POWERS = Recipe(hops_contract=True)


def residual_ratios(operator, vectors):
    values = values_of(operator.lattice, vectors).reshape(4, 4, 4, 4, -1, 4, 3)
    image = twin.apply_m(LINKS, values, **CLOVER)
    return np.sqrt(np.einsum("tzyxvsc,tzyxvsc->v", image.conj(), image).real)


@pytest.mark.parametrize("method", ["filter", "cg", "bicgstab"])
def test_vectors_are_orthonormal_and_near_null(real_backend, method):
    operator = operator_on(real_backend, LINKS, **CLOVER)
    vectors = null_space(operator, Recipe(method, 1e-4), 5, key=1, batch=3).vectors
    values = values_of(operator.lattice, vectors)
    gram = np.einsum("tzyxvc,tzyxwc->vw", values.conj(), values)
    np.testing.assert_allclose(gram, np.eye(5), atol=1e-5)
    # Noise has |Mv| above 1.1, and on so small a lattice few modes lie far below that.
    ratios = residual_ratios(operator, vectors)
    assert ratios[0] < 0.45
    assert ratios.max() < 0.9


def test_cg_gives_the_same_vectors_in_any_batch(real_backend):
    operator = operator_on(real_backend, LINKS, **CLOVER)
    whole, split = (
        values_of(operator.lattice, null_space(operator, Recipe("cg", 1e-2), 4, 1, batch=n).vectors)
        for n in (4, 3)
    )
    np.testing.assert_allclose(split, whole, atol=1e-5)


def test_the_recurrence_gives_jacobi_polynomials():
    values = np.linspace(0, 1, 50)
    earlier = x = np.ones_like(values)
    for step in range(1, 21):
        momentum, rate = polynomial.jacobi_weights(step)
        earlier, x = x, x + momentum * (x - earlier) - rate * values * x
    exponents = (20, polynomial.LOW_EXPONENT, polynomial.HIGH_EXPONENT)
    expected = eval_jacobi(*exponents, 1 - 2 * values) / eval_jacobi(*exponents, 1)
    np.testing.assert_allclose(x, expected, atol=1e-3)


def test_the_bound_lies_just_above_the_spectrum(real_backend):
    links = random_links((2, 2, 2, 4), 2, 0.3)
    basis = np.eye(384).reshape(4, 2, 2, 2, 12, 384).swapaxes(-1, -2).reshape(4, 2, 2, 2, -1, 4, 3)
    hops, term = twin.hopping_links(links), twin.site_term(links, **CLOVER)
    matrix = np.moveaxis(twin.apply_even_odd(hops, term, basis, kappa=CLOVER["kappa"]), 4, 0)
    largest = np.linalg.norm(matrix.reshape(384, -1), 2) ** 2
    assert largest < normal_bound(operator_on(real_backend, links, **CLOVER), 1) < 1.05 * largest


def test_the_filter_recovers_from_a_bound_that_is_too_low(real_backend, monkeypatch):
    operator, raises = operator_on(real_backend, LINKS, **CLOVER), []
    monkeypatch.setattr(nullspace, "normal_bound", lambda *args: 0.7 * normal_bound(*args))

    def watch(state, steps, residual):
        raises.append(state.scalars["raises"])

    vectors = null_space(operator, Recipe(), 4, 1, watch=watch).vectors
    assert max(raises) > 0
    assert residual_ratios(operator, vectors).max() < 0.6


def test_a_long_filter_tells_an_isolated_mode_from_divergence(real_backend):
    """The bootstrap of a high effort takes hundreds of steps on a small level."""
    lattice = Lattice((2, 2, 2, 2), real_backend)

    def filtered(eigenvalue):
        def normal(out, source, scale, plus):
            combine(lattice, out, (scale * eigenvalue, source), *plus)

        start = field_of(lattice, np.ones((2, 2, 2, 2, 1, 12), complex))
        state = polynomial.filter_start(lattice, start, 1.0)
        list(islice(polynomial.filter_steps(lattice, normal, state, 0), 600))
        return state.scalars

    scalars = filtered(0.05)
    assert scalars["raises"] == polynomial.MOST_RAISES
    assert scalars["size"] < 1e-10 * scalars["first_size"]
    with pytest.raises(DivergenceError):
        filtered(1.01 * polynomial.BOUND_RAISE**polynomial.MOST_RAISES)


@pytest.mark.parametrize(
    ("method", "batch", "by_powers", "from_images"),
    [
        ("filter", 4, False, False),
        ("filter", 3, True, False),
        ("filter", 3, True, True),
        ("bicgstab", 3, False, False),
    ],
)
def test_every_saved_state_continues_to_the_same_bits(
    real_backend, method, batch, by_powers, from_images
):
    operator, saved = operator_on(real_backend, LINKS, **CLOVER), []
    recipe = Recipe(method, 5e-6, 40 if method == "filter" else 6, hops_contract=by_powers)
    lattice, images = operator.lattice, None
    if from_images:
        images = copy_of(lattice, random_source(operator, 0, 5), "single")

    def save(state, steps, residual):
        fields = {name: copy_of(lattice, field) for name, field in state.fields.items()}
        saved.append(IterationState(fields, json.loads(json.dumps(state.scalars))))

    whole = null_space(operator, recipe, 4, 1, batch=batch, images=images, watch=save)
    assert saved[-1].scalars["round"] == (method == "filter" and not from_images)
    assert saved[-1].scalars["by_powers"] == by_powers
    for state in saved:
        resumed = null_space(operator, recipe, 4, 1, batch=batch, images=images, resume=state)
        assert resumed.histories == whole.histories
        assert np.array_equal(
            values_of(lattice, resumed.vectors), values_of(lattice, whole.vectors)
        )


@pytest.mark.parametrize(
    ("dims", "components", "count", "block"),
    [
        ((32, 32, 32, 64), 12, 24, (4, 4, 4, 4)),
        ((8, 8, 8, 16), 48, 24, (2, 2, 2, 2)),
        ((18, 20, 24, 48), 12, 24, (3, 4, 4, 4)),
        ((32, 32, 32, 64), 12, 96, None),
        ((4, 4, 4, 8), 12, 24, None),
    ],
)
def test_a_bootstrap_is_used_only_where_it_pays(dims, components, count, block):
    products = 216 if components == 12 else 8 * components**2
    assert (
        bootstrap_block(dims, dims, FieldShape((components,), BY_HALF), NEAREST, products, count)
        == block
    )


def test_the_filter_is_as_good_as_cg_and_far_better_than_noise(real_backend):
    gauge = quenched_gauge(real_backend, (8, 8, 8, 8), 6.0, 1, sweeps=12)
    operator = wilson_operator(gauge, WilsonParameters(0.1565))
    by_powers, fast, yardstick, rough = (
        solve(
            yardstick_cycle(hierarchy_of(operator, [((4, 4, 4, 4), 12)], recipe)),
            random_source(operator),
        )
        for recipe in (BY_POWERS, Recipe(), Recipe("cg"), Recipe(max_iterations=1))
    )
    assert max(fast.iterations, by_powers.iterations) <= yardstick.iterations + 1
    assert max(fast.iterations, by_powers.iterations) <= rough.iterations - 3


@pytest.mark.parametrize(("kappa", "serves"), [(0.06, None), (0.1, True), (0.2, False)])
def test_powers_serve_at_a_heavy_mass_and_give_way_past_the_critical_one(
    real_backend, kappa, serves
):
    """At the heaviest mass they serve only in single precision, and underflow in 16 bits."""
    operator, ways = operator_on(real_backend, LINKS, **CLOVER | {"kappa": kappa}), []

    def watch(state, steps, residual):
        ways.append(state.scalars["by_powers"])

    def size_of_image(recipe, **options):
        vectors = null_space(operator, recipe, 4, 1, **options).vectors
        return np.mean(diagnostics.residual_ratios(operator, vectors))

    assert size_of_image(BY_POWERS, watch=watch) < 1.1 * size_of_image(Recipe())
    assert serves is None or set(ways) == {serves}
