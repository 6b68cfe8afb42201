"""Launches UV/VUV, for each kind of fine operator."""

from collections.abc import Sequence
from typing import Any

from mgsetup.kernels.cuda.fields import half_quads
from mgsetup.kernels.cuda.launcher import Cost, Shape, cover
from mgsetup.kernels.cuda.products import NO_TERM, TILE, WARP, CudaProducts, even_split
from mgsetup.kernels.cuda.wilson import term_arguments, term_kind
from mgsetup.kernels.records import Array, Field, Matrices, Projected, Projection
from mgsetup.kernels.staggered import ColourLinks
from mgsetup.kernels.wilson import HopLinks, SiteTerm


class CudaGalerkin(CudaProducts):
    def _galerkin(
        self, job: Projection, links: Array, diagonal: Sequence[Any], kind: dict[str, int]
    ) -> tuple[Matrices, Matrices]:
        """See galerkin.cu. `kind` holds the constants that describe the fine operator."""
        basis, neighbours, blocks = job.basis, job.neighbours, job.blocks
        (count, width), vectors = blocks.members.shape, basis.vectors
        slots, size = len(blocks.hops), blocks.chiralities * vectors
        coarse = self.matrices(count, slots - 1, size), self.matrices(count, 1, size)
        colour = kind.get("COLOUR", False)
        constants = {
            "COLOUR": colour,
            **kind,
            "DIRECTIONS": neighbours.table.shape[1],
            "INSIDE": slots - 1,
            "CHIRALITIES": blocks.chiralities,
            "FINE_QUADS": half_quads(basis.components) * (1 + colour),
            "VECTORS": vectors,
            "GHOSTS": neighbours.ghost is not None,
        }
        tables = neighbours.table, blocks.members, blocks.hops
        pointers = (basis.data, neighbours.ghost, links, *tables)
        volume = len(basis.sites)
        sizes = (count, width, volume, neighbours.first_ghost)
        numbers = (float(job.weight), float(job.shift.real), float(job.shift.imag))

        def shapes() -> list[Shape]:
            dense = blocks.chiralities**2, 4, (8, 6)
            warps, most_tiles, residents = (2, 3, (6, 7)) if kind["WILSON"] else dense
            tiles = even_split(-(-vectors // TILE), most_tiles)
            threads = count * slots * warps * (-(-vectors // (TILE * tiles))) ** 2 * WARP
            return [
                cover(threads, 64, TILES=tiles, THREADS=64, RESIDENT_BLOCKS=n) for n in residents
            ]

        # UV in eight directions, and VUV for X and for the two faces that a site has on average.
        link_entries = 36 if kind["WILSON"] else basis.components**2
        site_flops = 8 * vectors * (8 * link_entries + 3 * 2 * basis.components * vectors)
        moved = basis.data.nbytes + links.nbytes + coarse[0].data.nbytes + coarse[1].data.nbytes
        self.launch(
            "galerkin",
            constants,
            (coarse[0].data, coarse[1].data, *pointers, *sizes, *numbers, *diagonal),
            shapes,
            Cost(volume * site_flops, moved, f"{basis.components}→{size}", tensor_cores=True),
            count,
        )
        return coarse

    def wilson_galerkin(
        self, job: Projection, links: HopLinks, term: SiteTerm, preconditioned: bool
    ) -> Projected:
        kind = term_kind(term) | {"SHIFTED": term.shift != 0}
        kind |= {"WILSON": True, "DIRECT": not preconditioned}
        return self._galerkin(job, links.data, term_arguments(term), kind)

    def stencil_galerkin(
        self, job: Projection, links: Matrices, diagonal: Matrices | None
    ) -> tuple[Matrices, Matrices]:
        kind = {"WILSON": False, "DIRECT": diagonal is not None, "BLOCKS": 0, "SHIFTED": False}
        term = (diagonal and diagonal.data, *NO_TERM[1:])
        return self._galerkin(job, links.data, term, kind)

    def colour_galerkin(self, job: Projection, left: Field, links: ColourLinks) -> Projected:
        kind = {"WILSON": False, "DIRECT": False, "BLOCKS": 0, "SHIFTED": False}
        kind |= {"COLOUR": True}
        return self._galerkin(job, links.data, (left.data, *NO_TERM[1:]), kind)
