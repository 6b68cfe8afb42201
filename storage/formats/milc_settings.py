"""What MILC must be told to load exported staggered vectors through QUDA.

QUDA counts its Kähler-Dirac preconditioning as level 0, so its level numbers are one above ours.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from mgsetup.storage.errors import FormatError
from mgsetup.storage.formats.quda_settings import (
    QudaLevel,
    block_objections,
    order_objections,
    prefix_objections,
)
from mgsetup.storage.formats.slab import Dims

FIRST_LEVEL = 1
MOST_LEVELS = 5
"""QUDA_MAX_MG_LEVEL, the length of arrays that QUDA fills from the file without a check."""


def milc_parameters(prefix: Path, levels: Sequence[QudaLevel]) -> bytes:
    """The file that `MGparams` names. The coarsest level's `nvec` is the number deflated.

    QUDA's own solvers suit four levels. It would stop at a fifth, which CA-GCR cannot call.
    """
    if any(character.isspace() for character in str(prefix)):
        raise FormatError(f"MILC's parameter file cannot hold a path with a space: {str(prefix)!r}")
    coarsest = FIRST_LEVEL + len(levels)
    lines = [f"mg_levels {coarsest + 1}", "optimized_kd true"]
    for number, level in enumerate(levels, FIRST_LEVEL):
        lines += [
            f"nvec {number} {level.vectors}",
            f"geo_block_size {number} {' '.join(map(str, level.block))}",
            f"mg_vec_infile {number} {prefix}",
        ]
        lines += [f"coarse_solver {number} gcr", f"coarse_solver_maxiter {number} 4"]
    lines += [f"nvec {coarsest} 0", f"coarse_solver {coarsest} ca-gcr"]
    lines += [f"coarse_solver_{size} {coarsest} 16" for size in ("maxiter", "ca_basis_size")]
    return os.fsencode("\n".join([*lines, ""]))


def milc_input(parameter_file: Path, levels: Sequence[QudaLevel]) -> str:
    counts = ",".join(map(str, sorted({24, *(level.vectors for level in levels)})))
    return (
        f"# Build QUDA with QIO and QUDA_MULTIGRID_NVEC_LIST={counts}.\n"
        "# Give each propagator a rebuild_type, such as FULL, and its set:\n"
        f"inv_type MG\nMGparams {parameter_file}"
    )


def milc_warnings(prefix: Path, dims: Dims, grid: Dims, levels: Sequence[QudaLevel]) -> list[str]:
    blocks = [level.block for level in levels]
    warnings = [*block_objections(dims, grid, blocks), *prefix_objections(prefix)]
    if (count := FIRST_LEVEL + len(levels) + 1) > MOST_LEVELS:
        warnings.append(f"a stock QUDA build takes {MOST_LEVELS} levels, and these are {count}")
    return [*warnings, *order_objections([level.vectors for level in levels])]
