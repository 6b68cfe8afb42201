"""Compiles the two libraries, bound to this Python and this copy of mgsetup."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from mgsetup.errors import InputError

SOURCES = Path(__file__).with_name("src")
STAND_IN = "lib/mgsetup/libmpi.so.12"
"""It has MPICH's usual name and no code, and leads to the program's MPI."""
FLAGS = ["-std=gnu11", "-O2", "-fPIC", "-shared", "-pthread"]


def source_digest() -> str:
    sources = b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]")))
    return hashlib.sha256(sources).hexdigest()


def require_digest(digest: str) -> None:
    if digest != source_digest():
        raise InputError("the library was built from another version")


def find_compiler(command: str) -> list[str]:
    """On PATH, which has a cluster's module, or else beside Python, as the mpich extra's is."""
    try:
        name, *flags = shlex.split(command)
    except ValueError:
        raise InputError(f"--cc must be a command, such as mpicc, not {command!r}") from None
    path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    if found := shutil.which(name, path=path):
        return [os.path.abspath(found), *flags]  # noqa: PTH100 (wrappers go by their link's name)
    raise InputError(
        f"{name} was not found; load your program's MPI module, install its development package "
        "(libopenmpi-dev or libmpich-dev on Debian), or name its C compiler with --cc"
    )


def _python_library() -> Path:
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so"
    for folder in (sysconfig.get_config_var("LIBDIR"), Path(sys.base_prefix, "lib")):
        if folder and Path(folder, name).exists():
            return Path(folder, name)
    raise InputError(
        f"{sys.executable} has no shared library {name}; install its development package "
        "(python3-dev on Debian), or use a Python built with --enable-shared"
    )


def _python_headers() -> Path:
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").exists():
        raise InputError(
            f"{folder} has no Python.h; install the development package (python3-dev on Debian)"
        )
    return folder


def _c_string(text: str | Path) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'


def _binding(prefix: Path) -> str:
    """Python then starts isolated from the program's environment, with the modules that we have."""
    # The first entry is the script's folder or the working one, unless mgsetup came from it.
    own = str(Path(__file__).parents[2])
    paths = [os.path.abspath(each) for each in sys.path]  # noqa: PTH100
    paths = paths if sys.flags.safe_path or paths[0] == own else paths[1:]
    bootstrap = f"""
import signal, sys
if is_ours:
    sys.path[:] = {paths!a}
from mgsetup.capi.install import require_digest
require_digest({source_digest()!r})
from mgsetup.capi.entry import call
"""
    values: dict[str, str | Path] = {
        "PYTHON_EXECUTABLE": sys.executable,
        "MPICH_STAND_IN": prefix / STAND_IN,
        "BOOTSTRAP": bootstrap,
    }
    return "".join(f"#define {name} {_c_string(value)}\n" for name, value in values.items())


def _package_file(prefix: Path) -> bytes:
    escaped = "".join(f"\\{each}" if each in " \t\"'\\#" else each for each in str(prefix))
    return os.fsencode(f"""prefix={escaped}

Name: mgsetup
Description: Lattice-QCD multigrid, to be compiled with mpicc
Version: {version("mgsetup")}
Cflags: -I${{prefix}}/include
Libs: -L${{prefix}}/lib -Wl,-rpath,${{prefix}}/lib -lmgsetup
""")


def _compile(compiler: Sequence[str], folder: Path, library: str, *words: str | Path) -> None:
    naming = ["-o", library, f"-Wl,-soname,{Path(library).name}"]
    done = subprocess.run(
        [*compiler, *FLAGS, *naming, *words],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise InputError(
            f"{compiler[0]} could not build {Path(library).name}. It must be an MPI's compiler, "
            "with the C compiler behind it installed (gcc on Debian). It said:\n"
            + (done.stdout + done.stderr).strip()[-2000:]
        )


def _rpath(folder: str | Path) -> list[str]:
    return ["-Xlinker", "-rpath", "-Xlinker", str(folder)]


def install(prefix: Path, compiler_command: str = "mpicc") -> list[Path]:
    """The files replace others only once all are made, and running programs keep theirs."""
    compiler, python, headers = (
        find_compiler(compiler_command),
        _python_library(),
        _python_headers(),
    )
    prefix = prefix.absolute()
    prefix.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".clib-", dir=prefix) as name:
        made = Path(name)
        for folder in ("include", "lib/mgsetup", "lib/pkgconfig"):
            (made / folder).mkdir(parents=True)
        (made / "binding.h").write_text(_binding(prefix), encoding="ascii")
        (made / "empty.c").write_text("typedef int empty;\n", encoding="ascii")
        sources = SOURCES / "embed.c", SOURCES / "mgsetup.c"
        embedding = "-I.", f"-I{headers}", str(python), *_rpath(python.parent), "-ldl", "-lm"
        _compile(compiler, made, "lib/libmgsetup.so", *sources, *embedding)
        ours = "-Wl,--no-as-needed", "lib/libmgsetup.so", *_rpath("$ORIGIN")
        _compile(compiler, made, "lib/libDDalphaAMG.so", SOURCES / "DDalphaAMG.c", *ours)
        _compile(compiler, made, STAND_IN, "empty.c", *ours)
        for header in ("mgsetup.h", "DDalphaAMG.h"):
            shutil.copyfile(SOURCES / header, made / "include" / header)
        (made / "lib/pkgconfig/mgsetup.pc").write_bytes(_package_file(prefix))
        files = sorted(path.relative_to(made) for path in made.glob("*/**/*") if path.is_file())
        for file in files:
            (prefix / file).parent.mkdir(parents=True, exist_ok=True)
        return [(made / file).replace(prefix / file) for file in files]
