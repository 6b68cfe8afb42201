import numpy as np
import pytest

from mgsetup.storage.formats.usqcd import write_usqcd_propagator
from tests.reference import wilson
from tests.reference.gauge import gaussian, random_links
from tests.storage.formats.propagators import milc_operator, read_pairs

DIMS, KAPPA = (2, 4, 3, 6), 0.12


def write(path, sources, solutions, slices):
    def slabs(values):
        return np.array_split(values.reshape(*values.shape[:5], 12), min(4, len(values)))

    write_usqcd_propagator(
        path,
        DIMS,
        slabs(sources[slices.start : slices.stop]),
        slabs(solutions),
        source_slices=slices,
        vectors=sources.shape[4],
        normalisation=2 * KAPPA,
        info="<a> & b",
    )
    return read_pairs(path)


@pytest.mark.parametrize("vectors", [1, 4, 12])
def test_each_pair_solves_milcs_equation(tmp_path, vectors):
    links, psi = random_links(DIMS, 1, 0.4), gaussian((*DIMS[::-1], vectors, 4, 3), 2)
    eta = wilson.apply_m(links, psi, kappa=KAPPA, csw_space=1.3, csw_time=1.3) / (2 * KAPPA)
    sources, solutions = write(tmp_path / "p", eta, psi, range(6))
    assert sources.shape == eta.shape
    found = milc_operator(links, solutions, kappa=KAPPA, csw=1.3)
    np.testing.assert_allclose(found, sources, atol=1e-13)


@pytest.mark.parametrize("slices", [range(1), range(5, 6), range(2, 5)])
def test_a_point_source_stays_the_unit_matrix_in_milcs_order(tmp_path, slices):
    eta = np.zeros((*DIMS[::-1], 12, 4, 3), complex)
    eta[slices[-1], 2, 3, 1] = np.eye(12).reshape(12, 4, 3)
    sources, _ = write(tmp_path / "p", eta, eta, slices)
    for pair in range(12):
        [place] = np.argwhere(sources[..., pair, :, :])
        assert list(place) == [slices[-1], 2, 3, 1, pair % 4, pair // 4]
    assert sources.sum() == 12


def test_too_few_slices_are_an_error(tmp_path):
    eta = gaussian((*DIMS[::-1], 1, 4, 3), 2)
    with pytest.raises(ValueError, match="only 5 of 6"):
        write(tmp_path / "p", eta, eta[:5], range(6))
