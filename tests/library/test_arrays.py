import numpy as np
import pytest

import mgsetup
from tests.library.hierarchies import ACTION, LEVELS, LINKS, OTHER_LINKS, SOURCES, twin_d
from tests.reference import smearing
from tests.reference.gauge import stout
from tests.reference.wilson import hopping_links
from tests.support.engine import deviation

ANGLES = (0.3, -0.2, 0.5, 1.0)
SETTINGS = {"action": {**ACTION, "boundary_angles": ANGLES}, "level": LEVELS}


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnlyCudaInterface:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@pytest.fixture(scope="module")
def multigrid():
    return mgsetup.build(SETTINGS, gauge=OnlyDLPack(LINKS), backend="cpu")


def test_host_arrays_of_any_kind_are_read_and_left_alone(multigrid):
    frozen, expected = SOURCES[0].copy(), 0.24 * twin_d(SOURCES[:1], angles=ANGLES)[0]
    frozen.flags.writeable = False
    for given in (OnlyDLPack(SOURCES[0]), frozen, np.asfortranarray(frozen), frozen.tolist()):
        assert deviation(multigrid.apply(given), expected) < 1e-13
    multigrid.invert(field := frozen.copy(), guess=(guess := 1e-3 * frozen))
    multigrid.solve(field)
    np.testing.assert_array_equal([field, guess], [frozen, 1e-3 * frozen])
    assert multigrid.invert(SOURCES[:0]).field.shape == (0, *multigrid.shape())
    assert multigrid.restrict(SOURCES[:0]).shape == (0, *multigrid.shape(1))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: m.invert(SOURCES, guess=SOURCES[0]), "guess has the shape"),
        (lambda m: m.invert(SOURCES, guess=SOURCES * np.nan), "guess holds numbers that are not"),
        (lambda m: m.invert(SOURCES, tolerance="tight"), "tolerance"),
        (lambda m: m.invert(None), "must hold numbers"),
        (lambda m: m.invert([[1], [1, 2]]), "cannot be used"),
        (lambda m: m.apply(SOURCES, 0.5), "level must be"),
        (lambda m: m.covariant_shift(SOURCES, 8), "direction must be from 0 to 7"),
        (lambda m: m.covariant_shift(SOURCES[..., :2, :], 0), "has the shape"),
        (lambda m: m.apply(type("A", (), {"__cuda_array_interface__": {}})()), "cuda back end"),
        (lambda m: mgsetup.build(SETTINGS, gauge=LINKS, comm="world"), "comm must be"),
        (lambda m: mgsetup.build(SETTINGS, gauge=LINKS, grid=(1, 1, 1, 2)), "needs 2 ranks"),
        (lambda m: mgsetup.build(SETTINGS, gauge=LINKS, grid=(1, 1, 2)), "four whole numbers"),
        (lambda m: mgsetup.build(None, gauge=LINKS), "setup must be a path"),
    ],
)
def test_bad_arguments_are_input_errors(multigrid, call, cause):
    with pytest.raises(mgsetup.InputError, match=cause):
        call(multigrid)


def test_covariant_shifts_take_the_operators_links_and_phases():
    action = {**SETTINGS["action"], "stout_steps": 1, "stout_weight": 0.1, "anisotropy": 2.0}
    multigrid = mgsetup.build({"action": action, "level": LEVELS}, gauge=LINKS)
    links = hopping_links(stout(LINKS, 0.1), 1, ANGLES)
    for direction in range(8):
        expected = np.moveaxis(smearing.shift(links, np.moveaxis(SOURCES, 0, 4), direction), 4, 0)
        for part in (np.s_[:], np.s_[0], np.s_[..., :1, :], np.s_[0, ..., 0, :]):
            found = multigrid.covariant_shift(SOURCES[part], direction)
            assert found.shape == expected[part].shape
            assert deviation(found, expected[part]) < 1e-13


@pytest.mark.parametrize("wrapped", [lambda array: array, OnlyDLPack, OnlyCudaInterface])
def test_gpu_arrays_stay_on_the_gpu(cupy, wrapped, monkeypatch):
    multigrid = mgsetup.build(SETTINGS, gauge=wrapped(cupy.asarray(LINKS)), backend="cuda")
    links, sources = cupy.asarray(OTHER_LINKS), cupy.asarray(SOURCES)
    backend, fetched = multigrid._lattice.backend, []
    to_host = backend.to_host
    monkeypatch.setattr(backend, "to_host", lambda a: fetched.append(a.nbytes) or to_host(a))
    multigrid.update(wrapped(links))
    found = multigrid.invert(wrapped(sources), guess=wrapped(0 * sources), dagger=True)
    assert max(fetched) < SOURCES[0].nbytes
    assert isinstance(found.field, cupy.ndarray)
    assert deviation(multigrid.apply(found.field, dagger=True).get(), 0.24 * SOURCES) < 1e-9
    expected = 0.24 * twin_d(SOURCES, OTHER_LINKS, angles=ANGLES)
    assert deviation(multigrid.apply(wrapped(sources)).get(), expected) < 1e-13


def test_an_array_is_read_only_once_its_stream_has_filled_it(cupy):
    multigrid = mgsetup.build(SETTINGS, gauge=LINKS, backend="cuda")
    expected, ready = multigrid.apply(SOURCES), cupy.asarray(SOURCES)
    late, matrix = cupy.zeros_like(ready), cupy.ones((4096, 4096))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(20):
            matrix @ matrix
        late[...] = ready
        given = OnlyCudaInterface(late)
    assert deviation(multigrid.apply(given).get(), expected) < 1e-13
    stream.synchronize()


def test_the_hierarchy_lives_where_its_links_do(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("there is only one GPU")
    with cupy.cuda.Device(1):
        links, sources = cupy.asarray(LINKS), cupy.asarray(SOURCES)
    multigrid = mgsetup.build(SETTINGS, gauge=links)
    cupy.cuda.Device(0).use()
    assert multigrid.apply(sources).device.id == 1
    assert cupy.cuda.Device().id == 0
    with pytest.raises(mgsetup.InputError, match="lies on GPU 0"):
        multigrid.apply(cupy.asarray(SOURCES))
