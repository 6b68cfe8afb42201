import numpy as np
import pytest

from tests.kernels.harness import Box, assert_close
from tests.reference import gauge as twin

CUTS = pytest.mark.parametrize("cut", [(), (0, 1, 3)], ids=["periodic", "ghosts"])


def _defects(links):
    unitarity = np.abs(links @ twin.dag(links) - np.eye(3)).max()
    return unitarity, np.abs(np.linalg.det(links) - 1).max()


def _swept(backend, links, beta, key, overrelax=False):
    array = backend.to_device(links.copy())
    backend.heatbath(array, beta, key, overrelax)
    return backend.to_host(array)


def test_link_defects(backend):
    links = twin.random_links((3, 2, 2, 5), 0)
    assert max(backend.link_defects(backend.to_device(links))) < 1e-13
    links[4, 1, 0, 2, 3, 1, 2] += 0.01
    links[0, 0, 1, 1, 2] *= np.exp(0.1j)
    assert backend.link_defects(backend.to_device(links)) == pytest.approx(_defects(links))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_link_that_is_not_finite_has_infinite_defects(backend, value):
    links = twin.random_links((3, 2, 2, 5), 0)
    links[2, 0, 1, 1, 0, 2, 2] = value
    assert backend.link_defects(backend.to_device(links)) == (np.inf, np.inf)


@CUTS
def test_plaquette(backend, cut):
    box = Box(backend, (3, 1, 4, 2), cut)
    links = twin.random_links(box.dims, 0, 0.4)
    expected = 6 * box.volume * twin.plaquette(links)
    assert backend.plaquette_sum(box.gauge_links(links)) == pytest.approx(expected, rel=1e-13)


@CUTS
@pytest.mark.parametrize(("disorder", "weight"), [(0.0, 0.1), (1e-5, 0.1), (1.0, 0.4)])
def test_stout(backend, cut, disorder, weight):
    box = Box(backend, (3, 2, 4, 2), cut)
    links = twin.random_links(box.dims, 0, disorder)
    smeared = backend.to_host(backend.stout(box.gauge_links(links), weight))
    assert_close(smeared, twin.stout(links, weight), "double")


@pytest.mark.parametrize("beta", [0.1, 6.0])
def test_heatbath_moves_every_link_within_su3_as_its_key_says(backend, beta):
    links = twin.random_links((2, 4, 2, 2), 0)
    first, again, other = (_swept(backend, links, beta, key) for key in (2**63 + 5, 2**63 + 5, 6))
    assert max(_defects(first)) < 1e-13
    np.testing.assert_array_equal(first, again)
    for different in (links, other):
        assert np.abs(first - different).max(axis=(-1, -2)).min() > 1e-3


def test_overrelaxation_conserves_the_action(backend):
    links = twin.random_links((2, 4, 2, 4), 0, 0.3)
    moved = _swept(backend, links, 6.0, 1, overrelax=True)
    assert max(_defects(moved)) < 1e-13
    assert np.abs(moved - links).max(axis=(-1, -2)).min() > 1e-3
    assert twin.plaquette(moved) == pytest.approx(twin.plaquette(links), abs=1e-12)


@pytest.mark.large
@pytest.mark.parametrize(
    ("beta", "expected"),
    # The strong-coupling series β/18 + β²/216, and the large-volume value.
    [(1.0, 0.0602), (6.0, 0.5937)],
)
def test_heatbath_reaches_the_known_plaquette(backend, beta, expected):
    box = Box(backend, (6, 6, 6, 6))
    links = box.gauge_links(twin.random_links(box.dims, 0, 0.3))
    plaquettes = []
    for sweep in range(80):
        for overrelax in (False, True):
            backend.heatbath(links.data, beta, sweep, overrelax)
        plaquettes.append(backend.plaquette_sum(links) / (6 * box.volume))
    assert np.mean(plaquettes[30:]) == pytest.approx(expected, abs=0.003)
