"""DD-αAMG's test vectors: one file for each, with a text header and a whole fine-level vector.

Its input can also name one file for all of them, but the reader of that crashes in both forks.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from mgsetup.storage.formats.output import covering, replacing
from mgsetup.storage.formats.quda_vectors import Vectors

PATH_BYTES = 500
"""The size of its `STRINGLENGTH`, with the closing NUL."""

# For each fork's default basis γ', the S with S γμ S† = γ'μ, where γ is DeGrand-Rossi's basis.
# Then D' S = S D, so S carries near-null vectors to near-null vectors.
#
# All three bases have γμ = [0 eμ; eμ† 0], and S = diag(s, −s) turns eμ into −s eμ s†:
#     DeGrand-Rossi   e(x, y, z, t) = ( iσ1, −iσ2,  iσ3,  1)
#     sbacchio                        ( iσ1, −iσ2, −iσ3, −1)    s = σ3
#     mrottmann                       (−iσ3, −iσ2, −iσ1, −1)    s = (σ1 + σ3)/√2
SPIN_ROTATIONS = {
    "sbacchio": np.kron(np.diag([1.0, -1.0]), [[1, 0], [0, -1]]),
    "mrottmann": np.kron(np.diag([1.0, -1.0]), [[1, 1], [1, -1]]) / np.sqrt(2),
}


def ddalphaamg_file_names(stem: Path, vectors: int) -> list[Path]:
    return [Path(f"{stem}.{number:02}") for number in range(vectors)]


def write_ddalphaamg_vectors(
    paths: Sequence[Path], dims: Sequence[int], time_slices: Iterable[Vectors], *, basis: str
) -> None:
    """Streams (t, Z, Y, X, vectors, 12) slabs in the DeGrand-Rossi basis to a fork's basis."""
    rotation = np.kron(SPIN_ROTATIONS[basis], np.eye(3)).T.astype(np.complex128)
    lines = [
        "<header>",
        "test vectors from mgsetup",
        f"clifford basis: default of {basis}/DDalphaAMG",
        *(f"{axis}: {size}" for axis, size in zip("XYZT", dims, strict=True)),
        "</header>\n",
    ]
    with ExitStack() as pending:
        # In this order all files are closed, and so complete, before the first replaces another.
        temporaries = [pending.enter_context(replacing(path)) for path in paths]
        files = [pending.enter_context(each.open("wb")) for each in temporaries]
        for file in files:
            file.write("\n".join(lines).encode())
        for slab in covering(tuple(dims), (len(files), 12), time_slices):
            for file, vector in zip(files, np.moveaxis(slab, -2, 0), strict=True):
                file.write((vector.reshape(-1, 12) @ rotation).astype("<c16", copy=False).data)


def ddalphaamg_input(stem: Path, dims: Sequence[int], vectors: int) -> str:
    """The lines of an input file that load the files of `stem`."""
    lines = [
        f"d0 global lattice: {' '.join(map(str, reversed(dims)))}",
        f"d0 test vectors: {vectors}",
        "d0 setup iter: 1",  # With none, the step that reads the files is skipped.
        "interpolation: 4",
        "test vector io from single file: 0",
        f"test vector io file name: {stem}",
    ]
    return "\n".join(lines)


def ddalphaamg_warnings(paths: Sequence[Path], basis: str) -> Iterator[str]:
    name = os.fsencode(paths[-1])
    if len(name) >= PATH_BYTES or b"\n" in name:
        yield f"DD-alphaAMG takes a path of one line and under {PATH_BYTES} bytes: move the files"
    if basis == "sbacchio" and len(paths) % 4:
        yield f"built with SSE, this fork takes a multiple of 4 vectors, not {len(paths)}"
