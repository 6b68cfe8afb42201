import json

from mgsetup.bench import mobius
from mgsetup.bench.parts import Bench, standard_settings
from mgsetup.bench.timing import Limits
from mgsetup.cli import main
from tests.reference.gauge import random_links
from tests.support.engine import gauge_on


def test_bench_reports_stages_that_add_up(real_backend, capsys):
    parts = ["--parts", "hops", "standard", "yardstick", "halos"]
    assert (
        main(["bench", "--dims", "4x4x4x4", "--backend", real_backend.name, "--json", *parts]) == 0
    )
    figures = {figure["name"]: figure for figure in json.loads(capsys.readouterr().out)["figures"]}
    stages = [f["value"] for name, f in figures.items() if name.startswith(("null", "tra", "coa"))]
    assert figures["set-up"]["value"] == sum(stages)
    assert "cg steps" in figures["set-up, CG recipe"]["note"]
    assert "of the limit" in figures["clover hop, fp32"]["note"]
    assert all(figure["value"] > 0 for figure in figures.values())


def test_the_share_is_of_whichever_limit_is_nearer():
    limits = Limits(bytes_per_second=10, flops=100, tensor_flops=1000)
    assert limits.share(seconds=4, flops=200, moved=10, tensor_cores=False) == 0.5
    assert limits.share(seconds=4, flops=200, moved=10, tensor_cores=True) == 0.25


def test_the_standard_levels_are_used_where_they_fit():
    assert [level["block"][0] for level in standard_settings((32, 32, 32, 64))["level"]] == [4, 2]
    assert standard_settings((12, 12, 12, 24))["level"] == []


def test_each_cuda_kernel_of_a_set_up_is_listed(backend):
    levels = [{"block": [2, 2, 2, 2], "vectors": 2, "max_iterations": 1}]
    bench = Bench(
        gauge_on(backend, random_links((2, 2, 2, 4), 1, 0.3)),
        {"action": {"kappa": 0.05}, "level": levels},
    )
    bench.limits = Limits(1e12, 1e12, 1e12)
    kernels = {figure.name.split()[0] for figure in bench.kernels()}
    expected = {"wilson_hop", "galerkin", "product", "cholesky", "invert", "dots", "combine"}
    expected |= {"long_product"}
    assert kernels == set() if backend.name == "cpu" else kernels >= expected


def test_solves_are_timed_without_multigrid_and_with_deflation(real_backend):
    gauge = gauge_on(real_backend, random_links((4, 4, 4, 4), 1, 0.5))
    levels = [{"block": [2, 2, 2, 2], "vectors": 8, "max_iterations": 4}]
    bench = Bench(gauge, {"action": {"kappa": 0.1}, "level": levels})
    assert [figure.name for figure in bench.krylov()] == [
        f"Krylov solve, {count} at once" for count in (1, 12)
    ]
    *plain, deflated = bench.deflation()
    assert len(plain) == 3 and all("on the coarsest lattice" in figure.note for figure in plain)
    assert deflated.name.startswith("64 modes") and "s to find" in deflated.note


def test_hisq_is_timed_against_cg(real_backend, monkeypatch):
    monkeypatch.setattr("mgsetup.bench.timing.REPEATS", 1)
    monkeypatch.setattr("mgsetup.bench.staggered.MASSES", (0.2,))
    bench = Bench(gauge_on(real_backend, random_links((2, 2, 2, 4), 1, 0.3)), {})
    bench.limits = Limits(1e12, 1e12, 1e12)
    figures = {figure.name.removeprefix("m = 0.2, "): figure for figure in bench.hisq()}
    cg, multigrid = (figures[f"{name}, 12 at once"].value for name in ("CG", "multigrid"))
    assert figures["speed-up"].value == cg / multigrid and "deflate" in figures["set-up"].note
    assert "of the memory limit" in figures["HISQ hop, fp32, 1 at once"].note


def test_domain_walls_are_timed_against_cg(real_backend, monkeypatch):
    monkeypatch.setattr(mobius, "ACTION", mobius.ACTION | {"ls": 2, "mass": 0.3})
    monkeypatch.setattr("mgsetup.bench.timing.REPEATS", 1)
    bench = Bench(gauge_on(real_backend, random_links((2, 2, 2, 4), 1, 0.3)), {})
    figures = {figure.name.removeprefix("Möbius, "): figure for figure in bench.mobius()}
    assert "times Wilson's" in figures["Möbius hop, fp32, 12 at once"].note
    assert figures["speed-up"].value == figures["CG"].value / figures["multigrid"].value
    assert all(stage in figures["set-up"].note for stage in ("null-0", "coarse-0", "deflate"))
