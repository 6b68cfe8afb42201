"""Reads and checks the links."""

from math import prod
from typing import Any

from mgsetup.errors import InputError
from mgsetup.lattice.gauge import LINK_SITE_BYTES, UNITARITY_TOLERANCE, GaugeField, checked_gauge
from mgsetup.stages.kind import Context, Definition, Graph, Product, StageKind
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.workspace.arrays import gauge_slab, links_from_slabs
from mgsetup.workspace.reading import file_slabs
from mgsetup.workspace.record import SetupRecord, Stage


def _define(graph: Graph, level: int, target: int) -> Definition:
    return [], {"content": graph.digests["gauge"], "dims": graph.dims}


def link_product(gauge: GaugeField, **more: Any) -> Product:
    diagnostics = {
        "plaquette": gauge.plaquette,
        "unitarity_defect": gauge.unitarity_defect,
        "determinant_defect": gauge.determinant_defect,
        **more,
    }
    return Product({"gauge": gauge_slab(gauge)}, diagnostics, f"plaquette {gauge.plaquette:.10f}")


def _compute(stage: Stage, context: Context) -> Product:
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
    return link_product(gauge, format=kind, time_sign_built_in=gauge.had_time_sign)


def link_bytes(record: SetupRecord, stage: Stage) -> int:
    return prod(record.dims) * LINK_SITE_BYTES


KIND = StageKind("gauge", _define, _compute, link_bytes)
