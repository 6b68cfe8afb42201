"""The parts of the benchmark that run in this process. Each yields its figures as it takes them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from mgsetup.actions.wilson.operator import WilsonParameters, wilson_operator
from mgsetup.bench import mobius, staggered
from mgsetup.bench.ensemble import ensemble_figures
from mgsetup.bench.family import family_figures
from mgsetup.bench.library import library_figures
from mgsetup.bench.setups import run_once, timed, with_yardstick, yardstick
from mgsetup.bench.solves import SOURCES, deflation_figures, krylov_figures, solve_figure
from mgsetup.bench.timing import Figure, Limits, measure_limits, seconds_of
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Dims, KernelUse
from mgsetup.kernels.wilson import SPINOR
from mgsetup.lattice.field import like
from mgsetup.lattice.gauge import GaugeField, checked_gauge
from mgsetup.lattice.geometry import Lattice
from mgsetup.lattice.heatbath import quenched_gauge
from mgsetup.lattice.noise import noise
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Accuracy
from mgsetup.parallel.grid import as_dims, spell
from mgsetup.storage.formats.detect import open_gauge
from mgsetup.storage.formats.measure import time_slices
from mgsetup.workspace.arrays import links_from_slabs

USUAL_PARTS = ["hops", "standard", "kernels"]
PARTS = [*USUAL_PARTS, "yardstick", "light", "actions", "sizes", "halos"]
PARTS += ["krylov", "deflation", "hisq", "mobius", "family", "library", "ensemble", "command"]
BETA = 6.2
CSW = 1.614
KAPPA = 0.1356
LIGHT_KAPPA = 0.13575
VECTORS = 24
CLOVER_HOP_FLOPS = 1824


@runtime_checkable
class Profiled(Protocol):
    def profile(self) -> AbstractContextManager[list[KernelUse]]: ...


def standard_settings(dims: Dims) -> dict[str, Any]:
    """Blocks of 4⁴ and 2⁴. A lattice that is too small for both has its levels chosen for it."""
    levels = [{"block": [side] * 4, "vectors": VECTORS} for side in (4, 2)]
    fits = all(extent % 8 == 0 and extent > 8 for extent in dims)
    return {"action": {"kappa": KAPPA, "csw": CSW}, "level": levels if fits else []}


def read_gauge_file(path: Path, dims: Dims | None, backend: Backend) -> GaugeField:
    file = open_gauge(path, dims)
    lattice = Lattice(as_dims(file.dims), backend)
    return checked_gauge(lattice, links_from_slabs(lattice, time_slices(file)), str(path))


@dataclass
class Bench:
    gauge: GaugeField
    settings: dict[str, Any]
    """The standard set-up, or the user's."""

    @property
    def backend(self) -> Backend:
        return self.gauge.lattice.backend

    @cached_property
    def limits(self) -> Limits:
        return measure_limits(self.backend)

    def _changed(self, **action: float) -> dict[str, Any]:
        return {**self.settings, "action": {"csw": CSW, **action}}

    def _other_field(self, fraction: float, beta: float = BETA) -> GaugeField:
        dims = as_dims(
            max(2, 2 * round(fraction * extent / 2)) for extent in self.gauge.lattice.dims
        )
        return quenched_gauge(self.backend, dims, beta, seed=1)

    def hops(self) -> Iterator[Figure]:
        yield Figure("copy rate", self.limits.bytes_per_second / 1e9, "GB/s")
        yield Figure("matrix product, fp32", self.limits.flops / 1e12, "TFLOP/s")
        has_half = self.backend.lowest_precision == "half"
        if has_half:
            yield Figure("matrix product, 16-bit", self.limits.tensor_flops / 1e12, "TFLOP/s")
        fine = wilson_operator(self.gauge, WilsonParameters(KAPPA, CSW, CSW))
        lattice, system = fine.lattice, EvenOdd(fine)
        forms: list[tuple[Accuracy, str, int]] = [("half", "16-bit", 2), ("single", "fp32", 4)]
        for accuracy, name, real_bytes in forms[not has_half :]:
            operator = fine.at(accuracy)
            source = noise(lattice, system.kept, SPINOR, range(VECTORS), operator.precision, key=1)
            out = like(lattice, source, sites=system.eliminated or system.kept)
            seconds = seconds_of(self.backend, partial(operator.hop, out, source), 10)
            sites = len(out.sites)
            moved = sites * real_bytes * (2 * 24 * VECTORS + 8 * 18 + 72)
            share = self.limits.share(
                seconds, sites * VECTORS * CLOVER_HOP_FLOPS, moved, accuracy == "half"
            )
            note = f"per vector, {VECTORS} at once; {share:.0%} of the limit"
            yield Figure(f"clover hop, {name}", seconds / VECTORS * 1e6, "µs", note)

    def standard(self) -> Iterator[Figure]:
        timing, work = timed(self.gauge, self.settings)
        yield timing.figure("set-up")
        for name, stage in timing.level_stages.items():
            rate = prod(work.lattice(int(name.split("-")[1][0])).dims) / stage.seconds
            yield Figure(
                name, stage.seconds, "s", f"{rate:.3g} sites/s; {stage.diagnostics['summary']}"
            )
        yield Figure("set-up per site", timing.seconds / self.gauge.lattice.volume * 1e9, "ns")
        if self.backend.name == "cpu":
            yield Figure("set-up, CPU time", timing.cpu_seconds, "s", "all threads")
        yield Figure("peak memory", self.backend.peak_bytes() / 1e9, "GB", "of this process so far")
        cycle = work.cycle()
        for sources in (1, SOURCES):
            yield solve_figure("solve to 1e-10", cycle, sources)

    def kernels(self) -> Iterator[Figure]:
        """The CUDA kernels of one set-up, with its checks and its solve."""
        if not isinstance(self.backend, Profiled):
            return
        with self.backend.profile() as uses:
            run_once(self.gauge, self.settings)
        for use in uses:
            share = self.limits.share(use.seconds, use.flops, use.bytes, use.tensor_cores)
            bandwidth, speed = use.bytes / use.seconds / 1e9, use.flops / use.seconds / 1e12
            rates = f"{bandwidth:.0f} GB/s, {speed:.1f} TFLOP/s"
            calls = f"{use.calls} calls of {use.seconds / use.calls * 1e3:.3g} ms"
            note = f"{calls}; {rates}; {share:.0%} of the limit"
            yield Figure(use.name, use.seconds * 1e3, "ms", note)

    def yardstick(self) -> Iterator[Figure]:
        yield yardstick("set-up", self.gauge, self.settings)

    def light(self) -> Iterator[Figure]:
        settings = {**self._changed(kappa=LIGHT_KAPPA), "effort": 2}
        yield from with_yardstick("light set-up", self.gauge, settings)

    def actions(self) -> Iterator[Figure]:
        twisted = self._changed(kappa=0.1358, mu=0.003)
        yield from with_yardstick("twisted clover", self.gauge, twisted)
        wilson = self._changed(kappa=0.1565, csw=0.0)
        yield from with_yardstick("Wilson, β = 6.0", self._other_field(1, 6.0), wilson)

    def sizes(self) -> Iterator[Figure]:
        uneven = self._other_field(0.75)
        settings = {**self.settings, "level": []}
        if uneven.lattice.dims == (24, 24, 24, 48):
            settings["level"] = [
                {"block": [4, 4, 4, 4], "vectors": 24},
                {"block": [3, 3, 3, 2], "vectors": 32},
            ]
        yield from with_yardstick(spell(uneven.lattice.dims), uneven, settings)
        small = self._other_field(0.5)
        dims = small.lattice.dims
        yield timed(small, standard_settings(dims))[0].figure(spell(dims))

    def halos(self) -> Iterator[Figure]:
        plain: list[Figure] = []
        for axes in ("", "t", "zt", "xyzt"):
            timing, work = timed(self.gauge, {**self.settings, "force_partition": axes})
            cut = f"{axes or 'nothing'} partitioned"
            figures = [
                timing.figure(f"set-up, {cut}"),
                solve_figure(f"solve, {cut}", work.cycle(), 1),
            ]
            plain = plain or figures
            for figure, usual in zip(figures, plain, strict=True):
                more = f"{figure.value / usual.value - 1:.0%} more; " * bool(axes)
                yield replace(figure, note=more + figure.note)
            del work

    def krylov(self) -> Iterator[Figure]:
        return krylov_figures(self.gauge, self.settings)

    def deflation(self) -> Iterator[Figure]:
        return deflation_figures(self.gauge, self._changed(kappa=0.1358, mu=0.0005))

    def hisq(self) -> Iterator[Figure]:
        yield from staggered.hop_figures(self.gauge, self.limits)
        for mass in staggered.MASSES:
            yield from staggered.mass_figures(self.gauge, mass)

    def mobius(self) -> Iterator[Figure]:
        """A larger field than its own would not fit on one GPU."""
        gauge = self.gauge
        if gauge.lattice.volume > prod(mobius.DIMS):
            gauge = quenched_gauge(self.backend, mobius.DIMS, BETA, seed=1)
        yield from mobius.hop_figures(gauge)
        yield from mobius.solve_figures(gauge)

    def family(self) -> Iterator[Figure]:
        return family_figures(self.gauge, self._changed(kappa=KAPPA))

    def library(self) -> Iterator[Figure]:
        return library_figures(self.gauge, self.settings)

    def ensemble(self) -> Iterator[Figure]:
        return ensemble_figures(self.gauge, self.settings, Path.cwd())
