import numpy as np
import pytest

from mgsetup.kernels.records import Projection
from tests.kernels.harness import Box, assert_close, entries_of
from tests.kernels.wilson_inputs import KAPPA, WilsonInputs
from tests.reference.coarse import block_qr, chiral_shift, galerkin
from tests.reference.gauge import gaussian
from tests.reference.wilson import hop_matrices

SHIFT = 0.05 - 0.2j


def large(*values):
    return pytest.param(*values, marks=pytest.mark.large)


def _check(backend, coarse, actual, expected, precision="single"):
    (y, x), (twin_y, twin_x) = actual, expected
    size = twin_x.shape[-1]
    assert (y.slots, y.size, x.slots, x.size) == (8, size, 1, size)
    assert_close(entries_of(backend, y), coarse.local(twin_y), precision)
    twin_x = twin_x + chiral_shift(SHIFT, size)
    assert_close(entries_of(backend, x)[:, 0], coarse.local(twin_x), precision)


@pytest.mark.parametrize(
    ("vectors", "dims", "block", "cut", "kind", "precision"),
    [
        (1, (3, 2, 2, 2), (1, 1, 2, 1), (), "block-free", "single"),
        (4, (6, 3, 2, 2), (3, 1, 1, 2), (0, 3), "shifted", "single"),
        (6, (6, 2, 3, 2), (6, 1, 1, 1), (), "hermitian", "single"),
        (7, (2, 2, 6, 3), (2, 1, 3, 1), (0, 1, 2, 3), "inverse-twisted", "single"),
        (4, (2, 2, 2, 3), (2, 2, 1, 1), (), "general", "single"),
        (20, (4, 2, 2, 3), (2, 2, 2, 1), (), "inverse", "single"),
        (24, (4, 2, 2, 4), (2, 2, 2, 2), (3,), "inverse", "single"),
        (24, (2, 4, 2, 2), (2, 2, 2, 2), (), "hermitian", "single"),
        (4, (2, 2, 4, 2), (2, 2, 2, 2), (), "block-free-inverse", "single"),
        (33, (2, 2, 2, 3), (2, 2, 2, 1), (), "inverse", "single"),
        (3, (3, 3, 4, 3), (3, 3, 2, 3), (2,), "inverse-general", "half"),
        (9, (2, 2, 2, 6), (2, 2, 2, 2), (), "shifted", "half"),
        large(12, (6, 6, 3, 5), (3, 2, 3, 5), (1,), "inverse", "single"),
        large(24, (8, 4, 4, 12), (4, 4, 4, 4), (), "inverse-general", "single"),
        large(24, (8, 4, 4, 12), (4, 4, 4, 4), (), "inverse", "half"),
        large(32, (4, 4, 4, 8), (4, 4, 4, 4), (), "inverse", "single"),
        large(32, (4, 4, 4, 8), (4, 4, 4, 4), (0, 3), "inverse", "half"),
        large(64, (4, 2, 2, 4), (4, 2, 2, 2), (), "hermitian", "single"),
        large(96, (4, 2, 2, 4), (4, 2, 2, 2), (3,), "inverse", "single"),
        large(128, (4, 2, 2, 4), (4, 2, 2, 2), (), "inverse", "half"),
    ],
    ids=str,
)
def test_wilson_galerkin(backend, vectors, dims, block, cut, kind, precision):
    box = Box(backend, dims, cut)
    inputs, (coarse, blocks) = WilsonInputs(box), box.coarsen(block)
    preconditioned = "inverse" in kind
    links, twin_links = inputs.hop_links("single")
    term, twin_term = inputs.term(kind.removesuffix("-inverse"), "single")
    twin_basis, _ = block_qr(box.random(vectors, 12, 2), block)
    basis = box.field(twin_basis)

    job = Projection(basis, box.reach_of(basis.data), blocks, KAPPA, SHIFT, precision == "half")
    actual = backend.wilson_galerkin(job, links, term, preconditioned)
    diagonal = np.linalg.inv(twin_term) if preconditioned else twin_term
    expected = galerkin(
        twin_basis, hop_matrices(twin_links), diagonal, KAPPA, block, preconditioned
    )
    _check(backend, coarse, actual, expected, precision)


@pytest.mark.parametrize(
    ("finer", "vectors", "dims", "block", "cut", "has_diagonal"),
    [
        (1, 1, (3, 2, 1, 2), (1, 1, 1, 2), (), True),
        (4, 7, (6, 3, 1, 2), (3, 1, 1, 2), (0, 2), False),
        (7, 4, (2, 6, 3, 1), (1, 6, 1, 1), (1, 2), True),
        (6, 6, (4, 2, 2, 3), (2, 2, 2, 1), (), True),
        (20, 20, (2, 1, 1, 3), (2, 1, 1, 1), (), False),
        (24, 24, (4, 1, 1, 2), (2, 1, 1, 2), (0,), False),
        (24, 32, (2, 2, 1, 2), (1, 2, 1, 2), (), True),
        (32, 32, (2, 1, 1, 2), (2, 1, 1, 1), (), False),
        large(24, 64, (2, 2, 1, 2), (2, 2, 1, 1), (), True),
        large(24, 96, (2, 2, 2, 2), (2, 2, 2, 1), (3,), False),
        large(64, 64, (2, 1, 1, 2), (2, 1, 1, 1), (), False),
        large(64, 96, (2, 1, 1, 2), (1, 1, 1, 2), (), True),
        large(96, 96, (2, 1, 1, 2), (2, 1, 1, 1), (0,), True),
    ],
    ids=str,
)
def test_stencil_galerkin(backend, finer, vectors, dims, block, cut, has_diagonal):
    box, size = Box(backend, dims, cut), 2 * finer
    coarse, blocks = box.coarsen(block)
    twin_links = gaussian((*box.shape, 8, size, size), 0)
    twin_diagonal = gaussian((*box.shape, size, size), 1) if has_diagonal else np.eye(size)
    twin_basis, _ = block_qr(box.random(vectors, size, 2), block)
    basis, links = box.field(twin_basis), box.matrices(twin_links)
    diagonal = box.matrices(twin_diagonal) if has_diagonal else None

    reach = box.reach_of(basis.data)
    actual = backend.stencil_galerkin(
        Projection(basis, reach, blocks, KAPPA, SHIFT), links, diagonal
    )
    _check(backend, coarse, actual, galerkin(twin_basis, twin_links, twin_diagonal, KAPPA, block))
