"""A user's own function, and the example of one."""

import numpy as np
import pytest

from mgsetup.lattice.geometry import Lattice
from mgsetup.measure.function import on_host
from tests.support.case import ROOT, computed, finish, start

EXAMPLE = f"{ROOT}/examples/three_point.py:pion_charge"


def with_function(case, body, **table):
    case.file.with_name("mine.py").write_text(f"def f(source, solver):\n    {body}\n")
    return case.set(measure=[{"name": "m", "count": 2, "function": "mine:f", **table}])


@pytest.mark.parametrize("grid", ["1x1x1x1", "2x1x1x2"])
def test_the_example_conserves_charge(case, grid):
    table = {"name": "m", "positions": [1, 0, 1, 3], "function": EXAMPLE, "antiquark": 2}
    case.set(action={"kappa": [0.11, 0.09], "csw": 1.2, "mu": 0.2}, measure=[table])
    finish(start(*case.command, "--grid", grid))
    for stage in ("measure-m", "measure-m@2"):
        pion = case.array(stage, "gamma5")[0, 0, 2]
        np.testing.assert_allclose(case.array(stage, "function_two_point"), [pion], rtol=1e-12)
        [three_point] = case.array(stage, "function_three_point")
        np.testing.assert_allclose((three_point - three_point[-1]) / pion, [1, 1, 0, 0], atol=1e-6)
        np.testing.assert_allclose(case.array(stage, "function_charge"), [1], atol=1e-6)


def test_an_edited_function_is_run_again(case):
    with_function(case, "return {'t': source.position[3], 'n': [solver.kappa] * 3}").run()
    times = case.array("measure-m", "position")[:, 3]
    np.testing.assert_array_equal(case.array("measure-m", "function_t"), times)
    np.testing.assert_array_equal(case.array("measure-m", "function_n"), np.full((2, 3), 0.11))
    assert computed(case.run()) == []
    assert computed(with_function(case, "return {'t': -source.position[3]}").run()) == ["measure-m"]
    np.testing.assert_array_equal(case.array("measure-m", "function_t"), -times)


def test_a_function_cannot_change_what_else_is_measured(case):
    case.run(measure=[{"name": "m", "count": 2}])
    expected = case.array("measure-m", "gamma5")
    body = "source.propagator[:] = 0; solver.update(action={'kappa': 0.05}); return {}"
    with_function(case, body).run()
    np.testing.assert_allclose(case.array("measure-m", "gamma5"), expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("return 1 / 0", 1, "mine.py, line 2: ZeroDivisionError"),
        ("raise SystemExit(0)", 1, "mine.py, line 2: SystemExit"),
        ("return {'a': float('nan')}", 1, "not finite as a"),
        ("return [1]", 2, "must return a dict"),
        ("return {'a/b': 1}", 2, "must name its arrays"),
        ("return {'a': 'text'}", 2, "no numbers as a"),
        ("return {'a': [[1], [1, 2]]}", 2, "no array as a"),
        ("f.n = getattr(f, 'n', 0) + 1; return {'a': [0] * f.n}", 2, "those of source 2 differ"),
        ("return (", 2, "not valid Python"),
        ("pass\nimport absent_module", 2, "line 3: ModuleNotFoundError"),
    ],
)
def test_a_faulty_function_is_named(case, body, status, cause):
    assert cause in with_function(case, body).fails(status)
    assert not list(case.folder.glob("measure-m/" + "?" * 16))


def test_a_missing_function_is_refused_before_any_work(case):
    assert (
        "does not define or import g" in with_function(case, "pass", function="mine.py:g").fails()
    )
    assert not case.folder.exists()


def test_a_ranks_own_part_is_not_stored_for_the_whole(case):
    with_function(case, "return {'norm': abs(source.propagator).sum()}")
    _, err = finish(start(*case.command, "--grid", "1x1x1x2"), status=2)
    assert "add up the ranks' parts with source.sum" in err


def test_each_table_and_run_has_its_own_helper_modules(case):
    tables = []
    for name, start_value in (("a", 10), ("b", 20)):
        (folder := case.file.with_name(name)).mkdir()
        (folder / "counting.py").write_text(f"import itertools\nn = itertools.count({start_value})")
        body = "import counting\n    return {'n': next(counting.n)}"
        (folder / "mine.py").write_text(f"def f(source, solver):\n    {body}\n")
        tables.append({"name": name, "count": 2, "function": f"{name}/mine:f"})
    for output in ("out", "again"):
        case.run(measure=tables, output=output)
        found = [case.array(f"measure-{name}", "function_n").tolist() for name in "ab"]
        assert found == [[10, 11], [20, 21]]


def test_the_antiquark_is_an_array_of_its_own_at_equal_masses(case):
    body = "same = (source.antiquark == source.propagator).all(); source.antiquark[:] = 0; "
    with_function(
        case, body + "return {'x': [same, source.propagator.any(), source.antiquark.any()]}"
    ).run()
    assert case.array("measure-m", "function_x").tolist() == [[1, 1, 0]] * 2


def test_device_numbers_may_come_in_lists(backend):
    values = backend.to_device(np.arange(3.0))
    nested = [(values.sum(), 5), [values.max(), values.any()], values[1:]]
    assert on_host(Lattice((2, 2, 2, 2), backend), nested).tolist() == [[3, 5], [2, 1], [1, 2]]
