"""Bad input gets one line and exit status 2, and loses nothing."""

import os

import h5py
import numpy as np
import pytest

from tests.support.case import LEVELS, call, computed, contents, result_of


def scaled_link(factor):
    def spoil(case):
        case.links[3, 2, 1, 0, 2] *= factor
        case.write_gauge(case.links)

    return spoil


def huge_lattice(case):
    with h5py.File(case.gauge, "w") as file:
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        shape = (256, 96, 96, 96, 4, 3, 3)
        file.create_dataset("gauge", shape, complex, dcpl=properties, fill_time="never")


SPOILERS = {
    "gauge.h5": lambda case: case.gauge.unlink(),
    "truncated": lambda case: os.truncate(case.gauge, 100_000),
    "not finite": scaled_link(np.nan),
    "not unitary": scaled_link(1.01),
    "some links are zero": scaled_link(0),
    "plaquette is 0.25": lambda case: case.write_gauge(case.links, plaquette=0.25),
    "not 4x4x4x4 as given": lambda case: case.set(dims=[4, 4, 4, 4]),
    "did you mean 'seed'": lambda case: case.set(sed=1),
    "at most 96 vectors": lambda case: case.set(level=[{**LEVELS[0], "vectors": 97}]),
    "x can be 1, 2, 4": lambda case: case.set(level=[{"block": [3, 2, 2, 2]}]),
    "GB of memory": huge_lattice,
    "is a file": lambda case: case.folder.touch(),
    "Not a directory": lambda case: case.set(output="gauge.h5/out"),
    "cannot read": lambda case: case.file.unlink(),
    "not a set-up folder": lambda case: case.set(vectors={"start_from": "nowhere"}),
}


@pytest.mark.parametrize("cause", SPOILERS)
def test_run_names_the_cause_and_stores_nothing(case, cause):
    SPOILERS[cause](case)
    assert cause in case.fails()
    assert not list(case.file.parent.glob("out/*/*"))


def test_a_bad_new_field_leaves_the_earlier_set_up_usable(case):
    case.run()
    sound, before = case.links.copy(), contents(case.folder)
    scaled_link(2)(case)
    case.fails()
    assert before.items() <= contents(case.folder).items()
    assert result_of("verify", case.folder)["ok"]
    case.write_gauge(sound)
    assert computed(case.run()) == []


def test_plan_tells_what_a_run_too_large_would_need(case):
    huge_lattice(case)
    plan = result_of("plan", case.file)
    assert not plan["fits"]
    assert plan["memory_bytes"] > 256 * 96**3 * 576


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "{file}", "--grid", "1x1x2"], "not four sizes"),
        (["run", "{file}", "--no-prefect", "--grid", "1x1x1x4"], "t can be 1, 2"),
        (["run", "{gauge}"], "expected a TOML settings file"),
        (["verify", "{here}"], "not a set-up folder"),
        (["solve", "{here}/nowhere"], "no such folder"),
        (["solve", "{here}/setup.toml"], "name the set-up's output folder"),
        (["solve", "{here}", "--tol", "nan"], "not between"),
        (["clean", "{here}"], "not a set-up folder"),
        (["generate", "{gauge}"], "exists"),
        (["generate", "{here}/new.h5", "--dims", "4x4x4x3"], "even extents"),
        (["generate", "{here}/new.h5", "--beta", "nan"], "beta must be"),
        ([], "COMMAND"),
    ],
    ids=str,
)
def test_bad_arguments(case, arguments, cause):
    places = {"file": case.file, "gauge": case.gauge, "here": case.file.parent}
    before = contents(case.file.parent)
    status, out, err = call(*(word.format(**places) for word in arguments))
    assert (status, out) == (2, "")
    assert cause in err
    assert contents(case.file.parent) == before
