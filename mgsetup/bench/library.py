"""Times what a program does with a hierarchy that it keeps: updates and inversions."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from mgsetup.bench.setups import run_once
from mgsetup.bench.timing import Figure, seconds_of
from mgsetup.lattice.field import to_array
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.noise import noise
from mgsetup.library.multigrid import Multigrid

MASS_STEP = 0.999
"""A factor for the mass parameter. It makes a κ slightly heavier."""
MU = 0.003


def library_figures(gauge: GaugeField, settings: Mapping[str, Any]) -> Iterator[Figure]:
    """With the arrays on the device, and no refresh."""
    work = run_once(gauge, settings)[1]
    lattice, point, multigrid = work.lattice(), work.action.targets[0], Multigrid(work)
    drawn = noise(lattice, lattice.all, work.action.quark_shape.components, range(1), "double", 1)
    source = to_array(lattice, drawn).reshape(multigrid.shape())
    del work, drawn

    def inversion(name: str, dagger: bool = False) -> Figure:
        inverting = partial(multigrid.invert, source, dagger=dagger)
        note = f"to 1e-10; {inverting().iterations} iterations"
        return Figure(name, seconds_of(lattice.backend, inverting), "s", note)

    def update(name: str, **changes: Any) -> Figure:
        seconds = seconds_of(lattice.backend, partial(multigrid.update, **changes))
        return Figure(f"update, {name}", seconds, "s", "vectors kept")

    yield inversion("invert")
    yield inversion("invert, dagger", dagger=True)
    yield update("new links", links=gauge.links)
    mass = next(iter(point))
    yield update("new mass", action={mass: MASS_STEP * point[mass]})
    if "mu" in point:
        yield update("new mu", action={"mu": point["mu"] + MU})
        yield inversion("invert, twisted")
        yield inversion("invert, twisted, dagger", dagger=True)
