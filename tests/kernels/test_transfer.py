import numpy as np
import pytest

from tests.kernels.harness import Box, assert_close, field_from, values_of
from tests.reference import coarse as twin
from tests.reference.gauge import dag, gaussian


def _factor_field(backend, squares):
    """Matrices (blocks, chirality, N, N) laid out as `restrict` writes them."""
    return field_from(backend, squares.reshape(len(squares), -1, squares.shape[-1]).swapaxes(1, 2))


def _squares(backend, field):
    return values_of(backend, field).swapaxes(1, 2).reshape(-1, 2, field.vectors, field.vectors)


def _grams(blocks, size):
    columns = gaussian((blocks, 2, 4 * size, size), 0)
    return dag(columns) @ columns


@pytest.mark.parametrize(
    ("components", "size", "vectors", "dims", "block", "parity"),
    [
        (12, 1, 1, (3, 2, 1, 2), (1, 1, 1, 2), None),
        (12, 24, 1, (4, 2, 2, 4), (2, 2, 2, 2), 0),
        (12, 7, 4, (6, 2, 2, 2), (3, 1, 1, 1), 1),
        (12, 20, 24, (6, 1, 2, 2), (6, 1, 2, 1), None),
        (14, 4, 7, (2, 2, 2, 2), (1, 1, 1, 1), 0),
        (48, 32, 20, (2, 2, 1, 3), (2, 2, 1, 1), None),
        pytest.param(128, 96, 96, (2, 1, 1, 2), (2, 1, 1, 1), None, marks=pytest.mark.large),
    ],
    ids=str,
)
def test_restrict_and_prolong(backend, components, size, vectors, dims, block, parity):
    box = Box(backend, dims)
    sites = box.sites if parity is None else box.parities[parity]
    coarse, blocks = box.aggregates(block, None if parity is None else sites)
    twin_basis, psi = box.random(size, components, 0), box.random(vectors, components, 1)
    weights = coarse.random(vectors, 2 * size, 2)
    basis, fine, out = box.field(twin_basis), box.field(psi, sites=sites), coarse.field(weights)

    backend.restrict(out, basis, fine, blocks)
    held = np.isin(box.numbers, sites)[..., None, None]
    assert_close(
        values_of(backend, out), coarse.local(twin.restrict(twin_basis, psi * held, block))
    )

    backend.prolong(fine, basis, coarse.field(weights), blocks)
    assert_close(
        values_of(backend, fine), box.local(twin.prolong(twin_basis, weights, block))[sites]
    )


@pytest.mark.parametrize(
    ("components", "size", "vectors", "block", "parity"),
    [
        (12, 24, 12, (2, 2, 2, 2), 1),
        (14, 7, 3, (1, 1, 1, 2), 0),
        pytest.param(12, 24, 1, (2, 2, 2, 2), 0, marks=pytest.mark.large),
        pytest.param(144, 64, 12, (2, 2, 2, 2), 0, marks=pytest.mark.large),
        pytest.param(48, 96, 41, (2, 1, 1, 2), None, marks=pytest.mark.large),
    ],
    ids=str,
)
def test_a_lowered_basis_takes_vectors_of_any_size(
    backend, components, size, vectors, block, parity
):
    box = Box(backend, (2, 2, 2, 4))
    sites = box.sites if parity is None else box.parities[parity]
    coarse, blocks = box.aggregates(block, None if parity is None else sites)
    twin_basis, psi = box.random(size, components, 0), box.random(vectors, components, 1)
    weights, sizes = (
        coarse.random(vectors, 2 * size, 2),
        np.geomspace(1e-20, 1e20, vectors)[:, None],
    )
    twin_basis = np.round(64 * twin_basis) / 64  # 16 bits hold these exactly
    basis, fine = backend.lower_basis(box.field(twin_basis)), box.field(psi * sizes, sites=sites)
    assert basis.precision == backend.lowest_precision

    backend.restrict(out := coarse.field(weights), basis, fine, blocks)
    held = np.isin(box.numbers, sites)[..., None, None]
    expected = coarse.local(twin.restrict(twin_basis, psi * held, block))
    assert_close(values_of(backend, out) / sizes, expected, basis.precision)

    weights[..., 1:2, :] = 0
    backend.prolong(fine, basis, coarse.field(weights * sizes), blocks)
    expected = box.local(twin.prolong(twin_basis, weights, block))[sites]
    assert_close(values_of(backend, fine) / sizes, expected)


@pytest.mark.parametrize(
    ("components", "size", "block"),
    [
        (12, 1, (1, 1, 1, 1)),
        (12, 7, (3, 1, 2, 1)),
        (12, 24, (3, 2, 2, 1)),
        pytest.param(12, 31, (3, 2, 2, 1), marks=pytest.mark.large),
        (48, 20, (1, 2, 1, 1)),
        pytest.param(48, 96, (3, 2, 2, 1), marks=pytest.mark.large),
    ],
    ids=str,
)
def test_two_cholesky_passes_in_place_give_the_block_qr(backend, components, size, block):
    box = Box(backend, (3, 2, 2, 2))
    coarse, blocks = box.aggregates(block)
    vectors = box.random(size, components, 0)
    basis, gram = box.field(vectors), backend.field(coarse.sites, 2 * size, size, "single")
    product = None
    for _ in range(2):
        backend.restrict(gram, basis, basis, blocks)
        factors = backend.cholesky(gram, product, 0.0)
        backend.prolong(basis, basis, factors.inverse, blocks)
        product = factors.product
    q, r = twin.block_qr(vectors, block)
    assert_close(values_of(backend, basis), box.local(q))
    assert_close(_squares(backend, product), coarse.local(r))
    assert factors.smallest_pivot == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("shift", [0.0, 0.25])
def test_cholesky_shifts_the_diagonal(backend, shift):
    grams, earlier = _grams(3, 7), np.triu(gaussian((3, 2, 7, 7), 1))
    factors = backend.cholesky(
        _factor_field(backend, grams), _factor_field(backend, earlier), shift
    )
    r = dag(np.linalg.cholesky(grams + shift * grams * np.eye(7)))
    assert_close(_squares(backend, factors.inverse), np.linalg.inv(r))
    assert_close(_squares(backend, factors.product), r @ earlier)
    pivots = np.einsum("...ii->...i", r).real ** 2 / np.einsum("...ii->...i", grams).real
    assert factors.smallest_pivot == pytest.approx(pivots.min(), rel=1e-5)


@pytest.mark.parametrize("fault", ["zero", "indefinite", "nan", "inf"])
def test_a_bad_pivot_is_reported(backend, fault):
    grams = _grams(3, 7)
    if fault == "zero":
        grams[1, 1, 4, :] = grams[1, 1, :, 4] = 0
    elif fault == "indefinite":
        grams[1, 1, 2, 6] = grams[1, 1, 6, 2] = 1e3
    else:
        grams[1, 1, 6, 6] = float(fault)
    factors = backend.cholesky(_factor_field(backend, grams), None, 0.0)
    assert factors.smallest_pivot == 0


@pytest.mark.parametrize(
    ("sites", "components", "vectors", "columns"),
    [(5, 12, 1, 4), (33, 14, 11, 11), (70, 12, 24, 24), (3, 48, 20, 1)],
)
def test_gram_and_rotate(backend, sites, components, vectors, columns):
    values, matrix = gaussian((sites, vectors, components), 0), gaussian((vectors, columns), 1)
    source = field_from(backend, values, start=4)
    gram = backend.gram(source)
    assert gram.dtype == np.complex128
    assert_close(gram, np.einsum("xik,xjk->ij", values.conj(), values))

    out = (
        source if columns == vectors else backend.field(source.sites, components, columns, "single")
    )
    backend.rotate(out, source, matrix)
    assert_close(values_of(backend, out), np.einsum("xik,iv->xvk", values, matrix))
