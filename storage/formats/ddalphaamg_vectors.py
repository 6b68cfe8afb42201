"""DD-αAMG's test-vector file: a text header, then one whole fine-level vector after another."""

from collections.abc import Iterable, Sequence
from math import prod
from pathlib import Path

import numpy as np

from mgsetup.storage.formats.output import covering, replacing
from mgsetup.storage.formats.quda_vectors import Vectors

_SPINOR_BYTES = 192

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


def write_ddalphaamg_vectors(
    path: str | Path,
    dims: Sequence[int],
    time_slices: Iterable[Vectors],
    *,
    vectors: int,
    basis: str,
) -> None:
    """Streams (t, Z, Y, X, vectors, 12) slabs in the DeGrand-Rossi basis to a fork's basis."""
    rotation = np.kron(SPIN_ROTATIONS[basis], np.eye(3)).T.astype(np.complex128)
    lines = [
        "<header>",
        "test vectors from mgsetup",
        f"clifford basis: default of {basis}/DDalphaAMG",
        *(f"{axis}: {size}" for axis, size in zip("XYZT", dims, strict=True)),
        f"number of vectors: {vectors}",
        "</header>\n",
    ]
    with replacing(Path(path)) as temporary, temporary.open("wb") as file:
        start = file.write("\n".join(lines).encode())
        written = 0
        for slab in covering(tuple(dims), (vectors, 12), time_slices):
            sites = slab.reshape(-1, vectors, 12)
            for vector in range(vectors):
                file.seek(start + (vector * prod(dims) + written) * _SPINOR_BYTES)
                file.write((sites[:, vector] @ rotation).astype("<c16", copy=False).data)
            written += len(sites)


def ddalphaamg_input(path: Path, dims: Sequence[int], vectors: int) -> str:
    """The lines of an input file that load `path`."""
    lines = [
        f"d0 global lattice: {' '.join(map(str, reversed(dims)))}",
        f"d0 test vectors: {vectors}",
        "d0 setup iter: 1",  # With none, the step that reads the file is skipped.
        "interpolation: 4",
        "test vector io from single file: 1",
        f"test vector io file name: {path}",
    ]
    return "\n".join(lines)
