"""USQCD's SciDAC propagator files of source and solution pairs, in MILC's conventions.

MILC's gamma matrices are ours, but its hops have the other sign of γμ and it inverts M. So its
operator is γ5 M γ5, and its propagator is γ5 D⁻¹ γ5 / 2κ.
"""

from collections.abc import Iterable
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from mgsetup.storage.formats import lime
from mgsetup.storage.formats.output import covering
from mgsetup.storage.formats.slab import Box, Dims

SPINS, COLOURS = 4, 3
_GAMMA5 = np.array([1.0, 1.0, -1.0, -1.0])
_STORED = np.dtype(">c16")
_SITE_BYTES = SPINS * COLOURS * _STORED.itemsize


def write_usqcd_propagator(
    path: Path,
    dims: Dims,
    sources: Iterable[NDArray[Any]],
    solutions: Iterable[NDArray[Any]],
    *,
    source_slices: range,
    vectors: int,
    normalisation: float,
    info: str,
) -> None:
    """Passes once over the slabs, which are (T, Z, Y, X, vector, 3 × spin + colour).

    `solutions` are D⁻¹ `sources`, and `normalisation` is M / D.
    """
    lattice = Box((0, 0, 0, 0), dims)
    part = Box.inside(dims, (0, 0, 0, source_slices.start), (*dims[:3], len(source_slices)))
    kind = "USQCD_DiracFermion_Source_Sink_Pairs"
    with path.open("wb") as file:
        about = lime.xml("usqcdPropFile", version="1.0", type=kind, info=info)
        lime.write_file_description(file, dims, about)
        source_records, solution_records = [], []
        for pair in range(vectors):
            colour, spin = divmod(pair, SPINS)
            labels = {"version": "1.0", "spin": spin, "color": colour, "info": "mgsetup"}
            source_records.append(_record(file, dims, part, lime.xml("usqcdSourceInfo", **labels)))
            solution_records.append(
                _record(file, dims, lattice, lime.xml("usqcdPropInfo", **labels))
            )
        _fill(source_records, part, sources, 1.0)
        _fill(solution_records, lattice, solutions, 1 / normalisation)


def _record(file: BinaryIO, dims: Dims, box: Box, user_xml: str) -> lime.DataRecord:
    lime.write_field_description(
        file,
        user_xml,
        None if box.extent == dims else box,
        datatype="USQCD_D3_DiracFermion",
        precision="D",
        colors=COLOURS,
        spins=SPINS,
        typesize=_SITE_BYTES,
        datacount=1,
    )
    first = box.origin[3] * prod(dims[:3])
    sites = range(first, first + prod(box.extent))
    return lime.DataRecord(file, lime.SCIDAC_DATA, sites, _SITE_BYTES)


def _fill(
    records: list[lime.DataRecord], box: Box, slabs: Iterable[NDArray[Any]], scale: float
) -> None:
    for slab in covering(box.extent, (len(records), SPINS * COLOURS), slabs):
        for pair, record in enumerate(records):
            # MILC wants the source's spin to run fastest, where our twelve have the colour.
            colour, spin = divmod(pair, SPINS)
            vector = COLOURS * spin + colour if len(records) == SPINS * COLOURS else pair
            factors = scale * _GAMMA5[spin] * _GAMMA5.repeat(COLOURS)
            record.append((slab[..., vector, :] * factors).astype(_STORED, order="C"))
