"""Stored null vectors on both parities, for commands that have no device and little memory.

A parity that is not stored is rebuilt on the CPU, a few time slices at once.
"""

from collections.abc import Iterable, Iterator
from math import prod

import numpy as np

from mgsetup.kernels import open_backend
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Dims, HostArray
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.geometry import Lattice
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.folder import Folder
from mgsetup.storage.shards import Slab
from mgsetup.workspace import parities
from mgsetup.workspace.arrays import links_from_slabs
from mgsetup.workspace.record import SetupRecord, checkpoint_of

WINDOW_SITES = 1 << 18


class _Window(Lattice):
    """Some time slices of a lattice, closed on themselves. So a hop is wrong on the outermost."""

    def __init__(self, dims: Dims, backend: Backend, times: range) -> None:
        super().__init__((*dims[:3], len(times)), backend)
        self.dims, self.origin = dims, (0, 0, 0, times.start)


def _rebuilt_in(
    window: _Window, record: SetupRecord, links: Checkpoint, stored: Checkpoint
) -> Iterator[HostArray]:
    """The missing parity on the slices within the window's margins."""
    setup, backend, figures = record.setup, window.backend, links.committed().diagnostics
    slabs = parities.read_around(links, "gauge", (window.origin[3],), (window.local[3],))
    defects = figures["unitarity_defect"], figures["determinant_defect"]
    gauge = GaugeField(window, links_from_slabs(window, slabs), *defects)
    system = EvenOdd(setup.action.operator(gauge, setup.vector_point, setup.links))
    system.complete(vectors := parities.read_parities(stored, window))
    margin, parity = setup.action.stencil.depth, window.halves.index(system.eliminated)
    for numbers in parities.site_numbers(window, parity)[margin:-margin]:
        values = backend.unload(vectors, numbers.ravel())
        yield values.reshape(1, *numbers.shape, *values.shape[1:])


def _rebuilt(folder: Folder, record: SetupRecord) -> Iterator[HostArray]:
    links = checkpoint_of(folder, record.stage(record.stage("ghost").inputs[0]))
    stored, backend = checkpoint_of(folder, record.find("null")), open_backend("cpu")
    margin, extent = record.setup.action.stencil.depth, record.dims[3]
    # A window needs an even number of slices to have two parities.
    step = 2 * max(1, WINDOW_SITES // prod(record.dims[:3]) // 2 - margin)
    for first in range(0, extent, step):
        times = range(first - margin, min(first + step, extent) + margin)
        yield from _rebuilt_in(_Window(record.dims, backend, times), record, links, stored)


def _slices(chunks: Iterable[HostArray]) -> Iterator[HostArray]:
    return (each for chunk in chunks for each in chunk)


def whole_vectors(folder: Folder, record: SetupRecord, level: int) -> Iterator[HostArray]:
    """Chunks (t, Z, Y, X, vector, component). A chunk's buffer may be reused for the next."""
    stored = checkpoint_of(folder, record.find("null", level))
    if not parities.is_split(manifest := stored.committed()):
        yield from stored.read("vectors")
        return
    shape = next(iter(manifest.arrays.values())).shape
    nothing = [np.broadcast_to(np.complex64(0), shape)]
    other = nothing if record.layout(level).shape.is_squared else _rebuilt(folder, record)
    halves = (
        _slices(stored.read(name) if name in manifest.arrays else other) for name in parities.ARRAYS
    )
    for time, (even, odd) in enumerate(zip(*halves, strict=True)):
        swapped = parities.odd_rows((*record.dims[:3], 1), (0, 0, 0, time), 0)[0] == 1
        whole = np.stack([even, odd], axis=3)
        whole[swapped] = whole[swapped][:, :, ::-1]
        yield whole.reshape(1, *record.dims[2::-1], *even.shape[3:])


def bytes_to_complete(folder: Folder, record: SetupRecord) -> int:
    """What `store_both_parities` would add. Until it has, the vectors need the links."""
    manifest = checkpoint_of(folder, record.find("null")).manifest()
    if manifest is None or record.layout(0).shape.is_squared:
        return 0
    return manifest.size if parities.missing_parity(manifest) is not None else 0


def store_both_parities(folder: Folder, record: SetupRecord) -> None:
    """The caller holds the folder's lock."""
    stored = checkpoint_of(folder, record.find("null"))
    if (parity := parities.missing_parity(manifest := stored.committed())) is not None:
        array = manifest.arrays[parities.ARRAYS[1 - parity]]
        slab = Slab(array, (0,) * len(array.shape), array.shape, _rebuilt(folder, record))
        stored.supplement({parities.ARRAYS[parity]: slab})
