import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from mgsetup.actions.wilson.clients import wilson_notes
from mgsetup.actions.wilson.operator import WilsonParameters
from mgsetup.storage.formats.quda_settings import (
    QudaLevel,
    QudaSetup,
    pyquda_settings,
    quda_flags,
    quda_side,
    quda_warnings,
)

AWKWARD = Path('/data/it\'s "$(here)"\né')


def notes(csw=1.614, **changes):
    return wilson_notes(WilsonParameters(0.125, csw, csw, **changes), [1.0, 8.0])


STANDARD = QudaSetup(
    prefix=AWKWARD,
    dims=(32, 32, 32, 64),
    grid=(1, 1, 2, 2),
    levels=(QudaLevel((4, 4, 4, 4), 24), QudaLevel((2, 2, 2, 2), 32)),
    action=notes(),
)


def flags(preconditioned=True, **changes):
    """Each flag's values, a list for every time that it is given."""
    found, setup = {}, replace(STANDARD, preconditioned=preconditioned, action=notes(**changes))
    for word in shlex.split(quda_flags(setup).replace("\\\n", "")):
        if word.startswith("--"):
            found.setdefault(word, []).append(values := [])
        else:
            values.append(word)
    return {flag: [" ".join(values) for values in uses] for flag, uses in found.items()}


def test_the_flags_of_a_clover_set_up():
    assert flags() == {
        "--dim": ["32 32 16 32"],
        "--gridsize": ["1 1 2 2"],
        "--dslash-type": ["clover"],
        "--clover-csw": ["1.614"],
        "--compute-clover": ["true"],
        "--kappa": ["0.125"],
        "--anisotropy": ["1.0"],
        "--fermion-t-boundary": ["anti-periodic"],
        "--inv-type": ["gcr"],
        "--ngcrkrylov": ["16"],
        "--tol": ["1e-10"],
        "--reliable-delta": ["1e-5"],
        "--prec": ["double"],
        "--prec-sloppy": ["single"],
        "--prec-precondition": ["half"],
        "--mg-smoother": ["0 ca-gcr", "1 ca-gcr"],
        "--mg-nu-pre": ["0 0", "1 0"],
        "--mg-nu-post": ["0 8", "1 8"],
        "--mg-setup-inv": ["0 cg", "1 cg"],
        "--solve-type": ["direct-pc"],
        "--matpc": ["even-even"],
        "--inv-multigrid": ["true"],
        "--mg-levels": ["3"],
        "--mg-generate-nullspace": ["true"],
        "--mg-block-size": ["0 4 4 4 4", "1 2 2 2 2"],
        "--mg-nvec": ["0 24", "1 32"],
        "--mg-load-vec": [f"0 {AWKWARD}", f"1 {AWKWARD}"],
    }


@pytest.mark.parametrize(
    ("changes", "flag", "values"),
    [
        ({"csw": 0.0}, "--dslash-type", ["wilson"]),
        ({"csw": 0.0, "mu": 0.1}, "--dslash-type", ["twisted-mass"]),
        ({"mu": -0.1}, "--dslash-type", ["twisted-clover"]),
        ({"mu": -0.1}, "--mu", ["-0.1"]),
        ({"mu": 0.1}, "--mg-mu-factor", ["1 1.0", "2 8.0"]),
        ({"preconditioned": False}, "--solve-type", ["direct"]),
        ({"preconditioned": False}, "--mg-smoother-solve-type", ["0 direct", "1 direct"]),
        ({"angles": (0, 0, 0, 0)}, "--fermion-t-boundary", ["periodic"]),
        ({"parity": 1}, "--matpc", ["odd-odd"]),
    ],
)
def test_the_flags_follow_the_action(changes, flag, values):
    assert flags(**changes)[flag] == values


class Names:
    """Stands for an enum."""

    def __getattr__(self, name):
        return name


@pytest.fixture
def pyquda(monkeypatch):
    """Runs the printed lines, the commented ones too, against PyQUDA's signatures."""
    kinds = "QudaSolutionType", "QudaSolveType", "QudaDslashType", "QudaTwistFlavorType"
    enums = SimpleNamespace(QUDA_MAX_MG_LEVEL=5, **dict.fromkeys(kinds, Names()))
    monkeypatch.setitem(sys.modules, "pyquda", SimpleNamespace(enum_quda=enums))

    def lattice(latt_size, t_boundary=1, anisotropy=1.0):
        return latt_size, t_boundary, anisotropy

    def wilson(latt_info, mass, tol, maxiter, multigrid, csw=None):
        parts = SimpleNamespace(param=SimpleNamespace(), inv_param=SimpleNamespace())
        made = {"info": latt_info, "mass": mass, "csw": csw, "blocks": multigrid}
        return SimpleNamespace(made=made, multigrid=parts, invert_param=SimpleNamespace())

    def clover(latt_info, clover_csw_t, clover_csw_r, **rest):
        return wilson(latt_info, csw=(clover_csw_t, clover_csw_r), **rest)

    def run(preconditioned=True, **changes):
        setup = replace(STANDARD, preconditioned=preconditioned, action=notes(**changes))
        core = SimpleNamespace(LatticeInfo=lattice, getWilson=wilson, getClover=clover)
        scope = {"core": core, "tol": 1e-10, "maxiter": 100}
        exec(re.sub(r"(?m)^# (?=\w+ = )", "", pyquda_settings(setup)), scope)
        return scope["dirac"]

    return run


def test_the_pyquda_lines_make_the_operator_and_fill_every_level(pyquda):
    dirac = pyquda()
    assert dirac.made == {
        "info": ([32, 32, 32, 64], -1, 1.0),
        "mass": 0,
        "csw": (1.614, 1.614),
        "blocks": [[4, 4, 4, 4], [2, 2, 2, 2]],
    }
    assert vars(dirac.multigrid.param) == {
        "n_vec": [24, 32, 32, 32, 32],
        "vec_load": [1, 1, 0, 0, 0],
        "vec_infile": [bytes(AWKWARD).ljust(256, b"\0")] * 2 + [bytes(256)] * 3,
    }
    assert vars(dirac.invert_param) == vars(dirac.multigrid.inv_param) == {}


def test_the_pyquda_lines_follow_the_action(pyquda):
    dirac = pyquda(False, csw=0.0, angles=(0, 0, 0, 0), anisotropy=3.0)
    assert [dirac.made[name] for name in ("mass", "csw")] == [2, None]
    assert dirac.made["info"][1:] == (1, 3.0)
    assert dirac.multigrid.param.coarse_grid_solution_type == ["QUDA_MAT_SOLUTION"] * 5
    assert dirac.multigrid.param.smoother_solve_type == ["QUDA_DIRECT_SOLVE"] * 5
    assert vars(dirac.invert_param) == {"solve_type": "QUDA_DIRECT_SOLVE"}


@pytest.mark.parametrize(
    ("csw", "dslash"), [(0.0, "QUDA_TWISTED_MASS_DSLASH"), (1.0, "QUDA_TWISTED_CLOVER_DSLASH")]
)
def test_the_pyquda_lines_twist_the_solve_and_every_level(csw, dslash, pyquda):
    dirac = pyquda(csw=csw, mu=-0.01)
    twist = {"dslash_type": dslash, "twist_flavor": "QUDA_TWIST_SINGLET", "mu": -0.01}
    assert vars(dirac.invert_param) == vars(dirac.multigrid.inv_param) == twist
    assert dirac.multigrid.param.mu_factor == [1, 1, 8, 1, 1]


@pytest.mark.parametrize(
    ("extent", "side", "used"),
    [(16, 4, 4), (4, 4, 2), (12, 4, 2), (24, 3, 3), (16, 6, 1), (18, 6, 3), (3, 1, 0), (1, 2, 0)],
)
def test_quda_halves_a_side_until_the_coarse_extent_is_even(extent, side, used):
    assert quda_side(extent, side) == used


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"grid": (1, 1, 4, 1)}, ["change level 1's 2x2x2x2 block to 2x2x1x2"]),
        ({"grid": (8, 1, 1, 1)}, ["coarser levels would not load", "to 1x2x2x2"]),
        ({"grid": (32, 1, 1, 1)}, ["cannot use level 0's 4x4x4x4 block"]),
        ({"levels": (QudaLevel((8, 8, 8, 4), 24),)}, ["block of 2048 sites"]),
        ({"dims": (12,) * 4, "levels": (QudaLevel((3,) * 4, 24),)}, ["block of 81 sites"]),
        ({"levels": (QudaLevel((4,) * 4, 20),)}, ["not level 0's 20"]),
        ({"levels": (QudaLevel((4,) * 4, 32), QudaLevel((2,) * 4, 24))}, ["fewer vectors"]),
        ({"prefix": Path("/" + "é" * 128)}, ["at most 255 bytes"]),
    ],
)
def test_warnings(changes, expected):
    warnings = quda_warnings(replace(STANDARD, **changes))
    for warning, part in zip(warnings, expected, strict=True):
        assert part in warning
