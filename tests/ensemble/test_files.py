"""The ensemble file and what it matches. Nothing is computed here."""

import os
import stat

import pytest

from mgsetup.config.slurm import Slurm
from mgsetup.ensemble.discovery import Pattern, discover
from mgsetup.ensemble.ledger_writer import open_ledger
from mgsetup.ensemble.settings import load_ensemble
from mgsetup.ensemble.slots import local_slots, visible_gpus
from tests.support.case import ROOT, call

FILES = [
    *("a/cfg_10.lime", "a/cfg_100.lime", "a/cfg_20.lime", "a/cfg_9.lime", "a/cfg_0030.lime"),
    *(
        "a/.cfg_40.lime.Xy12ab",
        "a/cfg_50.lime.part",
        "a/cfg_60.lime.gz",
        "a/conf.1000",
        "a/conf.1010",
    ),
    *("b/cfg_10.lime", "b/64c_20.lime", "b/64c_64.lime", "b/cfg_7.lime/inside"),
]


@pytest.fixture
def tree(tmp_path):
    base = tmp_path / "odd [x]* place"
    for name in FILES:
        (base / name).parent.mkdir(parents=True, exist_ok=True)
        (base / name).touch()
    return base


def names(base, pattern, earlier=None, warn=pytest.fail):
    found = discover(Pattern.parse(pattern, base), base / "setups", earlier or {}, warn)
    return [each.name for each in found]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a/*.lime", "cfg_9 cfg_10 cfg_20 cfg_0030 cfg_100"),
        ("a/cfg_{10..100..20}.lime", "cfg_10 cfg_0030"),
        ("a/cfg_{9..20}.lime", "cfg_9 cfg_10 cfg_20"),
        ("a/conf.*", "conf.1000 conf.1010"),
        ("a/conf.{1005..999999999999}", "conf.1010"),
        ("*/cfg_10.lime", "a-cfg_10 b-cfg_10"),
        ("**/cfg_{10..10}.lime", "a-cfg_10 b-cfg_10"),
        ("b/*_{60..70}.lime", "64c_64"),
        ("b/cfg_*", "cfg_10.lime"),
        ("a/*40*", ""),
        ("a/cfg_9.lime", "cfg_9"),
        ("**/**/cfg_9.lime", "a-cfg_9"),
        ("b/**", "64c_20.lime 64c_64.lime cfg_7.lime-inside cfg_10.lime"),
        ("[b]/../a/conf.1000", "b-..-a-conf.1000"),
        ("a/*.lime.gz", "cfg_60"),
    ],
)
def test_patterns(tree, pattern, expected):
    assert names(tree, pattern) == expected.split()


def test_links_are_followed_but_not_in_circles(tree):
    for link, target in {"a/up": "..", "a/here": ".", "latest": "b"}.items():
        (tree / link).symlink_to(target)
    assert names(tree, "**/cfg_10.lime") == ["a-cfg_10", "b-cfg_10", "latest-cfg_10"]


def test_home_folder(tree, monkeypatch):
    monkeypatch.setenv("HOME", str(tree))
    assert names(tree / "b", "~/a/conf.*") == ["conf.1000", "conf.1010"]


def test_a_name_stays_when_the_pattern_widens(tree):
    earlier = {tree / "a/cfg_10.lime": "cfg_10"}
    assert names(tree, "*/cfg_10.lime", earlier) == ["cfg_10", "b-cfg_10"]


def test_an_ensemble_file_is_read_in_any_encoding_and_letter_case(campaign):
    campaign.policy(drop=["Coarse-0", "GHOST"])
    campaign.file.write_text(campaign.file.read_text(), "utf-16", newline="\r\n")
    assert load_ensemble(campaign.file).policy.drop == ("coarse-0", "ghost")


def test_our_own_files_are_not_configurations(tree):
    (folder := tree / "setups/one").mkdir(parents=True)
    for name in ("mgsetup.lock", "cfg_10.lime"):
        (folder / name).touch()
    assert names(tree, "**/cfg_10.lime") == ["a-cfg_10", "b-cfg_10"]


def test_files_that_cannot_be_named_are_reported(tree):
    for name in ("c/x-y/z.h5", "c/x/y-z.h5", os.fsdecode(b"c/x/\xff.h5")):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).touch()
    warnings = []
    assert names(tree, "c/*/*.h5", warn=warnings.append) == ["x-y-z"]
    assert "has the same name" in warnings[0] and "not printable" in warnings[1]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"gauge": "cfgs/none_*.h5"}, "no file matches"),
        ({"gauge": "cgfs/cfg_*.h5"}, "cgfs is not a folder"),
        ({"gauge": "cfgs/cfg_{9..1}.h5"}, "count upwards"),
        ({"gauge": "cfgs/cfg_{1..9..0}.h5"}, "count upwards"),
        ({"gauge": "cfgs/cfg_{1,2}.h5"}, "at most one range"),
        ({"gauge": "s{1..2}/cfg_{1..2}.h5"}, "at most one range"),
        ({"gauge": "**/" * 14 + "cfg_*.h5"}, "15 parts with wildcards, and the limit is 8"),
        ({"gauge": "**/" * 3 + "cfg_*.h5"}, "3 ** parts, and the limit is 2"),
        (
            {"gauge": "cfg*/../" * 7 + "cfgs/*.h5"},
            "7 .. parts after a wildcard, and the limit is 1",
        ),
        ({"gauge": "{," * 2000 + "*"}, "no file matches"),
        ({"output": "ensemble.toml"}, "is a file"),
        ({"ensemble": {"at_onse": 2}}, "did you mean 'at_once'"),
        ({"ensemble": {"at_once": 0}}, "ensemble.at_once"),
        ({"ensemble": {"drop": ["guage"]}}, "no stage 'guage'"),
        ({"ensemble": {"drop": ["coarse-2"]}}, "no stage 'coarse-2'"),
        ({"ensemble": {"drop": ["measure"]}}, "never dropped"),
        ({"ensemble": {"drop": ["measure-pion"]}}, "never dropped"),
        ({"level": [{"quda_file": "vectors"}]}, "one configuration"),
        ({"slurm": {"time": "2:00"}}, "H:MM:SS"),
        ({"slurm": {"time": "0:01:00", "save_seconds": 60}}, "longer than save_seconds"),
        ({"slurm": {"partition": "a\nb"}}, "slurm.partition"),
        ({"slurm": {"gpus": 4}}, "did you mean 'gpus_per_node'"),
    ],
)
def test_bad_ensemble_files_are_refused_before_any_work(campaign, settings, words):
    campaign.add(1)
    status, out, err = call(*campaign.set(**settings).command)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert words in err
    assert not campaign.output.exists()


@pytest.mark.parametrize("edit", [("cfgs/", "others/"), ("gauge", "seed = 2\ngauge")])
def test_an_output_folder_is_not_taken_from_another_ensemble_file(campaign, edit):
    def write_ledger(file):
        with open_ledger(load_ensemble(file)) as ledger:
            ledger.begin({})

    text, second = campaign.file.read_text(), campaign.file.with_name("second.toml")
    write_ledger(campaign.file)
    second.write_text(text.replace("cfg_*", "cfg_1*"))
    write_ledger(second)
    second.write_text(text.replace(*edit, 1))
    for command in ("ensemble", "clean", "inspect", "report"):
        status, _, err = call(command, second)
        assert status == 2 and f"belongs to {campaign.file}" in err
    campaign.set(seed=3)
    assert load_ensemble(campaign.file).shared.seed == 3
    campaign.set(output="elsewhere")
    assert load_ensemble(second).owner == second
    campaign.file.unlink()
    assert load_ensemble(second).owner == second


def test_the_example_loads_as_an_editor_may_save_it(tmp_path):
    text = (ROOT / "examples/ensemble.toml").read_text(encoding="utf-8")
    (file := tmp_path / "ensemble.toml").write_text(text, encoding="utf-8")
    plain = load_ensemble(file)
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_ensemble(file) == plain
    assert plain.output == tmp_path / "setups"


@pytest.mark.parametrize(
    ("time", "limit", "warning"), [("0:05:00", 300, 60), ("1-02:00:01", 93601, 300)]
)
def test_time_limits(time, limit, warning):
    slurm = Slurm(time=time)
    assert (slurm.limit_seconds, slurm.warning_seconds) == (limit, warning)


@pytest.mark.parametrize(
    ("at_once", "ranks", "gpus", "expected"),
    [
        (None, 1, "abcd", ["a", "b", "c", "d"]),
        (None, 2, "abcd", ["a,b", "c,d"]),
        (3, 1, "ab", ["a", "b", "a"]),
        (None, 4, "ab", ["a,b"]),
        (None, 1, "", [None]),
    ],
)
def test_slots_share_the_gpus(at_once, ranks, gpus, expected):
    slots = local_slots(at_once, ranks, list(gpus))
    assert [slot.get("CUDA_VISIBLE_DEVICES") for slot in slots] == expected


def test_gpus_come_from_the_environment_or_the_driver(tmp_path, monkeypatch):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a\necho GPU-b\n")
    tool.chmod(stat.S_IRWXU)
    monkeypatch.setenv("PATH", str(tmp_path))
    for listed, expected in (("2, 3", ["2", "3"]), ("", []), ("-1", [])):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
        assert visible_gpus() == expected
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert visible_gpus() == ["GPU-a", "GPU-b"]
