import shutil
import subprocess
import sys
import sysconfig

import pytest

from mgsetup.capi import install
from tests.capi.conftest import MPICC, Program
from tests.support.case import call

FILES = ["include/DDalphaAMG.h", "include/mgsetup.h", "lib/libDDalphaAMG.so", "lib/libmgsetup.so"]
FILES += ["lib/mgsetup/libmpi.so.12", "lib/pkgconfig/mgsetup.pc"]
CREATE = """#include <mgsetup.h>
#include <stdio.h>
int main(void) {
  MPI_Init(NULL, NULL);
  mgsetup_solver* solver;
  int code = mgsetup_create(&solver, MPI_COMM_WORLD, NULL);
  printf("%d %s\\n", code, mgsetup_message());
  return MPI_Finalize();
}
"""


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_command_replaces_its_own_files_and_no_others(prefix, tmp_path):
    shutil.copytree(prefix, tmp_path, dirs_exist_ok=True)
    (tmp_path / "lib/libother.so").write_text("another's")
    status, out, err = call("clib", tmp_path, "--cc", f"{MPICC} -Wall -Wextra -Werror")
    assert (status, err, "kernels are compiled" in out) == (0, "", True)
    assert sorted(contents(tmp_path)) == sorted([*FILES, "lib/libother.so"])
    assert str(tmp_path) in (tmp_path / FILES[-1]).read_text()


@pytest.mark.parametrize(
    ("compiler", "advice"),
    [("absent-mpicc", "libopenmpi-dev"), ("", "--cc must be"), ("false", "an MPI's compiler")],
)
def test_a_bad_compiler_leaves_the_libraries_as_they_were(prefix, compiler, advice):
    before = contents(prefix)
    status, _, err = call("clib", prefix, "--cc", compiler)
    assert (status, advice in err, contents(prefix)) == (2, True, before)


@pytest.mark.parametrize(
    ("function", "advice"), [("get_config_var", "--enable-shared"), ("get_path", "no Python.h")]
)
def test_a_python_that_cannot_be_embedded(prefix, monkeypatch, function, advice):
    monkeypatch.setattr(sysconfig, function, lambda name: "absent")
    status, _, err = call("clib", prefix, "--cc", MPICC)
    assert (status, advice in err, "python3-dev" in err) == (2, True, True)


def test_a_library_from_another_version_fails_on_all_ranks(prefix, tmp_path, monkeypatch):
    monkeypatch.setattr(install, "source_digest", lambda: "older")
    install.install(tmp_path, MPICC)
    (source := tmp_path / "create.c").write_text(CREATE)
    Program(tmp_path, tmp_path).compile(source, "-lmgsetup", name="older")
    (program := Program(prefix, tmp_path)).compile(source, "-lmgsetup")
    done = program.run(1, "./client", ":", "-n", "1", "./older")
    first, second = done.stdout.splitlines()
    assert (first, done.stderr) == (second, "")
    assert first.startswith("1 ") and "run `mgsetup clib` again" in first


def test_a_program_that_runs_python_itself(prefix):
    script = """
import ctypes, signal, sys
library = ctypes.CDLL(sys.argv[1])
library.mgsetup_message.restype = ctypes.c_char_p
path = list(sys.path)
print(library.mgsetup_setup(None, 0), library.mgsetup_message().decode(), path == sys.path)
"""
    said = subprocess.check_output([sys.executable, "-c", script, prefix / FILES[3]], text=True)
    assert said == "2 solver is a null pointer True\n"


def test_a_program_with_another_mpi_is_refused(prefix, tmp_path):
    other = """int MPI_Get_library_version(char* text, int* length) {
      return *length = sprintf(text, "Open MPI v5 or MPICH 4, whichever this is not"), 0;
    }"""
    (source := tmp_path / "create.c").write_text(CREATE + other)
    (program := Program(prefix, tmp_path)).compile(source, "-lmgsetup")
    assert program.run(1, "./client").stdout.startswith("2 this library is for another MPI")
