import itertools
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mgsetup.actions.wilson.action import Wilson
from mgsetup.actions.wilson.family import WilsonLevel, WilsonVectors
from mgsetup.config.file import load_setup, validated
from mgsetup.config.levels import fitting_grid, full_levels, level_dims
from mgsetup.config.setup import Setup
from mgsetup.errors import InputError
from tests.support.case import ROOT

MINIMAL = 'gauge = "cfg.h5"\n[action]\nkappa = 0.13\n'


def load(tmp_path, text):
    path = tmp_path / "setup.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_setup(path)


def setup_of(**data):
    return validated(Setup, {"action": {"kappa": 0.13}, **data})


def test_paths_start_from_the_file_or_from_home(tmp_path, monkeypatch):
    setup = load(tmp_path, MINIMAL)
    assert (setup.gauge, setup.output) == (tmp_path / "cfg.h5", tmp_path / "setups" / "cfg")
    monkeypatch.setenv("HOME", "/home/some one")
    setup = load(tmp_path, MINIMAL.replace("cfg.h5", "~/a b/conf.00200"))
    assert setup.gauge == Path("/home/some one/a b/conf.00200")
    assert setup.output.name == "conf.00200"
    assert load(tmp_path, MINIMAL.replace(".h5", ".lime200")).output.name == "cfg.lime200"


def test_a_gzipped_file_names_the_folder_as_its_content_would(tmp_path):
    assert load(tmp_path, MINIMAL.replace(".h5", ".h5.gz")).output.name == "cfg"
    assert load(tmp_path, MINIMAL.replace(".h5", ".200.gz")).output.name == "cfg.200"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [
        *itertools.product(["utf-8", "utf-16-le", "utf-16-be"], ["", "\ufeff"]),
        ("utf-32", ""),
        ("latin-1", ""),
    ],
)
def test_a_file_saved_on_another_system_reads_the_same(tmp_path, encoding, mark, line_end):
    text = mark + "# Müller's 32³×64\n" + MINIMAL.replace("cfg", "Jülich/cfg")
    setup = load(tmp_path, text.replace("\n", line_end).encode(encoding))
    assert (setup.gauge, setup.action.kappa) == (tmp_path / "Jülich/cfg.h5", (0.13,))


@pytest.mark.parametrize(
    ("comment", "encoding"),
    [("設定ファイル", "shift_jis"), ("Привет мир", "koi8_r"), ("é ç ≈ Å", "mac_roman")],
)
def test_a_comment_may_be_in_any_code_page(tmp_path, comment, encoding):
    assert load(tmp_path, f"# {comment}\n{MINIMAL}".encode(encoding)) == load(tmp_path, MINIMAL)


def test_the_letter_case_of_a_choice_does_not_matter(tmp_path):
    text = (
        'coarsening = "{}"\nlinks = "{}"\nmethod = "{}"\nforce_partition = "{}"\n'
        + MINIMAL.replace("cfg", "Direct")
        + 'kind = "{}"\ntime_boundary = "{}"\neven_odd = "{}"\nparity = "{}"\n'
        + '[[level]]\nmethod = "{}"'
    )
    words = "DIRECT Auto CG ZT Wilson ANTIPERIODIC Asymmetric Odd BiCGStab"
    setup = load(tmp_path, text.format(*words.split()))
    assert setup == load(tmp_path, text.format(*words.lower().split()))
    assert (setup.action.time_boundary, setup.gauge.name) == ("antiperiodic", "Direct.h5")


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        *((key, "") for key in ("Ls", "epsilon", "M5", "b5", "beta")),
        ("omega", '; it needs kind = "mobius"'),
        ("mubar", '; it needs kind = "doublet"'),
        ("cf", "; did you mean 'cF'?"),
        *((key, "; did you mean 'csw'?") for key in ("clover", "c_SW", "cws")),
        ("type", "; did you mean 'kind'?"),
        ("m0", "; did you mean 'mass'?"),
        ("aniso", "; did you mean 'anisotropy'?"),
        ("time-boundry", "; did you mean 'time_boundary'?"),
        ("Seed", "; it belongs in the top of the file, as 'seed'"),
        ("n_vec", "; it belongs in the level table, as 'vectors'"),
    ],
)
def test_an_unknown_key_gets_a_true_suggestion_or_none(tmp_path, key, hint):
    with pytest.raises(InputError) as caught:
        load(tmp_path, f"{MINIMAL}{key} = 1")
    assert str(caught.value).endswith(f"unknown key 'action.{key}'{hint}")


def test_strings_and_comments_count_towards_no_limit(tmp_path):
    busy = "[{.,=" * 3000
    lines = f'[\'{busy}\', "\\"{busy}", \'\'\'\n\'{busy}\'\'\', """\n{busy}""""]'
    setup = load(tmp_path, f"{MINIMAL}# it's {busy}\n[slurm]\nsetup = {lines}")
    assert setup.slurm.setup == (busy, f'"{busy}', f"'{busy}", f'{busy}"')


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("setup*.toml")), ids=str)
def test_examples_load_and_survive_json(path):
    setup = load_setup(path)
    assert Setup.model_validate_json(setup.model_dump_json()) == setup
    assert Setup.model_validate(setup.model_dump(mode="json")) == setup


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL.replace("kappa", "kapa"), "'action.kapa'; did you mean 'kappa'"),
        (MINIMAL.replace("gauge", "guage"), "'guage'; did you mean 'gauge'"),
        (MINIMAL.replace("action", "Action"), "did you mean 'action'"),
        (MINIMAL + "[[levels]]\n", "did you mean 'level'"),
        (MINIMAL + "[[level]]\nvector = 4", "'level[0].vector'; did you mean 'vectors'"),
        (MINIMAL + "seed = 3", "belongs in the top of the file"),
        ("csw = 1.0\n" + MINIMAL, "belongs in the action table"),
        (MINIMAL + "[level]\nvectors = 4", "each headed [[level]]"),
        (MINIMAL + 'csw = "1.0"', "action.csw: should be a valid number, not '1.0'"),
        (MINIMAL + "mu = true", "action.mu: should be a valid number"),
        (MINIMAL + "mu = nan", "action.mu: should be a finite number"),
        (MINIMAL + "mass = 0.1", "give kappa or mass, not both"),
        (MINIMAL.replace("0.13", "-0.13"), "action.kappa: should be greater than 0"),
        (MINIMAL.replace("0.13", "[0.1, -0.13]"), "action.kappa[1]: should be greater than 0"),
        (MINIMAL + "[slurm]\nsetup = 3", "slurm.setup: should be a valid string"),
        (MINIMAL.replace("0.13", "[]"), "action.kappa: the list should have at least 1"),
        (MINIMAL.replace("0.13", "[0.13, 0.13]"), "twice"),
        (MINIMAL.replace("kappa = 0.13", "mass = -4"), "mass must be above -4"),
        (MINIMAL.replace("kappa = 0.13", ""), "needs kappa or mass"),
        (MINIMAL.replace('gauge = "cfg.h5"', ""), "gauge is missing"),
        (MINIMAL.replace('"cfg.h5"', "3"), "gauge: must be a path"),
        (MINIMAL + "[ensemble]", "use `mgsetup ensemble`"),
        (MINIMAL.replace("cfg.h5", "cfg_{1..9}.h5"), "use `mgsetup ensemble`"),
        (MINIMAL + "csw_time = 1.0", "go together"),
        (MINIMAL + 'rho = 0.1\neven_odd = "symmetric"', "rho needs"),
        (MINIMAL + "stout_steps = 2", "needs a stout_weight"),
        (MINIMAL + "stout_weight = 0.1", "needs stout_steps"),
        (MINIMAL + 'time_boundary = "closed"', "'periodic' or 'open'"),
        (MINIMAL + 'time_boundary = "periodic"\nboundary_angles = [0, 0, 0, 1]', "not both"),
        (MINIMAL + "[[level]]\nvectors = 129", "less than or equal to 128"),
        (MINIMAL + "[[level]]\nvectors = 24.0", "should be a valid integer"),
        (MINIMAL + "[[level]]\nblock = [4, 4, 4]", "level[0].block: must be a list of four"),
        (MINIMAL + "[[level]]\nblock = [4, 4, 4, 0]", "level[0].block[3]"),
        (MINIMAL + "[[level]]\neffort = 2\ntolerance = 1e-6", "not both"),
        (MINIMAL + '[vectors]\nstart_from = "setups/cfg"', "another folder"),
        ('force_partition = "1x1x1x2"\n' + MINIMAL, "some of the letters"),
        (MINIMAL + 'kind = "Wilson type"', "action: kind must be 'wilson'"),
        (MINIMAL + "[vectors]\nkapa = 0.1", "'vectors.kapa'; did you mean 'kappa'"),
        (MINIMAL + "[vectors]\nmass = -5", "mass must be above -4"),
        (MINIMAL + "mu_factor = 2", "belongs in the level table"),
        (MINIMAL + "csw = ", "not valid TOML"),
        (MINIMAL + "csw = 1.\n", "'csw = 1.'; values look like 0.5, 1.0"),
        (MINIMAL + "mu = −0.1\n", r"'mu = \u22120.1'"),
        (MINIMAL.replace("kappa = ", "kappa =\xa0"), r"line 3, column 8): 'kappa =\xa00.13'"),
        (bytes(range(256)), "not plain text"),
        (MINIMAL + "a." * 4999 + "a = 1", "more than 16 dotted parts"),
        (MINIMAL + "[" + "'a' . " * 4999 + "a]", "more than 16 dotted parts"),
        (MINIMAL + "mu = " + "[" * 5000 + "]" * 5000, "more than 16 deep"),
        (MINIMAL + "mu = " + "{a = " * 17 + "1" + "}" * 17, "more than 16 deep"),
        (MINIMAL + "[[level]]\n" * 10_000, "more than 10000 values"),
        (MINIMAL.replace("cfg", "c" * 5000), "gauge: is longer than 4096"),
        (MINIMAL + "stout_steps = 0x" + "f" * 9000, "thousands of digits"),
        (MINIMAL + "#" * 2**20, "larger than 1 MiB"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(InputError) as caught:
        load(tmp_path, text)
    assert message in str(caught.value)
    assert "setup.toml" in str(caught.value)


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=5),
    max_leaves=5,
)


def tables(model):
    return st.dictionaries(st.sampled_from([*model.model_fields, ""]), VALUES, max_size=2)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(tables(Setup), tables(Wilson), tables(WilsonLevel), tables(WilsonVectors))
def test_any_values_are_refused_by_name_or_survive_json(top, action, level, vectors):
    data = {"action": {"mass": 0, **action}, "level": [level], "vectors": vectors, **top}
    try:
        setup = validated(Setup, data)
    except InputError as error:
        assert str(error).startswith("settings: ")
    else:
        assert Setup.model_validate_json(setup.model_dump_json()) == setup


def test_kappa_follows_from_mass_and_anisotropy():
    assert setup_of(action={"mass": 1}).action.targets == [{"kappa": 0.1, "mu": 0}]
    assert setup_of(action={"mass": [0.5, 2], "anisotropy": 3}).action.kappas == (0.2, 0.125)


def test_vectors_default_to_the_lightest_mass_and_positive_mu():
    action = {"kappa": [0.12, 0.14, 0.13], "mu": -0.01}
    assert setup_of(action=action).vector_point == {"kappa": 0.14, "mu": 0.01}
    assert setup_of(action=action, vectors={"mass": 1, "mu": 0}).vector_point == {
        "kappa": 0.1,
        "mu": 0,
    }


def test_levels_inherit_method_and_effort():
    listed = [{}, {"method": "filter", "effort": 1}, {"tolerance": 1e-3}]
    levels = full_levels(setup_of(method="cg", effort=2, level=listed), (32, 32, 32, 32))
    found = [(level.method, level.tolerance) for level in levels]
    assert found == [("cg", 5e-7), ("filter", 5e-6), ("cg", 1e-3)]


@pytest.mark.parametrize(
    ("dims", "coarse"),
    [
        ((4, 4, 4, 4), [(2, 2, 2, 2)]),
        ((8, 8, 8, 16), [(2, 2, 2, 4)]),
        ((24, 24, 24, 48), [(6, 6, 6, 12), (2, 2, 2, 6)]),
        ((32, 32, 32, 64), [(8, 8, 8, 16), (4, 4, 4, 8)]),
        ((64, 64, 64, 128), [(16, 16, 16, 32), (8, 8, 8, 16), (4, 4, 4, 8)]),
        ((6, 9, 11, 2), [(2, 3, 11, 1)]),
    ],
)
def test_automatic_levels(dims, coarse):
    assert level_dims(dims, full_levels(setup_of(), dims))[1:] == coarse


def test_blocks_and_grids_that_do_not_fit_list_those_that_do():
    with pytest.raises(InputError, match=r"x can be 1, 2, 3, 6$"):
        full_levels(setup_of(level=[{"block": [4, 4, 4, 4]}]), (6, 8, 8, 8))
    with pytest.raises(InputError, match="at most 12 vectors, not 13"):
        full_levels(setup_of(level=[{"block": [1, 1, 1, 2], "vectors": 13}]), (4, 4, 4, 4))
    levels = full_levels(setup_of(), (8, 8, 8, 8))
    with pytest.raises(InputError, match=r"t can be 1, 2$"):
        fitting_grid((8, 8, 8, 8), levels, 4, (1, 1, 1, 4))
