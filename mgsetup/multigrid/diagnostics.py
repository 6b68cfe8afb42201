"""Figures that show how good a set-up is, for the report. Every function is collective."""

from itertools import islice

import numpy as np

from mgsetup.kernels.records import Field, Matrices
from mgsetup.lattice.field import copy_of, like, ratio, squared_norms
from mgsetup.lattice.geometry import Lattice
from mgsetup.multigrid.transfer import Transfer, block_conditioning
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Operator
from mgsetup.solvers.bicgstab import bicgstab_start, bicgstab_steps

DIAGNOSTIC_BATCH = 4
SAMPLED_SITES = 64


def residual_ratios(operator: Operator, vectors: Field) -> list[float]:
    """|Mv|/|v| of each vector, with M̂ for those on one parity."""
    lattice, ratios = operator.lattice, []
    for first in range(0, vectors.vectors, DIAGNOSTIC_BATCH):
        some = like(lattice, vectors, vectors=min(DIAGNOSTIC_BATCH, vectors.vectors - first))
        lattice.backend.copy(some, vectors, source_start=first)
        if operator.shape.is_squared:
            image = EvenOdd(operator).apply(some)
        else:
            operator.apply(image := like(lattice, some), some)
        ratios += np.sqrt(ratio(*(squared_norms(lattice, f) for f in (image, some)))).tolist()
    return ratios


def transfer_figures(transfer: Transfer) -> dict[str, list[float]]:
    """`participation`: the share of the blocks over which each vector is spread.

    `conditioning`: the percentiles 0 to 100 of `block_conditioning`.
    """
    coarse = transfer.coarse
    factor = coarse.backend.to_host(coarse.backend.unload(transfer.factor, coarse.device_numbers))
    parts = factor.view(np.float32)
    weights = np.einsum("bvc,bvc->bv", parts, parts).astype(np.float64)
    total, squares = coarse.comm.sum(np.array([weights.sum(axis=0), (weights**2).sum(axis=0)]))
    conditioning = np.concatenate(coarse.comm.allgather(block_conditioning(transfer)))
    return {
        "participation": (total**2 / squares / np.prod(coarse.dims)).tolist(),
        "conditioning": np.percentile(conditioning, np.arange(101)).tolist(),
    }


def link_decay(lattice: Lattice, links: Matrices, site_matrix: Matrices) -> dict[str, list[float]]:
    """The mean singular values, largest first, of `Y` and `X` on a sample of sites."""
    backend = lattice.backend
    sample = np.linspace(0, lattice.volume - 1, min(lattice.volume, SAMPLED_SITES), dtype=np.int32)
    figures = {}
    for name, matrices in (("Y", links), ("X", site_matrix)):
        sites = backend.to_device(sample[:: matrices.slots])
        values = np.linalg.svdvals(backend.to_host(backend.unload_matrices(matrices, sites)))
        figures[name] = (lattice.comm.sum(values.mean(axis=(0, 1))) / lattice.comm.size).tolist()
    return figures


def bicgstab_history(operator: Operator, source: Field, most_steps: int = 300) -> list[float]:
    """Plain even-odd BiCGStab's residuals on a source, in single precision, for comparison."""
    lattice, system = operator.lattice, EvenOdd(operator)
    residual = system.reduce(copy_of(lattice, source, "single")).part(system.kept)
    guess = like(lattice, residual)
    lattice.backend.zero(guess)
    state = bicgstab_start(lattice, guess, residual)
    history = islice(bicgstab_steps(lattice, system.apply_symmetric, state, 1e-10), most_steps)
    return [value for value in history if np.isfinite(value)]
