"""HISQ: its hop against the memory limit, and multigrid against CG."""

from collections.abc import Iterator
from functools import partial

from mgsetup.actions.staggered.links import Links
from mgsetup.actions.staggered.operator import staggered_operator
from mgsetup.bench.setups import timed
from mgsetup.bench.solves import SOURCES, against_cg, solve_figure
from mgsetup.bench.timing import Figure, Limits, seconds_of
from mgsetup.kernels.staggered import COLOURS
from mgsetup.lattice.fat_links import fattened
from mgsetup.lattice.field import like
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.noise import noise
from mgsetup.multigrid.solve import SolverName
from mgsetup.operators.protocol import Accuracy

MASSES = (0.001, 0.004)
HOP_FLOPS = 1146
HOPS: tuple[tuple[Accuracy, str, int, tuple[int, ...]], ...] = (
    ("double", "fp64", 8, (1, SOURCES)),
    ("single", "fp32", 4, (1, SOURCES)),
    ("half", "16-bit", 2, (1, 64)),
)
"""With the bytes of a real number, and the numbers of vectors."""


def hop_figures(gauge: GaugeField, limits: Limits) -> Iterator[Figure]:
    lattice, backend = gauge.lattice, gauge.lattice.backend
    fine = staggered_operator(Links(fattened(gauge, "hisq"), antiperiodic=True), MASSES[0])
    even, odd = lattice.halves
    for accuracy, name, real_bytes, counts in HOPS:
        operator = fine.at(accuracy)
        for count in counts if operator.precision == accuracy else ():
            source = noise(lattice, even, COLOURS, range(count), operator.precision, key=1)
            out = like(lattice, source, sites=odd)
            seconds = seconds_of(backend, partial(operator.dslash, out, source), 10)
            moved = len(odd) * real_bytes * (16 * 18 + 2 * 6 * count)
            share = moved / limits.bytes_per_second / seconds
            speed = len(odd) * count * HOP_FLOPS / seconds / 1e9
            note = f"per vector; {speed:.0f} GFLOP/s, {share:.0%} of the memory limit"
            yield Figure(f"HISQ hop, {name}, {count} at once", seconds / count * 1e6, "µs", note)


def mass_figures(gauge: GaugeField, mass: float) -> Iterator[Figure]:
    """The set-up leaves out the fat links, which CG needs too."""
    timing, work = timed(gauge, {"action": {"kind": "hisq", "mass": mass}})
    yield Figure(f"m = {mass:g}, fat links", timing.stages["fat"].seconds, "s")

    def solved(label: str, name: SolverName) -> Figure:
        return solve_figure(label, work.solver(work.action.targets[0], name))

    yield from against_cg(f"m = {mass:g}", timing, work, solved)
