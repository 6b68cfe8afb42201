import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from mgsetup.capi.install import find_compiler, install
from mgsetup.jobs.launchers import find_mpiexec, mpi_environment
from tests.library.hierarchies import SOURCES

HERE = Path(__file__).parent
BESIDE_PYTHON = Path(sys.executable).with_name("mpicc")
MPICC = os.environ.get("MPICC") or (str(BESIDE_PYTHON) if BESIDE_PYTHON.exists() else "mpicc")
"""It must match `find_mpiexec`. For another MPI, set both MPICC and MGSETUP_MPIEXEC."""


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    for tool in ("cc", "pkg-config", MPICC):
        if not shutil.which(tool):
            is_required = os.environ.get("MGSETUP_REQUIRE_ALL_TESTS") == "1"
            (pytest.fail if is_required else pytest.skip)(f"the C library's tests need {tool}")
    install(folder := tmp_path_factory.mktemp("clib") / "pré fix", MPICC)
    return folder


@dataclass
class Program:
    prefix: Path
    folder: Path

    def compile(self, source, *flags, name="client"):
        library = self.prefix / "lib"
        command = [*find_compiler(MPICC), "-Wall", "-Werror", "-Wno-unused-function", HERE / source]
        command += [f"-I{self.prefix}/include", f"-L{library}", f"-Wl,-rpath,{library}", *flags]
        subprocess.run([*command, "-lm", "-o", self.folder / name], check=True)

    def run(self, ranks, *words):
        # The library must need nothing of Python's environment, and ignore another's.
        environment = mpi_environment() | {"PYTHONPATH": "absent", "PYTHONHOME": "absent"}
        done = subprocess.run(
            [*find_mpiexec(), "-n", str(ranks), *(words or ["./client"])],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def write(self, **arrays):
        for name, array in arrays.items():
            array.tofile(self.folder / name)

    def read(self, *names):
        fields = [np.fromfile(self.folder / name, complex) for name in names]
        return np.reshape(fields, (len(names), *SOURCES.shape[1:]))


@pytest.fixture
def program(prefix, tmp_path):
    program = Program(prefix, tmp_path)
    program.write(source0=SOURCES[0], source1=SOURCES[1])
    return program
