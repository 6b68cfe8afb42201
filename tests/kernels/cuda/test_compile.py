"""Every kernel compiles with NVRTC, as the benchmark and the other actions specialise it."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

from mgsetup.actions.staggered.links import Links
from mgsetup.actions.staggered.operator import staggered_operator
from mgsetup.actions.wilson.operator import WilsonParameters, wilson_operator
from mgsetup.kernels.cuda.backend import CudaBackend
from mgsetup.kernels.cuda.sources import SOURCE_FOLDER
from mgsetup.kernels.records import Products
from mgsetup.lattice.boundary import Boundary
from mgsetup.lattice.covariant import CovariantShifts
from mgsetup.lattice.fat_links import fat_links
from mgsetup.lattice.field import (
    combine,
    copy_of,
    dots,
    field_slabs,
    from_slabs,
    like,
    matrix_slabs,
)
from mgsetup.lattice.gauge import stout_smeared
from mgsetup.lattice.halo import Halo
from mgsetup.lattice.heatbath import quenched_gauge
from mgsetup.lattice.noise import noise
from mgsetup.multigrid.blocking import Blocking
from mgsetup.operators.coarse import coarse_operator
from mgsetup.operators.even_odd import EvenOdd
from tests.actions.examples import Example
from tests.emulator.arrays import DeviceArray
from tests.emulator.device import EmulatedDevice
from tests.kernels.cuda.nvrtc import compile_for
from tests.reference.gauge import random_links
from tests.support.engine import EVERYTHING, gauge_on


class ListingDevice(EmulatedDevice):
    """Collects sources and runs nothing."""

    def __init__(self):
        self.sources = {}

    def empty(self, shape, dtype):
        return DeviceArray(np.zeros(shape, dtype))

    def compile(self, source, name):
        self.sources.setdefault(source, set()).add(name)
        return lambda blocks, threads, arguments: None


def use_level(operator, vectors, block):
    lattice, backend = operator.lattice, operator.lattice.backend
    for accuracy in ("half", "double"):
        rounded = operator.at(accuracy)
        x = noise(
            lattice,
            lattice.halves[0],
            operator.shape.components,
            range(vectors),
            rounded.precision,
            1,
        )
        rounded.normal(like(lattice, x), x, 1, [(1, x), (1, x)])
    basis = from_slabs(lattice, field_slabs(lattice, copy_of(lattice, x)), x.components, vectors)
    operator.diagonal(like(lattice, basis), basis)
    dots(lattice, [combine(lattice, basis, (1, basis))] * 3, [basis] * 3)
    backend.rotate(basis, basis, backend.gram(basis))
    blocking = Blocking(lattice, block, operator.shape)
    aggregates = blocking.aggregates(lattice.all)
    gram = backend.field(blocking.coarse.all, 2 * vectors, vectors, "single")
    backend.restrict(gram, basis, basis, aggregates)
    backend.prolong(basis, basis, backend.cholesky(gram, None, 0).inverse, aggregates)
    backend.restrict(gram, lowered := backend.lower_basis(basis), basis, aggregates)
    backend.prolong(basis, lowered, gram, aggregates)
    for preconditioned in (False, True):
        links, site = operator.galerkin(
            basis, blocking.blocks(operator.stencil), preconditioned, 0j
        )
    list(matrix_slabs(blocking.coarse, site))
    halo = Halo(blocking.coarse, operator.stencil)
    return coarse_operator(halo, operator.shape.coarsened(vectors), 0.1, links, site)


@cache
def sources():
    backend = CudaBackend(ListingDevice())
    quenched_gauge(backend, (2, 2, 2, 2), 6.0, 1, sweeps=1)
    gauge = stout_smeared(gauge_on(backend, random_links((8, 4, 4, 8), 0), "t"), 1, 0.1)
    assert gauge.plaquette == 0
    fine = wilson_operator(gauge, WilsonParameters(**EVERYTHING))
    use_level(use_level(fine, 24, (2, 2, 2, 2)), 96, (2, 2, 2, 2))
    fine.retuned({"kappa": 0.1, "mu": 0.1, "mu_odd_shift": 0.1})
    one = backend.field(gauge.lattice.halves[0], 12, 1, "single")
    EvenOdd(wilson_operator(gauge, WilsonParameters(0.1, 1.0, 1.0)).at("rough")).iterate(one)
    exponential = wilson_operator(gauge, WilsonParameters(**EVERYTHING, exponential=True))
    doublet = exponential.retuned({"kappa": 0.1, "mubar": 0.1, "epsbar": 0.1}).at("mixed")
    pair = backend.field(gauge.lattice.halves[0], 24, 1, "single")
    doublet.reduced_adjoint(like(gauge.lattice, pair), pair)
    fat = fat_links(gauge.lattice, gauge.links, backend.straight_paths(gauge.links))
    backend.staples(gauge.links, gauge.links[..., 0, :, :].copy(), 0, 1)
    backend.unitarise(fat.links)
    hisq = staggered_operator(Links(fat, True), 0.1)
    colours = backend.field(gauge.lattice.all, 3, 64, "half")
    hisq.at("half").apply(like(gauge.lattice, colours), colours)
    blocks = Blocking(gauge.lattice, (4, 4, 4, 4), hisq.shape).blocks(hisq.stencil)
    hisq.galerkin(backend.field(gauge.lattice.all, 3, 64, "single"), blocks, False, 0j)
    walls = Example("mobius", {"mass": 0.1, "m5": 1.8, "ls": 12}, None, None).operator(gauge)
    slices = backend.field(gauge.lattice.halves[0], walls.shape.components, 12, "half")
    walls.at("half").reduced_adjoint(like(gauge.lattice, slices), slices)
    propagator = backend.field(gauge.lattice.all, 12, 12, "double")
    CovariantShifts(gauge, Boundary()).shift(propagator, 0)
    entries, table = backend.empty((8, 144), complex), backend.empty((1, 1), np.int32)
    backend.site_products(entries, entries, Products(table, table, table + 0j, True))
    return backend.device.sources


def test_the_list_holds_every_kernel():
    pattern = re.compile(r"KERNEL\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(")
    files = SOURCE_FOLDER.glob("*.cu")
    kernels = {name for file in files for name in pattern.findall(file.read_text("utf-8"))}
    assert set().union(*sources().values()) == kernels


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel_compiles(architecture):
    with ThreadPoolExecutor(2) as pool:
        binaries = list(pool.map(lambda source: compile_for(architecture, source), sources()))
    assert all(binary.startswith(b"\x7fELF") for binary in binaries)


def test_no_kernel_uses_atomics():
    assert [source for source in sources() if re.search(r"atomic|\b(atom|red)\.", source)] == []
