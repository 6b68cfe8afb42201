"""Checks a tmLQCD build on libDDalphaAMG: python benchmarks/tmlqcd.py BIN PREFIX INPUTS

BIN has `invert` and `hmc_tm`, and PREFIX is that of `mgsetup clib`. INPUTS has invert.input and
hmc.input, which use DDalphaAMG on a 4³×8 field, and expected.json: the results with CG as every
solver, their tolerances, and the `field`, relative to the folder above. The doublet's checks add to
those inputs, and compare with the same build's CG. The status is 1 if any check fails.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mgsetup.exchange.convert import convert
from mgsetup.jobs.launchers import find_mpiexec, mpi_environment
from mgsetup.storage.formats.lime import _records

Results = dict[str, Any]

SHAPE = 8, 4, 4, 4, 12
CORRELATORS = {"PP": 1, "PA": 2, "PV": 6}
DOUBLET = """
  kappa = 0.135
  CSW = 1.2
  2KappaMubar = 0.04
  2KappaEpsbar = 0.03
  Solver = ddalphaamg
  MaxSolverIterations = 5000
"""
DOUBLET_OPERATOR = f"""BeginOperator DBCLOVER{DOUBLET}  UseEvenOdd = yes
  SolverPrecision = 1e-24
  PropagatorPrecision = 64
EndOperator
"""
RATIONAL = f"""{DOUBLET}  Timescale = 1
  AcceptancePrecision = 1e-22
  ForcePrecision = 1e-20
  StildeMin = 0.002
  StildeMax = 4.0
  DegreeOfRational = 5
  ComputeEVFreq = 0
"""
DOUBLET_MONOMIALS = f"""BeginMonomial NDCLOVERRAT{RATIONAL}  Cmin = 0
  Cmax = 4
  AddTrLog = yes
EndMonomial

BeginMonomial NDCLOVERRATCOR{RATIONAL}EndMonomial

"""


@dataclass(frozen=True)
class Client:
    programs: Path
    prefix: Path
    field: Path
    ranks: int = 1
    along_x: bool = False

    def __str__(self) -> str:
        return "1 rank" if self.ranks == 1 else f"{self.ranks} ranks in {'tx'[self.along_x]}"

    def run(self, program: str, text: str, read: Callable[[Path], Results]) -> Results:
        if self.along_x:
            text = replaced("NrXProcs = 1", f"NrXProcs = {self.ranks}", text)
        environment = mpi_environment()
        libraries = [str(self.prefix / "lib"), environment.get("LD_LIBRARY_PATH")]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
        with tempfile.TemporaryDirectory() as name:
            (folder := Path(name)).joinpath("input").write_text(text)
            (folder / "conf.0000").symlink_to(self.field)
            command = [
                *find_mpiexec(),
                "-n",
                str(self.ranks),
                self.programs / program,
                "-f",
                "input",
            ]
            done = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, text=True
            )
            # tmLQCD tries again after a failed solve, and its own DDalphaAMG would pass too.
            is_ours = "mgsetup: set up" in done.stderr or "= ddalphaamg" not in text
            if (
                done.returncode
                or not is_ours
                or "mgsetup: error" in done.stderr
                or "ERROR" in done.stdout
            ):
                sys.exit(
                    f"{done.stdout[-3000:]}\n{done.stderr[-3000:]}\n"
                    f"{program} has {'failed' if is_ours else 'not set up with mgsetup'} on {self}"
                )
            return read(folder)


def replaced(pattern: str, new: str, text: str) -> str:
    text, count = re.subn(pattern, new, text, flags=re.DOTALL)
    if not count:
        sys.exit(f"the input file lacks {pattern!r}")
    return text


def propagators(folder: Path) -> np.ndarray:
    fields = []
    for path in sorted(folder.glob("source.*.*inverted")):
        with path.open("rb", buffering=0) as file:
            records = [each for each in _records(path, file) if each.type == "scidac-binary-data"]
        fields += [np.fromfile(path, ">c16", np.prod(SHAPE), offset=r.offset) for r in records]
    return np.reshape(fields, (-1, *SHAPE))


def correlators(path: Path) -> dict[str, np.ndarray]:
    rows = np.loadtxt(path)
    kinds = {name: rows[rows[:, 0] == number] for name, number in CORRELATORS.items()}
    return {name: np.r_[part[:, 3], part[-2:0:-1, 4]] for name, part in kinds.items()}


def read_inversion(folder: Path) -> Results:
    fields = propagators(folder)
    site = fields[[0, 7], 2, 3, 2, 1]
    return {
        "pion": (abs(fields) ** 2).sum(axis=(0, 2, 3, 4, 5)),
        "site": np.stack([site.real, site.imag], -1),
        "onlinemeas": correlators(next(folder.glob("onlinemeas.*"))),
    }


def read_trajectories(folder: Path) -> Results:
    rows = np.loadtxt(folder / "output.data", ndmin=2)
    return {
        "plaquette": rows[:, 1],
        "delta_h": rows[:, 2],
        "accepted": rows[:, -2],
        "onlinemeas": [correlators(path) for path in sorted(folder.glob("onlinemeas.*"))],
    }


def deviation(name: str, found: Any, expected: Any) -> float:
    if len(found) != len(expected) or not len(found):
        return np.inf
    if name != "onlinemeas":
        scale = expected if name == "pion" else 1
        return float(np.max(abs(np.subtract(found, expected)) / scale))
    if isinstance(found, list):
        return float(np.max([deviation(name, *pair) for pair in zip(found, expected, strict=True)]))
    return float(np.max([abs(found[kind] - expected[kind]) / expected["PP"] for kind in found]))


Check = tuple[str, str, Callable[[Path], Results], Results]
"""A program, its input, how to read its results, and the expected ones with their `tolerance`."""


def checks(inputs: Path, alone: Client, names: list[str]) -> Iterator[tuple[str, Check]]:
    expected = json.loads((inputs / "expected.json").read_text())
    invert, hmc = ((inputs / f"{name}.input").read_text() for name in ("invert", "hmc"))

    def against_cg(
        program: str, text: str, read: Callable[[Path], Results], limits: Results
    ) -> Check:
        plain = text.replace(RATIONAL, RATIONAL.replace("= ddalphaamg", "= cgmmsnd"))
        plain = plain.replace("= ddalphaamg", "= cg")
        return program, text, read, alone.run(program, plain, read) | {"tolerance": limits}

    if "invert" in names:
        yield "invert", ("invert", invert, read_inversion, expected["invert"])
    if "hmc" in names:
        yield "hmc", ("hmc_tm", hmc, read_trajectories, expected["hmc"])
    if "doublet" in names:
        text = replaced("BeginMeasurement.*", DOUBLET_OPERATOR, invert)
        text = replaced("Indices = 0-11", "Indices = 0-3", text)
        limits = {"fields": expected["invert"]["tolerance"]["site"]}
        yield "doublet", against_cg("invert", text, lambda f: {"fields": propagators(f)}, limits)
    if "rational" in names:
        text = replaced("BeginMonomial CLOVERDET\n.*(?=BeginIntegrator)", DOUBLET_MONOMIALS, hmc)
        text = replaced("Measurements = 3", "Measurements = 1", text)
        # tmLQCD's CG takes the larger shifts. At this level it checks each of our solutions, but
        # its check of a measurement's fails even with its own DDalphaAMG.
        text = replaced("BeginMeasurement.*?EndMeasurement", "", text)
        text = replaced("EndDDalphaAMG", "  MGNumberOfShifts = 3\nEndDDalphaAMG", text)
        text = replaced("DebugLevel = 1", "DebugLevel = 3", text)
        limits = {key: expected["hmc"]["tolerance"][key] for key in ("plaquette", "delta_h")}
        yield "rational", against_cg("hmc_tm", text, read_trajectories, limits)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("bin", "prefix", "inputs"):
        parser.add_argument(name, metavar=name.upper(), type=lambda text: Path(text).absolute())
    names = ["invert", "hmc", "doublet", "rational"]
    parser.add_argument("--checks", nargs="+", choices=names, default=names)
    parser.add_argument("--ranks", nargs="+", type=int, choices=[1, 2], default=[1, 2])
    args = parser.parse_args()
    source = args.inputs.parent / json.loads((args.inputs / "expected.json").read_text())["field"]
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        convert(source, field := Path(folder, "field.ildg"))
        places = args.bin, args.prefix, field
        clients = [Client(*places, n, x) for n in args.ranks for x in (False, True)[:n]]
        for name, (*how, expected) in checks(args.inputs, Client(*places), args.checks):
            for client in clients:
                started, found = time.perf_counter(), client.run(*how)
                print(f"{name}, {client}: {time.perf_counter() - started:.0f} s")
                for key, limit in expected["tolerance"].items():
                    off = deviation(key, found[key], expected[key])
                    failures += (has_failed := not off <= limit)
                    verdict = "FAILED" if has_failed else "ok"
                    print(f"  {key:12}{off:9.1e} of at most {limit:7.1e}  {verdict}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
