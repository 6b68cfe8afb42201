"""Reads and checks the links."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

from mgsetup.config.setup import Setup
from mgsetup.errors import InputError
from mgsetup.lattice.gauge import LINK_SITE_BYTES, GaugeField, checked_gauge
from mgsetup.stages.kind import Context, Definition, Graph, Product, StageKind
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.gauge_file import OFFER_TO_TRUST, GaugeFile
from mgsetup.storage.formats.links import UNITARITY_TOLERANCE
from mgsetup.storage.formats.measure import sample_figures, survey
from mgsetup.workspace.arrays import gauge_slab, links_from_slabs
from mgsetup.workspace.fields import Workspace
from mgsetup.workspace.read_ahead import reading_ahead
from mgsetup.workspace.reading import file_slabs
from mgsetup.workspace.record import SetupRecord, Stage

PREVIEW_BYTES = 2**28
"""Of links in double precision: about a second's reading and checking."""


def _define(graph: Graph, level: int, target: int) -> Definition:
    return [], {"content": graph.digests["gauge"], "dims": graph.dims}


def link_product(gauge: GaugeField, **more: Any) -> Product:
    diagnostics = {
        "plaquette": gauge.plaquette,
        "unitarity_defect": gauge.unitarity_defect,
        "determinant_defect": gauge.determinant_defect,
        **({"open_boundary": True} if gauge.is_open else {}),
        **more,
    }
    return Product({"gauge": gauge_slab(gauge)}, diagnostics, f"plaquette {gauge.plaquette:.10f}")


def _objection(setup: Setup, figures: Mapping[str, Any]) -> str:
    """`trust_links` is in no key, so that setting it for one file of many recomputes no other."""
    if (overruled := figures.get("overruled")) and not setup.trust_links:
        return f"{overruled}; {OFFER_TO_TRUST}"
    defect = max(figures.get(name, 0.0) for name in ("unitarity_defect", "determinant_defect"))
    mismatch = setup.action.boundary.objection(figures.get("open_boundary", False))
    if not mismatch and defect > 1:
        mismatch = setup.action.phases_objection(figures.get("plaquette") or 0.0)
    return mismatch or setup.action.links_objection(setup.links, defect)


def _require_usable(setup: Setup, figures: Mapping[str, Any]) -> None:
    if objection := _objection(setup, figures):
        raise InputError(objection)


def _overruled_notes(file: GaugeFile) -> list[str]:
    return [f"{file.path} is read although {problem}" for problem in file.overruled.values()]


def check_ahead(setup: Setup) -> list[str]:
    """Raises what this stage would, with no device, and returns notes. Samples a large field."""
    assert setup.gauge
    file = open_gauge(setup.gauge, setup.dims, setup.trust_links)
    if prod(file.dims) * LINK_SITE_BYTES <= PREVIEW_BYTES:
        _require_usable(setup, vars(survey(file)))
        return _overruled_notes(file)
    if (figures := sample_figures(file)) is None:
        return [f"{file.path} begins and ends with links that are zero, which a run refuses"]
    _require_usable(setup, figures)
    return [f"only two corners of {file.path} were checked; `mgsetup inspect` reads all of it"]


def _read(work: Workspace) -> tuple[GaugeField, GaugeFile]:
    setup, source, lattice = work.record.setup, work.record.sources["gauge"], work.lattice()
    ahead = reading_ahead.get()
    fetched = ahead.fetched if ahead else None
    with work.stopwatch.counting("load_seconds"):
        file = fetched.file if fetched else open_gauge(source.path, setup.dims, setup.trust_links)
        if file.dims != lattice.dims:
            raise InputError(f"{source.path} changed while it was being read")
        pieces = fetched.pieces if fetched and fetched.lattice is lattice else ()
        slabs = file_slabs(file, source, lattice, LINK_SITE_BYTES, pieces)
        links = links_from_slabs(lattice, slabs)
        if ahead:
            ahead.begin()
    gauge = checked_gauge(lattice, links, str(source.path))
    file.check_plaquette(gauge.plaquette)
    return gauge, file


def _compute(stage: Stage, context: Context) -> Product:
    work = context.work
    gauge, file = (context.given_gauge, None) if context.given_gauge else _read(work)
    product = link_product(
        gauge, format=file.format if file else "array", time_sign_built_in=gauge.had_time_sign
    )
    _require_usable(work.record.setup, product.diagnostics)
    if file and (overruled := " and ".join(file.overruled.values())):
        for note in _overruled_notes(file):
            context.reporter.note(note)
        product = replace(
            product,
            diagnostics={**product.diagnostics, "trust_links": True, "overruled": overruled},
            summary=f"{product.summary}, header overruled",
        )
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
    return product


def link_bytes(record: SetupRecord, stage: Stage) -> int:
    return prod(record.dims) * LINK_SITE_BYTES


KIND = StageKind("gauge", _define, _compute, link_bytes, objection=_objection)
