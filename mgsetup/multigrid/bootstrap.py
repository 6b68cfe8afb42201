"""Improves rough null vectors through a temporary coarse level of their own making.

A few filter steps get the vectors right within a block; sorting the lowest modes from the merely
low takes many more. That part is done on the coarse level, where a step costs a tenth as much.
The blocks are chosen here, so a level's vectors do not depend on how the user coarsens it.
"""

from itertools import islice
from math import prod

from mgsetup.errors import ComputationError, DivergenceError
from mgsetup.kernels.records import Dims, Field
from mgsetup.lattice.shape import FieldShape
from mgsetup.lattice.stencil import Stencil
from mgsetup.multigrid.galerkin import coarsen
from mgsetup.multigrid.transfer import build_transfer
from mgsetup.multigrid.vectors import normal_bound, of_order_one, orthonormalise
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Coarsenable, relaxed_form
from mgsetup.parallel.grid import as_dims
from mgsetup.solvers.polynomial import filter_start, filter_steps

SIDES = ((2, 3, 1), (4, 3, 5, 6, 2, 1))
"""For small blocks and for large ones, the sides in order of preference."""
MOST_COARSE_COST = 0.75
"""Of a step, relative to one on the finer level."""
FEWEST_BLOCKS = 16
SPARE_CAPACITY = 4


def bootstrap_block(
    local: Dims, dims: Dims, shape: FieldShape, stencil: Stencil, site_products: int, count: int
) -> Dims | None:
    """The temporary level's block, or None where such a level would not pay."""
    if shape.is_squared:
        return None  # Probing would apply the operator to every vector once for each direction.
    for sides in SIDES:
        block = as_dims(next(side for side in sides if extent % side == 0) for extent in local)
        coarse_products = len(stencil.coarsened(block)) * shape.coarsened(count).components ** 2
        cheap = coarse_products <= MOST_COARSE_COST * site_products * prod(block)
        roomy = shape.capacity(block) >= SPARE_CAPACITY * count
        if cheap and roomy and prod(dims) >= FEWEST_BLOCKS * prod(block):
            return block
    return None


def improve(operator: Coarsenable, vectors: Field, block: Dims, degree: int, key: int) -> None:
    """Replaces the kept half of the vectors by their prolonged, coarsely filtered images.

    They then jump at the blocks' faces, which a short filter on their own level must smooth.
    Collective.
    """
    try:
        transfer = build_transfer(operator.lattice, operator.shape, vectors, block, in_place=True)
    except ComputationError as error:
        raise DivergenceError("the rough null vectors are linearly dependent") from error
    coarse = coarsen(operator.at("half"), transfer)[0]
    lattice, backend, system = coarse.lattice, coarse.lattice.backend, EvenOdd(coarse)
    # The triangular factors are the vectors' own coarse images.
    images = transfer.factor
    kept = images.part(system.kept)
    state = filter_start(lattice, of_order_one(lattice, kept, "single"), normal_bound(coarse, key))
    for _ in islice(filter_steps(lattice, coarse.at("half").normal, state, 0), degree):
        pass
    backend.copy(kept, state.fields["x"])
    system.complete(images)
    orthonormalise(lattice, images)
    half = vectors.part(EvenOdd(relaxed_form(operator)).kept)
    backend.prolong(half, half, images, transfer.blocking.aggregates(half.sites))
