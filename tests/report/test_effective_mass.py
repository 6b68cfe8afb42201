import numpy as np
import pytest

from mgsetup.report.effective_mass import effective_mass, jackknife


@pytest.mark.parametrize("extent", [2, 7, 16, 192])
def test_one_state_gives_its_mass_at_every_time(extent):
    masses, t = np.array([[0.02], [0.4], [3.0]]), np.arange(extent)
    forward, expected = np.exp(-masses * t), masses.repeat(extent // 2, axis=1)
    both = -3 * (forward + np.exp(-masses * (extent - t)))
    np.testing.assert_allclose(effective_mass(both, "cosh"), expected, rtol=1e-9)
    np.testing.assert_allclose(effective_mass(forward, "log"), expected, rtol=1e-9)


def test_the_cosh_form_ignores_what_is_odd_in_time():
    t = np.arange(12)
    correlator = np.cosh(0.5 * (t - 6)) + 0.3 * np.sin(2 * np.pi * t / 12)
    np.testing.assert_allclose(effective_mass(correlator, "cosh"), 0.5)


def test_no_mass_is_made_up():
    correlator = np.array([4.0, -2, -1, -3, 0, 1, 0, -3, -1, -2])
    assert np.isnan(effective_mass(correlator, "cosh")).tolist() == [True, False, True, True, True]
    expected = [np.nan, np.log(2), -np.log(3), np.nan, np.nan]
    np.testing.assert_allclose(effective_mass(correlator, "log"), expected)


def test_the_jackknife_propagates_the_standard_error():
    samples = np.random.default_rng(1).normal(5, 0.1, (200, 3))
    mean, error = samples.mean(axis=0), samples.std(axis=0, ddof=1) / np.sqrt(200)
    np.testing.assert_allclose(jackknife(samples, lambda x: x), [mean, error])
    np.testing.assert_allclose(jackknife(samples, np.log), [np.log(mean), error / mean], rtol=1e-3)
    assert np.isnan(jackknife(samples[:1], np.log)[1]).all()
