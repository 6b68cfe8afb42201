"""The Python behind the C functions, called as they call it, on every back end."""

import ctypes
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from mgsetup.capi import memory, native
from mgsetup.capi import solver as solver_module
from mgsetup.capi.ddalphaamg import calls, library
from mgsetup.capi.entry import BAD_INPUT, NOT_CONVERGED, OK, call
from mgsetup.capi.ranks import ALONE
from mgsetup.capi.structures import Init, Options, Parameters, Status, System
from tests.emulator.arrays import DeviceArray
from tests.emulator.device import EmulatedDevice
from tests.reference.gauge import gaussian, random_links
from tests.reference.wilson import GAMMA, GAMMA5, apply_m, hopping_links, parity_mask
from tests.support.engine import deviation

DIMS = (2, 2, 2, 4)
VOLUME = 32
LINKS = random_links(DIMS, 1, 0.3)
SOURCE = gaussian((*DIMS[::-1], 4, 3), 2)
SETUP = b"""
max_iterations = 4
action = {kappa = 0.1, csw = 1.3}
level = [{block = [2, 2, 2, 2], vectors = 4}]
"""


def twin_d(field, links=LINKS, **changes):
    image = apply_m(
        links, field[..., None, :, :], kappa=0.1, csw_space=1.3, csw_time=1.3, **changes
    )
    return image[..., 0, :, :] / 0.2


def address(value):
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    if hasattr(value, "__cuda_array_interface__"):
        return value.__cuda_array_interface__["data"][0]
    return ctypes.addressof(value) if hasattr(value, "_b_base_") else value


def outcome(name, *arguments):
    code, message = call(name, tuple(map(address, arguments)))
    return code, message.decode()


def succeed(name, *arguments):
    code, message = outcome(name, *arguments)
    assert code == OK, message


def options_of(**members):
    members = {"size": ctypes.sizeof(Options), "setup_text": SETUP, "dims": DIMS, **members}
    return Options(**{name: address(value) for name, value in members.items()})


def created(**members):
    succeed("native.create", solver := ctypes.c_void_p(), ALONE, options_of(**members))
    return solver.value


def solve(solver, solutions, sources, **members):
    x, b = (
        np.array([address(each) for each in fields], np.uintp) for fields in (solutions, sources)
    )
    members = {"size": ctypes.sizeof(System), "count": len(x), "x": x, "b": b, **members}
    system = System(**{name: address(value) for name, value in members.items()})
    return outcome("native.solve", solver, system)


@pytest.fixture
def device(backend, monkeypatch):
    """`backend`, for the library. Fields take several turns through the pinned buffers."""
    monkeypatch.setattr("mgsetup.api.open_backend", lambda *_: backend)
    monkeypatch.setattr(memory, "CHUNK", 100)
    if isinstance(getattr(backend, "device", None), EmulatedDevice):
        monkeypatch.setattr(backend.device, "adopt", adopted)
    return backend


def adopted(array):
    """As CuPy does, it takes any object with the CUDA array interface."""
    if isinstance(array, DeviceArray):
        return array
    return DeviceArray(
        np.asarray(SimpleNamespace(__array_interface__=array.__cuda_array_interface__))
    )


def layout(name, items, length):
    """Offsets, their stride, and where each number then lies."""
    order = np.random.default_rng(0).permutation(items)
    offsets, stride = {
        "whole items": (length * order, 1),
        "components slowest": (order, items),
        "gaps": ((length + 1) * order + 5, 1),
    }[name]
    return offsets, stride, offsets[:, None] + stride * np.arange(length)


def laid_out(values, places):
    array = np.full(places.max() + 2, np.nan, complex)
    array[places] = values.reshape(places.shape)
    return array


@pytest.mark.parametrize(
    ("name", "on_device"),
    [("whole items", 0), ("components slowest", 0), ("gaps", 0), ("gaps", 1)],
)
def test_layouts_in_host_and_device_memory(device, name, on_device):
    if on_device and device.name == "cpu":
        pytest.skip("the CPU has no memory of its own")
    put, get = (device.to_device, device.to_host) if on_device else (np.asarray, np.asarray)
    sites, site_stride, site_places = layout(name, VOLUME, 12)
    links, link_stride, link_places = layout(name, 4 * VOLUME, 9)
    tables = {"site_offsets": sites, "link_offsets": links}
    strides = {"site_stride": site_stride, "link_stride": link_stride}
    solver = created(**tables, **strides, spin_map=2, links_have_phases=1)
    succeed("native.set_links", solver, put(laid_out(hopping_links(LINKS), link_places)), on_device)
    field = put(laid_out(SOURCE, site_places))
    assert solve(solver, [field], [field], memory=on_device, tolerance=1e-4) == (OK, "")
    solution = get(field)[site_places].reshape(SOURCE.shape)
    assert deviation(GAMMA[1] @ twin_d(GAMMA[1] @ solution), SOURCE) < 1e-4
    assert np.isnan(get(field)).sum() == len(field) - SOURCE.size
    succeed("native.destroy", solver)


def test_parities_may_share_their_offsets(device):
    solver = created(site_offsets=12 * (np.arange(VOLUME) // 2))
    succeed("native.set_links", solver, LINKS, 0)
    even, whole = parity_mask(SOURCE.shape, 0), np.zeros_like(SOURCE)
    half, solution = SOURCE[even], np.empty_like(SOURCE[even])
    assert solve(solver, [solution], [half], sites=1, tolerance=1e-5) == (OK, "")
    assert "two sites overlap" in solve(solver, [whole], [whole])[1]
    whole[even] = half
    plain = created()
    succeed("native.set_links", plain, LINKS, 0)
    assert solve(plain, [whole], [whole], tolerance=1e-5) == (OK, "")
    assert deviation(solution, whole[even]) < 1e-4


def opened(links, **members):
    sizes = {"global_lattice": DIMS[::-1], "procs": (1, 1, 1, 1), "block_lattice": (2, 2, 2, 2)}
    init = Init(**sizes, kappa=0.1, csw=1.3, **members)
    succeed("ddalphaamg.calls.initialize", 0, ALONE, 0, init, parameters := Parameters())
    parameters.mg_basis_vectors[0] = 4
    succeed("ddalphaamg.calls.update_parameters", 0, parameters, 0)
    succeed("ddalphaamg.calls.set_configuration", 0, links[..., ::-1, :, :].copy())
    return parameters


def squared(source, tolerance):
    out, status = np.empty_like(source), Status()
    ends = (address(out),), (address(source),)
    succeed("ddalphaamg.calls.solve", status, "squared", *ends, tolerance)
    return out, status


def squared_twin(field, mu):
    for sign in (1, -1):
        field = GAMMA5 @ GAMMA[1] @ twin_d(GAMMA[1] @ field, mu=sign * mu)
    return field


def test_a_squared_solve_on_links_that_have_their_sign(device):
    opened(hopping_links(LINKS), mu=0.3, bc=0)
    assert deviation(squared_twin(squared(SOURCE, 1e-3)[0], 0.3), SOURCE) < 1e-3


def test_squared_solves_at_the_ends_of_the_tolerances_range():
    opened(LINKS, mu=0.3, bc=1)
    assert not squared(np.zeros_like(SOURCE), np.inf)[0].any()
    with pytest.MonkeyPatch.context() as patch:
        # As a light quark would, this asks more of the second system than rounding allows.
        patch.setattr(library, "OPERATOR_NORM", 1e12)
        patch.setattr(library, "TIGHTEST", 1e-300)
        patch.setattr("mgsetup.library.multigrid._checked_tolerance", float)
        solution, status = squared(SOURCE, 1e-12)
    assert status.info <= 1e-12
    assert deviation(squared_twin(solution, 0.3), SOURCE) < 1e-11


def test_changes_wait_for_the_solve_and_cost_one_update(monkeypatch):
    parameters, updates, updated = opened(LINKS, mu=0.3, bc=1), [], solver_module.updated
    monkeypatch.setattr(
        solver_module, "updated", lambda *given: updates.append(1) or updated(*given)
    )
    succeed("ddalphaamg.calls.setup", 0)
    parameters.mu, parameters.mu_factor[1], parameters.mg_basis_vectors[0] = 0.2, 3, 8
    succeed("ddalphaamg.calls.update_parameters", 0, parameters, 0)
    succeed("ddalphaamg.calls.set_configuration", 0, LINKS[..., ::-1, :, :].copy())
    squared(SOURCE, 1e-3), squared(SOURCE, 1e-3)
    assert len(updates) == 1
    multigrid = calls._library().multigrid(parameters)
    assert multigrid.shape(1)[-1] == 4
    assert multigrid._cycles.plain.hierarchy.shifts == [pytest.approx(-2j * 0.1 * 0.2 * (3 - 1))]
    succeed("ddalphaamg.calls.setup", 0)
    assert calls._library().multigrid(parameters).shape(1)[-1] == 8


def test_both_interfaces_give_one_doublet(device):
    """The native one changes its kind, and with that the shape of its fields."""
    parameters, source = opened(LINKS, mu=0.3, bc=1), gaussian((2, *SOURCE.shape), 4)
    parameters.epsbar, solution = 0.2, np.empty_like(source)
    succeed("ddalphaamg.calls.update_parameters", 0, parameters, 0)
    ends = (tuple(map(address, each)) for each in (solution, source))
    succeed("ddalphaamg.calls.solve", 0, "plain", *ends, 1e-3)
    succeed("native.set_links", solver := created(spin_map=2), LINKS, 0)
    succeed("native.setup", solver, 0)
    succeed("native.set_action", solver, b"kind = 'doublet'\nmubar = -0.3\nepsbar = 0.2")
    field = np.stack(source, 4)
    assert solve(solver, [field], [field], tolerance=1e-3) == (OK, "")
    assert deviation(field, np.stack(solution, 4)) < 1e-2


def test_more_sources_than_go_at_once():
    succeed("native.set_links", solver := created(backend=1), LINKS, 0)
    sources, counts = gaussian((13, *SOURCE.shape), 3), np.zeros(14, np.intc)
    solutions = np.empty_like(sources)
    assert solve(solver, solutions, sources, iterations=counts) == (OK, "")
    assert max(map(deviation, map(twin_d, solutions), sources)) < 1e-10
    assert list(counts > 0) == [True] * 13 + [False]


def test_a_set_up_is_stored_and_reused(tmp_path):
    (file := tmp_path / "setup.toml").write_bytes(b'output = "kept"' + SETUP)
    times = []
    for _ in range(2):
        solver = created(setup_text=None, setup_file=bytes(file))
        succeed("native.set_links", solver, LINKS, 0)
        succeed("native.setup", solver, 0)
        times.append([path.stat().st_mtime_ns for path in tmp_path.glob("kept/null-0/**/*.h5")])
    succeed("native.set_links", solver, random_links(DIMS, 2, 0.3), 0)
    succeed("native.setup", solver, 0)
    assert times[0] == times[1] != [] and len(list(tmp_path.glob("kept/null-0/*"))) == 1


def test_old_hierarchies_do_not_wait_for_the_collector():
    succeed("native.set_links", solver := created(), LINKS, 0)
    gc.disable()
    try:
        for call_name, argument in (("set_action", b"kappa = 0.09"), ("destroy", None)):
            solve(solver, [SOURCE.copy()], [SOURCE])
            coarse = weakref.ref(
                native._handles[solver].solver._made[0].cycle().hierarchy.operators[1]
            )
            succeed(f"native.{call_name}", solver, *filter(None, [argument]))
            solve(solver, [SOURCE.copy()], [SOURCE])
            assert coarse() is None
    finally:
        gc.enable()


def test_links_and_boundary_cannot_differ_without_a_word():
    solver, signed = created(links_have_phases=1, grid=(0, 0, 0, 1)), hopping_links(LINKS)
    assert outcome("native.set_links", solver, signed, 0) == (OK, "")
    succeed("native.set_action", solver, b"time_boundary = 'periodic'")
    assert "set them again" in solve(solver, [SOURCE.copy()], [SOURCE])[1]
    assert "sign was taken out" in outcome("native.set_links", solver, signed, 0)[1]


def test_mu_is_not_lost_on_the_way_through_another_kind():
    succeed("native.set_action", solver := created(), b"mu = 0.3")
    succeed("native.set_action", solver, b"kind = 'doublet'\nmubar = 0.1\nepsbar = 0.2")
    assert "needs mu too" in outcome("native.set_action", solver, b"kind = 'wilson'")[1]


def test_misaligned_device_memory_is_refused(device):
    if device.name == "cpu":
        pytest.skip("the CPU has no memory of its own")
    links = device.to_device(LINKS)
    assert "aligned" in outcome("native.set_links", created(), address(links) + 8, 1)[1]


def test_tmlqcd_always_finds_a_reason_to_send_its_kappa():
    (parameters := opened(LINKS)).smoother_iterations = 4
    succeed("ddalphaamg.calls.update_parameters", 0, parameters, 0)
    succeed("ddalphaamg.calls.get_parameters", parameters)
    assert parameters.smoother_iterations != 4


def test_a_failed_solve_is_told_from_bad_input(monkeypatch):
    monkeypatch.setattr("mgsetup.multigrid.solve.MOST_ITERATIONS", 1)
    succeed("native.set_links", solver := created(), LINKS, 0)
    code, message = solve(solver, [SOURCE.copy()], [SOURCE])
    assert (code, "the solve stopped" in message) == (NOT_CONVERGED, True)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"size": 0}, "options.size must be"),
        ({"setup_text": None}, "one of setup_file and setup_text"),
        ({"setup_text": b"mass ="}, "not valid TOML"),
        ({"setup_text": b"\xff"}, "not valid TOML"),
        ({"setup_text": b"dims = [4, 4, 4, 4]" + SETUP}, "not `dims`"),
        ({"dims": (0, 2, 2, 2)}, "dims must be four whole numbers"),
        ({"dims": (3, 2, 2, 2)}, "does not fit"),
        ({"grid": (1, 1, 1, 2)}, "needs 2 ranks"),
        ({"setup_text": b"measure = [{name = 'm'}]" + SETUP}, "measures nothing"),
        ({"gpu": -1}, "gpu must not be negative"),
        ({"spin_map": 3}, "spin_map must be"),
        ({"backend": -1}, "backend must be"),
        ({"site_stride": 32}, "site_stride needs site_offsets"),
        ({"link_offsets": np.zeros(4 * VOLUME, int)}, "two links overlap"),
        ({"link_offsets": np.full(4 * VOLUME, 2**62)}, "out of range"),
    ],
)
def test_bad_options(members, cause):
    code, message = outcome("native.create", ctypes.c_void_p(), ALONE, options_of(**members))
    assert (code, cause in message) == (BAD_INPUT, True), message


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"x": None}, "x is a null pointer"),
        ({"b": np.zeros(1, np.uintp)}, "b[0] is a null pointer"),
        ({"count": -1}, "count must be at most"),
        ({"sites": 3}, "sites must be"),
        ({"sites": 1, "use_guess": 1}, "use_guess needs all sites"),
        ({"tolerance": -1.0}, "tolerance must be"),
    ],
)
def test_bad_systems(members, cause):
    succeed("native.set_links", solver := created(), LINKS, 0)
    code, message = solve(solver, [SOURCE.copy()], [SOURCE], **members)
    assert (code, cause in message) == (BAD_INPUT, True), message


def test_a_later_versions_structure_serves_unless_it_sets_a_new_member():
    class Later(Options):
        _fields_ = (("new", ctypes.c_int64),)

    options = Later(size=ctypes.sizeof(Later), setup_text=SETUP, dims=DIMS)
    succeed("native.create", ctypes.c_void_p(), ALONE, options)
    options.new = 1
    assert "does not have" in outcome("native.create", ctypes.c_void_p(), ALONE, options)[1]


@pytest.mark.parametrize(
    ("mirror", "name", "first"),
    [
        (Options, "mgsetup_options", "size"),
        (System, "mgsetup_system", "size"),
        (Init, "DDalphaAMG_init", "global_lattice"),
        (Parameters, "DDalphaAMG_parameters", "method"),
        (Status, "DDalphaAMG_status", "success"),
    ],
)
def test_the_headers_agree_with_their_mirrors(program, mirror, name, first):
    start = f"offsetof({name}, {first})"
    facts = [f"sizeof({name}) - {start} == {ctypes.sizeof(mirror)}"]
    for member, _ in mirror._fields_:
        place = getattr(mirror, member)
        facts += [f"offsetof({name}, {member}) - {start} == {place.offset}"]
        facts += [f"sizeof((({name}*)0)->{member}) == {place.size}"]
    lines = ["#include <DDalphaAMG.h>", "#include <mgsetup.h>"]
    lines += [f'_Static_assert({fact}, "");' for fact in facts]
    (source := program.folder / "facts.c").write_text("\n".join(lines))
    program.compile(source, "-c")
    assert (program.folder / "client").exists()
