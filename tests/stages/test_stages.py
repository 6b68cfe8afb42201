"""What the stages store, and the runner as Python calls it."""

import itertools
import json
import threading
import time
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from mgsetup.config.file import load_setup
from mgsetup.errors import InputError, StoppedError
from mgsetup.kernels import open_backend
from mgsetup.kernels.cpu.backend import CpuBackend
from mgsetup.lattice.field import to_array
from mgsetup.lattice.gauge import checked_gauge
from mgsetup.lattice.geometry import Lattice
from mgsetup.pipeline import opening
from mgsetup.pipeline.committer import Committer
from mgsetup.pipeline.loading import fine_lattice
from mgsetup.pipeline.memory import memory_plan
from mgsetup.pipeline.opening import run_setup
from mgsetup.pipeline.sources import check_setup
from mgsetup.stages.registry import KINDS
from mgsetup.storage import shards
from mgsetup.workspace.progress import Reporter
from tests.conftest import backend_named
from tests.reference import gauge, wilson
from tests.storage.formats.fields import real_file
from tests.support.case import ACTION, BACKEND, LEVELS, STAGES, Case, computed, contents, result_of
from tests.support.engine import gauge_on


def reference_pion(links, kappa, rho=0, **action):
    """From the dense matrix of the reference operator."""
    sites = np.prod(links.shape[:4])
    units = np.eye(12 * sites, dtype=complex).reshape(*links.shape[:4], 4, 3, -1)
    units = np.moveaxis(units, -1, 4)
    columns = wilson.apply_m(links, units, kappa=kappa, **action)
    columns += rho * units * wilson.parity_mask(links.shape, 0)[..., None, None, None]
    matrix = np.moveaxis(columns, 4, -1).reshape(12 * sites, -1) / (2 * kappa)
    solutions = np.linalg.solve(matrix, np.eye(12 * sites, 12))
    return (abs(solutions) ** 2).reshape(len(links), -1).sum(axis=1)


@pytest.mark.parametrize("number", range(19))
def test_point_sources_reproduce_the_known_pion_correlators(tmp_path, number):
    cases = json.loads(real_file("pion.json").read_text())
    assert len(cases) == 19
    known = cases[number]
    action = {key: known[key] for key in ("mass", "csw", "mu", "time_boundary")}
    case = Case(tmp_path, (2, 2, 2, 2), gauge=str(real_file(known["file"])), action=action)
    case.run(effort=-1)
    found = result_of("solve", case.folder, "--source", "point")
    assert found["residual"] <= 1e-10
    np.testing.assert_allclose(found["pion"], known["pion"], rtol=1e-8)


@pytest.mark.parametrize(
    ("action", "reference"),
    [
        (
            {"csw_space": 1.2, "csw_time": 0.7, "anisotropy": 2.0, "mu": 0.1, "parity": "odd"},
            {"csw_space": 1.2, "csw_time": 0.7, "anisotropy": 2.0, "mu": 0.1},
        ),
        (
            {"boundary_angles": [0.2, 0.4, 0.6, 0.9], "boundary_spread": True},
            {"angles": (0.2, 0.4, 0.6, 0.9), "spread": True},
        ),
        ({"rho": 0.3, "csw": 1.0}, {"rho": 0.3, "csw_space": 1.0, "csw_time": 1.0}),
        ({"stout_steps": 2, "stout_weight": 0.1, "even_odd": "asymmetric"}, {}),
    ],
    ids=["anisotropy", "angles", "rho", "stout"],
)
def test_each_action_setting_reaches_the_operator(tmp_path, action, reference):
    case = Case(tmp_path, (2, 2, 2, 4), action={"kappa": 0.11, **action}, level=LEVELS[:1])
    case.run()
    links = case.links
    for _ in range(action.get("stout_steps", 0)):
        links = gauge.stout(links, 0.1)
    found = result_of("solve", case.folder, "--source", "point")["pion"]
    np.testing.assert_allclose(found, reference_pion(links, 0.11, **reference), rtol=1e-8)


def test_a_built_in_time_sign_is_reported_and_applied_once(tmp_path):
    case = Case(tmp_path, (2, 2, 2, 4), action={"kappa": 0.11}, level=LEVELS[:1])
    periodic, signed = case.links, case.links.copy()
    signed[-1, :, :, :, 3] *= -1
    case.write_gauge(signed)
    assert any("time sign" in note for note in case.run()["notes"])
    found = result_of("solve", case.folder, "--source", "point")["pion"]
    np.testing.assert_allclose(found, reference_pion(periodic, 0.11), rtol=1e-8)


def test_other_built_in_phases_are_reported_and_kept(tmp_path):
    case = Case(tmp_path, (2, 2, 2, 4), action={"kappa": 0.11}, level=LEVELS[:1])
    assert not any("SU(3)" in note for note in case.run()["notes"])
    case.links[:, :, :, -1, 0] *= -1
    case.write_gauge(case.links)
    assert any("not in SU(3)" in note for note in case.run()["notes"])
    np.testing.assert_array_equal(case.array("gauge", "gauge"), case.links)


def test_checkpoints_hold_global_arrays_and_manifests_the_rest(case):
    case.run()
    np.testing.assert_array_equal(case.array("gauge", "gauge"), case.links)
    np.testing.assert_array_equal(case.array("ghost", "y"), case.links[:, :, -1:, :, 1])
    assert case.array("coarse-0", "Y").shape == (4, 2, 2, 2, 8, 8, 8)
    assert case.array("coarse-0", "X").shape == (4, 2, 2, 2, 8, 8)
    assert case.array("transfer-0", "factors").shape == (4, 2, 2, 2, 4, 8)
    assert case.array("verify", "residuals")[-1] < 1e-10

    vectors = case.vectors().reshape(8, 4, 4, 4, 4, 4, 3)
    images = wilson.apply_m(case.links, vectors, kappa=0.13, csw_space=1, csw_time=1)
    manifest = case.manifest("null-0")
    lengths = np.sqrt((abs(images) ** 2).sum(axis=(0, 1, 2, 3, 5, 6)))
    np.testing.assert_allclose(manifest["diagnostics"]["residual_ratios"], lengths, rtol=1e-4)
    assert manifest["inputs"]["ghost"]["key"] == case.manifest("ghost")["key"]
    assert (manifest["backend"], manifest["seed"]) == (BACKEND, 1)
    assert manifest["versions"]["numpy"] == np.__version__
    plaquette = case.manifest("gauge")["diagnostics"]["plaquette"]
    assert plaquette == pytest.approx(gauge.plaquette(case.links), abs=1e-12)


def test_a_forced_partition_gives_the_unpartitioned_result(case):
    case.run(method="cg", max_iterations=10)
    whole = case.array("coarse-1", "Y")
    case.run(output="split", force_partition="xyzt")
    assert case.manifest("ghost")["diagnostics"]["partitioned"] == "xyzt"
    np.testing.assert_allclose(case.array("coarse-1", "Y"), whole, atol=2e-3 * abs(whole).max())


def test_the_runner_needs_neither_a_folder_nor_a_file(case):
    backend, setup = backend_named(BACKEND), load_setup(case.file)
    field = checked_gauge(Lattice((4, 4, 4, 8), backend), case.links)
    case.gauge.rename(hidden := case.gauge.with_name("hidden"))
    outcome = run_setup(setup.model_copy(update={"gauge": None, "output": None}), gauge=field)
    assert not case.folder.exists()
    hidden.rename(case.gauge)
    case.run()
    transfer = outcome.work.transfer(1)
    factors = backend.to_host(to_array(transfer.coarse, transfer.factor))
    np.testing.assert_array_equal(factors, case.array("transfer-1", "factors"))
    stored = case.manifest("verify")["diagnostics"]["iterations"]
    assert outcome.provenance["verify"].diagnostics["iterations"] == stored


def test_links_that_are_already_on_the_device_count_once(case, monkeypatch):
    offered = []

    def planning(*arguments):
        offered.append(arguments[-1])
        return memory_plan(*arguments)

    monkeypatch.setattr(opening, "available_memory", lambda *arguments: 10**9)
    monkeypatch.setattr(opening, "memory_plan", planning)
    run_setup(load_setup(case.file), gauge=gauge_on(open_backend(BACKEND), case.links))
    assert offered == [10**9 + case.links.nbytes]


def test_ranks_on_different_back_ends_are_refused(case):
    record = check_setup(load_setup(case.file)).unhashed_record()
    two_ranks = SimpleNamespace(allgather=lambda name: [name, "cuda"])
    with pytest.raises(InputError, match="rank 1 has a GPU and rank 0 has none"):
        fine_lattice(record, backend_named("cpu"), two_ranks, (1, 1, 1, 2))


def test_short_memory_shrinks_the_batch_and_works_in_place_to_the_same_bits(case, monkeypatch):
    record = check_setup(load_setup(case.set(method="cg").file)).unhashed_record()
    plan = memory_plan(record, (1, 1, 1, 1), False, 10**12)
    case.run(batch=2, output="roomy")
    roomy = contents(case.folder)
    tight = type(plan)(plan.peak_bytes, [2, 2], True)
    monkeypatch.setattr(opening, "memory_plan", lambda *arguments: tight)
    result = case.run(batch=None, output="tight")
    assert "level 0: memory allows 2 of the 4 vectors at a time" in result["notes"]
    assert contents(case.folder) == roomy


def test_a_cpu_solves_only_once_the_disk_has_freed_the_vectors(case, monkeypatch):
    def slow(*arguments, write=shards.write_shard):
        time.sleep(0.1)
        return write(*arguments)

    def verify(stage, context, compute=KINDS["verify"].compute):
        assert case.manifest("coarse-1")
        return compute(stage, context)

    monkeypatch.setattr(shards, "write_shard", slow)
    monkeypatch.setitem(KINDS, "verify", replace(KINDS["verify"], compute=verify))
    assert run_setup(load_setup(case.set(max_iterations=2).file), "cpu").reporter.status.done


def test_the_memory_plan_counts_ghosts_and_halos(tmp_path):
    levels = [{"block": [4, 4, 4, 4], "vectors": 16}]
    case = Case(tmp_path, (8, 8, 8, 8), level=levels, method="cg", max_iterations=2)
    # With more threads, the peak depends on how they are scheduled.
    backend = CpuBackend(1)

    def peak_bytes(setup):
        tracemalloc.start()
        try:
            run_setup(setup.model_copy(update={"output": None}), backend)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def planned_and_used(directions):
        setup = load_setup(case.set(force_partition=directions).file)
        plan = memory_plan(check_setup(setup).unhashed_record(), (1, 1, 1, 1), False, 10**12)
        # The lesser of two leaves out what a process allocates only once.
        return np.array([plan.peak_bytes, min(peak_bytes(setup) for _ in range(2))])

    run_setup(load_setup(case.set(force_partition="xyzt").file), backend)  # Loads the kernels.
    planned, used = planned_and_used("xyzt") - planned_and_used("")
    assert used < planned < 1.3 * used


@pytest.mark.parametrize("method", ["filter", "cg", "bicgstab"])
def test_a_run_stopped_again_and_again_stores_the_same_bits(case, method):
    case.run(method=method, batch=3, max_iterations=9, output="straight")
    straight, setup = contents(case.folder), load_setup(case.set(output="stopped").file)
    notes = []
    for _ in range(40):
        calls, reporter = itertools.count(), Reporter()
        try:
            run_setup(setup, BACKEND, reporter=reporter, should_stop=lambda c=calls: next(c) == 4)
            break
        except StoppedError:
            notes += reporter.status.notes
    assert len([note for note in notes if "continues after step" in note]) >= 6
    assert contents(case.folder) == straight


def test_the_writer_reads_only_what_the_device_has_finished(case, monkeypatch):
    """On a GPU an upload is complete only for its own thread, until that one synchronises."""
    backend, in_flight, seen = open_backend(BACKEND), [], []
    to_device, unload, synchronize = backend.to_device, backend.unload, backend.synchronize

    def uploading(array):
        in_flight.append(array.shape)
        return to_device(array)

    def unloading(*arguments):
        if threading.current_thread() is not threading.main_thread():
            seen.append(list(in_flight))
        return unload(*arguments)

    def submit_and_wait(committer, *arguments):
        submit(committer, *arguments)
        committer.wait()

    submit = Committer.submit
    monkeypatch.setattr(Committer, "submit", submit_and_wait)
    monkeypatch.setattr(backend, "to_device", uploading)
    monkeypatch.setattr(backend, "unload", unloading)
    monkeypatch.setattr(backend, "synchronize", lambda: (synchronize(), in_flight.clear()))
    for seconds, output in ((600, "whole"), (1e-9, "part-way")):
        case.set(method="cg", max_iterations=2, checkpoint_seconds=seconds, output=output)
        run_setup(load_setup(case.file), backend)
    assert seen
    assert not any(seen)


@pytest.mark.parametrize("spoil", ["damage", "smaller batch"])
def test_a_part_way_checkpoint_that_cannot_serve_is_passed_over(case, spoil):
    calls = itertools.count()
    with pytest.raises(StoppedError, match="in null-0 at step 3"):
        run_setup(load_setup(case.file), BACKEND, should_stop=lambda: next(calls) == 5)
    [saved] = case.folder.glob("null-0/*partial*/null-0.h5")
    if spoil == "damage":
        saved.write_bytes(saved.read_bytes()[:-8])
    result = case.run(batch=None if spoil == "damage" else 2)
    assert computed(result) == STAGES[2:]
    assert not any("continues" in note for note in result["notes"])
    assert not saved.parent.exists()


def test_blocks_of_three_and_odd_coarse_extents(tmp_path):
    levels = [{"block": [3, 2, 2, 6], "vectors": 7}, {"block": [2, 1, 2, 1], "vectors": 4}]
    case = Case(tmp_path, (6, 6, 4, 6), action={**ACTION, "mu": 0.02}, level=levels)
    case.run(effort=-1)
    assert case.array("coarse-1", "X").shape == (1, 1, 3, 1, 8, 8)
    assert result_of("verify", case.folder)["ok"]
