import tracemalloc
from itertools import product

import numpy as np
import pytest
from scipy.linalg import orth, subspace_angles

from mgsetup.lattice.shape import BY_HALF, FieldShape
from mgsetup.report.overlap import overlap_of
from tests.support.case import LEVELS, Case, call, flip_bit, result_of

SHAPE = FieldShape((2, 2), BY_HALF)


def vectors(seed, count, shape=(4, 6, 2, 4), components=4):
    values = np.random.default_rng(seed).normal(size=(*shape, count, components, 2))
    return values.view(complex)[..., 0]


def columns(field):
    return np.moveaxis(field, 4, -1).reshape(-1, field.shape[4]).astype(complex)


def blocks_of(field, block):
    """One matrix of columns for each block and chirality."""
    sides = block[::-1]
    for corner in product(
        *(range(0, n, side) for n, side in zip(field.shape, sides, strict=False))
    ):
        part = field[tuple(slice(c, c + side) for c, side in zip(corner, sides, strict=True))]
        yield from map(columns, np.split(part, 2, axis=-1))


def literal_overlaps(a, b, block):
    """A in B: on the whole lattice, of the spans in a block, and of the vectors in range(P)."""
    pairs = list(zip(blocks_of(a, block), blocks_of(b, block), strict=True))

    def common(x, y):
        return (np.cos(subspace_angles(x, y)) ** 2).sum() / x.shape[1]

    inside = sum(np.linalg.norm(orth(y).conj().T @ x, axis=0) ** 2 for x, y in pairs)
    return [
        common(columns(a), columns(b)),
        np.mean([common(x, y) for x, y in pairs]),
        np.mean(inside / np.linalg.norm(columns(a), axis=0) ** 2),
    ]


def overlaps(a, b, block, direction="a_in_b"):
    found = overlap_of(zip(a, b, strict=True), block, SHAPE)
    return [getattr(s, direction) for s in (found.whole, found.blocks.spaces, found.blocks.vectors)]


@pytest.mark.parametrize("block", [(2, 1, 3, 2), (4, 2, 1, 1), (1, 2, 6, 4)])
def test_against_principal_angles(block):
    a, b = vectors(1, 3), vectors(2, 5)
    b[..., :2, :] += 2 * a[..., 1:, :]
    assert overlaps(a, b, block) == pytest.approx(literal_overlaps(a, b, block))
    assert overlaps(a, b, block, "b_in_a") == pytest.approx(literal_overlaps(b, a, block))


def test_blocks_see_what_the_whole_lattice_does_not():
    a = vectors(1, 3)
    b = a.copy()
    b[2:] *= -1
    whole, *local = overlaps(a, b, (2, 2, 2, 2))
    assert whole < 0.05
    assert local == pytest.approx([1, 1])


def test_unrelated_vectors_overlap_by_chance():
    a, b = vectors(1, 3, (8, 8, 8, 8)), vectors(2, 6, (8, 8, 8, 8))
    blocks = overlap_of(zip(a, b, strict=True), (2, 2, 2, 2), SHAPE).blocks
    assert vars(blocks.spaces) == pytest.approx(vars(blocks.chance), rel=0.05)


def test_dependent_vectors_span_less():
    a = vectors(1, 2)
    assert overlaps(a, a[..., [0, 0], :], (2, 2, 2, 2))[:2] == pytest.approx([0.5, 0.5])


def test_holds_no_whole_field():
    shape, times = (4, 4, 4), 400
    slices = ((vectors(t, 4, shape), vectors(t + times, 4, shape)) for t in range(times))
    tracemalloc.start()
    overlap_of(slices, (2, 2, 2, 2), SHAPE)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < times * vectors(0, 4, shape).nbytes / 10


def test_two_seeds(finished, case):
    case.run(seed=2)
    found = result_of("diff", finished.folder, case.folder)
    assert found["settings"] == {"seed": [1, 2]}
    solves = [each.manifest("verify")["diagnostics"]["iterations"] for each in (finished, case)]
    assert found["iterations"] == solves
    fine, coarse = found["levels"]
    shares = fine["overlap"]["whole"], *map(fine["overlap"]["blocks"].get, ("spaces", "vectors"))
    a, b = (each.vectors() for each in (finished, case))
    assert [s["a_in_b"] for s in shares] == pytest.approx(literal_overlaps(a, b, (2, 2, 2, 2)))
    assert coarse["overlap"] is None
    assert "bases differ" in coarse["note"]


def test_same_basis_compares_the_coarse_level_too(finished, case):
    case.run(level=[LEVELS[0], {"block": [2, 1, 1, 2], "vectors": 4}])
    found = result_of("diff", finished.folder, case.folder)
    assert found["settings"] == {"level 1 block": ["1x1x1x2", "2x1x1x2"]}
    coarse = found["levels"][1]
    assert coarse["overlap"]["whole"]["a_in_b"] == pytest.approx(1)
    assert coarse["overlap"]["blocks"] is None
    assert "the blocks differ" in call("diff", finished.folder, case.folder)[1]


def test_what_cannot_be_compared_is_named(finished, case, tmp_path):
    other = Case(tmp_path / "other", (4, 4, 4, 4), level=LEVELS[:1])
    other.run()
    assert "level 0: the lattices differ" in call("diff", finished.folder, other.folder)[1]
    flip_bit(case.data_file("null-0"))
    status, _, err = call("diff", finished.folder, case.folder)
    assert status == 1
    assert "null-0.h5" in err
    result_of("clean", case.folder, "--drop", "null")
    assert "null-0 of B is dropped" in call("diff", finished.folder, case.folder)[1]
    assert call("diff", finished.folder, finished.gauge)[0] == 2
