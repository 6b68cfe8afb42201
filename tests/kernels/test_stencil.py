import numpy as np
import pytest

from tests.kernels.harness import (
    Box,
    assert_close,
    entries_of,
    matrices_from,
    table,
    values_of,
)
from tests.reference.coarse import apply_diagonal, apply_links
from tests.reference.gauge import dag, gaussian

SCALE, PLUS_WEIGHTS = -0.21, (0.7, -1.1, 0.4)


def test_matrices_load_and_unload_by_site(backend):
    values, patch = gaussian((5, 8, 14, 14), 0), gaussian((2, 8, 14, 14), 1).astype(np.complex64)
    matrices = matrices_from(backend, values)
    backend.load_matrices(matrices, backend.to_device(patch), table(backend, [3, 1]))
    backend.load_matrices(matrices, backend.to_device(patch[:0]), table(backend, []))
    values[[3, 1]] = patch
    for sites in ([4, 1, 1, 0, 3], []):
        read = backend.to_host(backend.unload_matrices(matrices, table(backend, sites)))
        np.testing.assert_array_equal(read, values[sites].astype(np.complex64), strict=True)


@pytest.mark.parametrize("size", [2, 14, 48, pytest.param(192, marks=pytest.mark.large)])
def test_invert_and_multiply(backend, size):
    # The dominant entries lie off the diagonal, where only pivoting finds them.
    diagonal = gaussian((3, 1, size, size), 0) / (4 * np.sqrt(size)) + np.eye(size)[::-1]
    diagonal[..., 0, 0] = 0
    links = gaussian((3, 8, size, size), 1)
    inverse = backend.invert(matrices_from(backend, diagonal))
    assert_close(entries_of(backend, inverse), np.linalg.inv(diagonal))
    product = backend.multiply(inverse, matrices_from(backend, links))
    assert_close(entries_of(backend, product), np.linalg.solve(diagonal, links))


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_matrix_without_an_inverse_is_refused(backend, value):
    diagonal = gaussian((3, 1, 14, 14), 0)
    diagonal[2, 0, :, 5] = value
    with pytest.raises(ZeroDivisionError):
        backend.invert(matrices_from(backend, diagonal))


@pytest.mark.parametrize(
    ("size", "vectors", "dagger"), [(14, 1, True), (48, 1, False), (8, 7, False), (48, 24, True)]
)
def test_apply_diagonal(backend, size, vectors, dagger):
    box = Box(backend, (2, 1, 3, 2))
    diagonal, psi = gaussian((*box.shape, size, size), 0), box.random(vectors, size, 1)
    odd = box.parities[1]
    out = backend.field(odd, size, vectors, "single")
    backend.apply_diagonal(out, box.field(psi, sites=odd), box.matrices(diagonal), dagger)
    expected = apply_diagonal(dag(diagonal) if dagger else diagonal, psi)
    assert_close(values_of(backend, out), box.local(expected)[odd])


@pytest.mark.parametrize(
    ("size", "vectors", "dims", "cut", "parity", "plus", "options"),
    [
        (2, 1, (3, 1, 2, 1), (), None, 0, ""),
        (14, 1, (4, 2, 2, 2), (0,), 0, 2, "adjoint"),
        (48, 1, (2, 2, 2, 2), (), 1, 1, "lowered"),
        (8, 7, (3, 1, 2, 3), (1, 3), None, 3, "adjoint"),
        (12, 4, (2, 2, 2, 4), (3,), 1, 0, "lowered adjoint"),
        (40, 20, (1, 2, 1, 3), (), None, 1, ""),
        (48, 24, (2, 2, 2, 2), (2,), 0, 3, ""),
        (48, 32, (2, 1, 1, 2), (), None, 2, "lowered"),
        (10, 41, (2, 1, 1, 1), (0,), None, 1, "lowered"),
        pytest.param(48, 24, (4, 4, 4, 8), (3,), 0, 3, "lowered", marks=pytest.mark.large),
        pytest.param(48, 12, (4, 4, 4, 8), (), 1, 2, "lowered", marks=pytest.mark.large),
        pytest.param(14, 256, (2, 2, 2, 2), (1,), 1, 1, "lowered", marks=pytest.mark.large),
        pytest.param(128, 96, (2, 1, 1, 2), (), None, 1, "", marks=pytest.mark.large),
        pytest.param(192, 96, (2, 1, 1, 1), (), None, 0, "adjoint", marks=pytest.mark.large),
    ],
    ids=str,
)
def test_stencil_hop(backend, size, vectors, dims, cut, parity, plus, options):
    box, twin = Box(backend, dims, cut), gaussian((*dims[::-1], 8, size, size), 0)
    links = box.matrices(twin)
    if "lowered" in options:
        links = backend.lower_matrices(links)
    if "adjoint" in options:
        links = backend.adjoint_links(links, box.reach_of(links.data))
    assert links.precision == (backend.lowest_precision if "lowered" in options else "single")

    written, read = (box.sites,) * 2 if parity is None else box.parities[:: 1 - 2 * parity]
    psi, *added = (box.random(vectors, size, seed) for seed in range(1, 5))
    source, fields = box.field(psi, sites=read), [box.field(a, sites=written) for a in added]
    out, terms = fields[1], list(zip(PLUS_WEIGHTS, fields, strict=True))[:plus]
    reaches = [box.reach()]
    if cut:
        inner, edge = box.inner_and_edge(written)
        reaches = [box.reach(sites=inner), box.reach_of(source.data, read, edge)]
    for reach in reaches:
        backend.stencil_hop(out, source, links, reach, SCALE, terms, rough=bool(plus % 2))

    expected = SCALE * apply_links(twin, psi, "adjoint" in options)
    expected += sum(PLUS_WEIGHTS[index] * added[index] for index in range(plus))
    assert_close(values_of(backend, out), box.local(expected)[written], links.precision)
