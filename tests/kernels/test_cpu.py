"""What only the CPU back end has: its threads, its register widths and its checks on arguments."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mgsetup.kernels.cpu import threads
from mgsetup.kernels.cpu.allowance import allowances
from mgsetup.kernels.cpu.backend import CpuBackend
from mgsetup.kernels.records import Projection
from mgsetup.kernels.wilson import HopForm
from tests.kernels.harness import Box, entries_of, packed, values_of
from tests.kernels.wilson_inputs import KAPPA, WilsonInputs


def _results(backend):
    """Of a small set-up that passes through every kernel which sums over sites."""
    box = Box(backend, (4, 2, 2, 6))
    inputs, (coarse, blocks) = WilsonInputs(box), box.coarsen((2, 2, 2, 2))
    backend.heatbath(inputs.gauge.data, 6.0, 1, False)
    links, term = inputs.hop_links("single")[0], inputs.term("inverse", "single")[0]
    source, basis = (box.field(box.random(7, 12, seed)) for seed in range(2))
    backend.wilson_hop(
        basis, source, links, box.reach(), HopForm(KAPPA, after=term, plus=[(1.0, basis)])
    )
    backend.combine(basis, np.full((2, 7), 0.1j), [basis, source])
    gram = backend.field(coarse.sites, 14, 7, "single")
    _, aggregates = box.aggregates((2, 2, 2, 2))
    backend.restrict(gram, basis, basis, aggregates)
    backend.prolong(basis, basis, backend.cholesky(gram, None, 0.0).inverse, aggregates)
    y, x = backend.wilson_galerkin(
        Projection(basis, box.reach(), blocks, KAPPA, 0j), links, term, True
    )
    hopped = backend.field(coarse.sites, 14, 7, "single")
    backend.stencil_hop(hopped, gram, y, coarse.reach(), KAPPA, ())
    return [
        backend.plaquette_sum(inputs.gauge),
        backend.dots([basis, source], [source]),
        backend.gram(basis),
        entries_of(backend, backend.multiply(backend.invert(x), y)),
        values_of(backend, hopped),
    ]


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    monkeypatch.setattr(threads, "GRAIN", 1)
    for one, five in zip(_results(CpuBackend(1)), _results(CpuBackend(5)), strict=True):
        assert np.isfinite(one).all()
        np.testing.assert_array_equal(one, five)


def test_compile_time_is_counted_once():
    backend = CpuBackend()
    _results(backend)
    spent = backend.compile_seconds
    _results(backend)
    assert backend.compile_seconds == spent > 0


def test_a_cpu_without_masked_loads_gets_the_same_results():
    cases = "cpu and (twisted-last or test_dots or test_apply_diagonal) and not test_cpu"
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).parent, "-k", cases]
    generic = os.environ | {"NUMBA_CPU_NAME": "generic"}
    run = subprocess.run(command, env=generic, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout


def test_arguments_that_would_run_out_of_bounds_are_refused():
    backend = CpuBackend()
    box = Box(backend, (2, 2, 2, 2), cut=(3,))
    links, _ = WilsonInputs(box).hop_links("single")
    even, odd = (box.field(box.random(4, 12, 0), sites=sites) for sites in box.parities)
    with pytest.raises(IndexError, match="neighbour lies outside"):
        backend.wilson_hop(even, odd, links, box.reach(), HopForm(1.0))
    with pytest.raises(IndexError, match="outside the output"):
        backend.wilson_hop(even, odd, links, box.reach(sites=odd.sites), HopForm(1.0))
    with pytest.raises(IndexError, match="outside the source"):
        packed(backend, backend.spinor_packer(odd, False), [0], [3])
    with pytest.raises(ValueError, match="expected contiguous complex64"):
        backend.wilson_hop(
            even, box.field(box.random(4, 12, 0), "double"), links, box.reach(), HopForm(1.0)
        )
    with pytest.raises(ValueError, match="expected contiguous complex64"):
        backend.dots([even], [box.field(box.random(4, 12, 0))])


@pytest.mark.parametrize(
    ("controller", "limit", "used"),
    [("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss")],
)
def test_free_memory_is_what_a_jobs_control_group_allows(
    tmp_path, monkeypatch, controller, limit, used
):
    assert list(allowances(tmp_path)) == []
    job = Path("sys/fs/cgroup", controller, "job")
    files = {
        "proc/self/cgroup": f"3:cpu:/\n0:{controller}:/job/step/hidden\n",
        job / limit: "1000\n",
        job / "memory.stat": f"file 600\n{used} 300\n",
        job / "step" / limit: "max\n",
        job / "step/memory.stat": f"{used} 100\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("mgsetup.kernels.cpu.memory.allowances", lambda: allowances(tmp_path))
    assert CpuBackend().free_bytes() == 700
