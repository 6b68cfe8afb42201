"""Launches UV/VUV, for each kind of fine operator."""

from typing import Any

import numpy as np

from mgsetup.kernels.cuda.launcher import Cost, Shape, cover
from mgsetup.kernels.cuda.products import TILE, WARP, CudaProducts, even_split
from mgsetup.kernels.cuda.wilson import term_arguments, term_kind
from mgsetup.kernels.records import (
    Array,
    Blocks,
    Field,
    Matrices,
    Projected,
    Projection,
    half_quads,
)
from mgsetup.kernels.staggered import ColourLinks
from mgsetup.kernels.wilson import HopLinks, SiteTerm

WILSON_SHAPES = {
    False: {1: (4, 3, 1), 2: (4, 1, 2), 3: (4, 1, 1), 4: (2, 1, 2)},
    True: {1: (4, 3, 2), 2: (4, 2, 1), 3: (4, 1, 2), 4: (2, 1, 2)},
}
"""(teams, resident blocks, hops loaded ahead) as the registers allow, by roughness and tiles.

They are not tuned, since the teams set the order of X's sums.
"""


def _pointers(job: Projection, links: Array, coarse: Projected) -> tuple[Any, ...]:
    fields = coarse[0].data, coarse[1].data, job.basis.data, job.neighbours.ghost, links
    return *fields, job.neighbours.table, job.blocks.members, job.blocks.hops


def _numbers(job: Projection) -> tuple[float, ...]:
    sizes = job.blocks.members.shape[1], len(job.basis.sites), job.neighbours.first_ghost
    return *sizes, float(job.weight), float(job.shift.real), float(job.shift.imag)


def _cost(basis: Field, links: Array, link_entries: int, coarse: Projected, note: str = "") -> Cost:
    # UV in eight directions, and VUV for X and for the two faces that a site has on average.
    site_flops = 8 * basis.vectors * (8 * link_entries + 3 * 2 * basis.components * basis.vectors)
    moved = basis.data.nbytes + links.nbytes + coarse[0].data.nbytes + coarse[1].data.nbytes
    label = f"{basis.components}→{coarse[0].size}{note}"
    return Cost(len(basis.sites) * site_flops, moved, label, tensor_cores=True)


class CudaGalerkin(CudaProducts):
    def _coarse(self, job: Projection) -> Projected:
        count, size = len(job.blocks.members), job.blocks.chiralities * job.basis.vectors
        return self.matrices(count, len(job.blocks.hops) - 1, size), self.matrices(count, 1, size)

    def _galerkin(
        self, job: Projection, links: Array, diagonal: Array | None, colour: bool
    ) -> Projected:
        """See galerkin.cu."""
        basis, blocks, coarse = job.basis, job.blocks, self._coarse(job)
        count, slots, vectors = len(blocks.members), len(blocks.hops), basis.vectors
        constants = {
            "COLOUR": colour,
            "DIRECT": diagonal is not None and not colour,
            "DIRECTIONS": job.neighbours.table.shape[1],
            "INSIDE": slots - 1,
            "CHIRALITIES": blocks.chiralities,
            "FINE_QUADS": half_quads(basis.components) * (1 + colour),
            "VECTORS": vectors,
            "GHOSTS": job.neighbours.ghost is not None,
        }

        def shapes() -> list[Shape]:
            tiles = even_split(-(-vectors // TILE), 4)
            warps = count * slots * (blocks.chiralities * -(-vectors // (TILE * tiles))) ** 2
            return [
                cover(warps * WARP, 64, TILES=tiles, THREADS=64, RESIDENT_BLOCKS=n) for n in (8, 6)
            ]

        arguments = (*_pointers(job, links, coarse), count, *_numbers(job), diagonal)
        cost = _cost(basis, links, basis.components**2, coarse)
        self.launch("galerkin", constants, arguments, shapes, cost, count)
        return coarse

    def _faces(self, blocks: Blocks) -> Array:
        slots, width = len(blocks.hops) - 1, blocks.members.shape[1]
        faces = self.empty((slots, 1 + width), np.int32)
        arguments = faces, blocks.hops, width
        self.launch("block_faces", {}, arguments, Shape(slots, WARP), Cost(0, 2 * faces.nbytes))
        return faces

    def wilson_galerkin(
        self, job: Projection, links: HopLinks, term: SiteTerm, preconditioned: bool
    ) -> Projected:
        """See wilson_galerkin.cu."""
        blocks, vectors, coarse = job.blocks, job.basis.vectors, self._coarse(job)
        tiles = even_split(-(-vectors // TILE), 4)
        teams, resident, hops_ahead = WILSON_SHAPES[job.rough][tiles]
        constants = term_kind(term) | {
            "VECTORS": vectors,
            "TILES": tiles,
            "TEAMS": teams,
            "GHOSTS": job.neighbours.ghost is not None,
            "DIRECT": not preconditioned,
            "ROUGH": job.rough,
            "HOPS_AHEAD": hops_ahead,
            "RESIDENT_BLOCKS": resident,
        }
        parts, panels = 1 + coarse[0].slots // teams, -(-vectors // (TILE * tiles))
        tables = blocks.ahead, self._faces(blocks)
        self.launch(
            "wilson_galerkin.galerkin",
            constants,
            (*_pointers(job, links.data, coarse), *tables, *_numbers(job), *term_arguments(term)),
            Shape(len(blocks.members) * parts * panels**2, teams * tiles * WARP),
            _cost(job.basis, links.data, 36, coarse, " rough" * job.rough),
        )
        return coarse

    def stencil_galerkin(
        self, job: Projection, links: Matrices, diagonal: Matrices | None
    ) -> Projected:
        return self._galerkin(job, links.data, diagonal and diagonal.data, colour=False)

    def colour_galerkin(self, job: Projection, left: Field, links: ColourLinks) -> Projected:
        return self._galerkin(job, links.data, left.data, colour=True)
