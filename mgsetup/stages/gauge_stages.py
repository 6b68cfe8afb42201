"""The stages that prepare the links: gauge, smear and ghost."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from math import prod
from typing import Any, Protocol

from mgsetup.errors import InputError
from mgsetup.field import SLAB_BYTES
from mgsetup.gauge import UNITARITY_TOLERANCE, GaugeField, checked_gauge, stout_smeared
from mgsetup.grid import AXES
from mgsetup.kernels.records import Dims, HostArray
from mgsetup.lattice import Lattice
from mgsetup.stages.arrays import boundary_slab, gauge_slab, links_from_slabs
from mgsetup.stages.context import Context, Product
from mgsetup.stages.graph import Stage
from mgsetup.stages.record import Source
from mgsetup.storage.errors import TruncatedError
from mgsetup.storage.formats import open_gauge

LINK_SITE_BYTES = 4 * 9 * 16
SLABS_AHEAD = 3


class BoxFile(Protocol):
    @property
    def read(self) -> Callable[[Dims, Dims], tuple[HostArray, Any]]: ...

    @property
    def check_checksums(self) -> Callable[[list[Any]], None]: ...


def file_slabs(
    file: BoxFile, source: Source, lattice: Lattice, site_bytes: int
) -> Iterator[HostArray]:
    """The rank's box of a user's file, read ahead by threads, then checked. Collective."""
    *space, times = lattice.local
    step = max(1, SLAB_BYTES // 4 // (prod(space) * site_bytes))
    pending: deque[Future[tuple[HostArray, Any]]] = deque()
    parts = []
    with ThreadPoolExecutor(SLABS_AHEAD) as threads:
        for first in range(0, times, step):
            origin = (*lattice.origin[:3], lattice.origin[3] + first)
            extent = (*lattice.local[:3], min(step, times - first))
            pending.append(threads.submit(file.read, origin, extent))
            while len(pending) > (SLABS_AHEAD if first + step < times else 0):
                slab, part = pending.popleft().result()
                parts.append(part)
                yield slab
    if not lattice.comm.allgather(source.is_unchanged())[0]:
        raise TruncatedError(f"{source.path} changed while it was being read")
    file.check_checksums([part for each in lattice.comm.allgather(parts) for part in each])


def _product(gauge: GaugeField, **more: Any) -> Product:
    diagnostics = {
        "plaquette": gauge.plaquette,
        "unitarity_defect": gauge.unitarity_defect,
        "determinant_defect": gauge.determinant_defect,
        **more,
    }
    return Product({"gauge": gauge_slab(gauge)}, diagnostics, f"plaquette {gauge.plaquette:.10f}")


def gauge_stage(stage: Stage, context: Context) -> Product:
    work, gauge, kind = context.work, context.given_gauge, "array"
    if gauge is None:
        source, lattice = work.record.sources["gauge"], work.lattice()
        file = open_gauge(source.path, work.record.setup.dims)
        if file.dims != lattice.dims:
            raise InputError(f"{source.path} changed while it was being read")
        with work.stopwatch.counting("load_seconds"):
            links = links_from_slabs(lattice, file_slabs(file, source, lattice, LINK_SITE_BYTES))
        gauge, kind = checked_gauge(lattice, links, str(source.path)), file.format
        file.check_plaquette(gauge.plaquette)
    if gauge.had_time_sign:
        context.reporter.note(
            "the links had the antiperiodic time sign built in; it was taken out, "
            "and the action's boundary is applied once"
        )
    if gauge.determinant_defect > 10 * UNITARITY_TOLERANCE:
        context.reporter.note(
            f"the links are not in SU(3): |det U − 1| reaches {gauge.determinant_defect:.2g}; "
            "any phases built into them stay, and the action's boundary comes on top"
        )
    work.gauges["gauge"] = gauge
    return _product(gauge, format=kind, time_sign_built_in=gauge.had_time_sign)


def smear_stage(stage: Stage, context: Context) -> Product:
    work, settings = context.work, stage.settings
    smeared = stout_smeared(work.gauge("gauge"), settings["stout_steps"], settings["stout_weight"])
    work.gauges = {"smear": smeared}
    return _product(smeared)


def ghost_stage(stage: Stage, context: Context) -> Product:
    gauge = context.work.gauge()
    exchanged = "".join(a for a, depth in zip(AXES, gauge.with_ghosts.depth, strict=True) if depth)
    return Product(
        {axis: boundary_slab(gauge, mu) for mu, axis in enumerate(AXES)},
        {"partitioned": exchanged},
        f"exchanged in {', '.join(exchanged)}" if exchanged else "no partitioned direction",
    )
