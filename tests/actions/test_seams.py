"""An action or a kind of stage that the source has never heard of runs the whole pipeline."""

import io
import re
import tokenize
from pathlib import Path

import numpy as np
import pytest

import mgsetup
from mgsetup.actions.registry import ACTIONS
from mgsetup.actions.wilson.action import Wilson
from mgsetup.stages.kind import Product, StageKind
from mgsetup.stages.registry import KINDS
from mgsetup.workspace.arrays import list_slab
from tests.actions.examples import EXAMPLES
from tests.reference.gauge import gaussian
from tests.support.case import ACTION, BACKEND, STAGES, call, computed, result_of
from tests.support.engine import deviation

SOURCE = Path(mgsetup.__file__).parent
GENERIC = "cli ensemble exchange flows jobs lattice measure multigrid operators parallel pipeline "
GENERIC += "config report scan solvers stages workspace"


@pytest.mark.parametrize("name", [name for name in EXAMPLES if "laplacian" in name])
def test_another_action_works_in_every_command(case, name):
    example = EXAMPLES[name]
    action = {"kind": example.kind, **example.settings}
    assert computed(case.run(action=action)) == STAGES
    planned = sum(stage["bytes"] for stage in result_of("plan", case.file)["stages"])
    assert planned == pytest.approx(sum(case.data_file(s).stat().st_size for s in STAGES), rel=0.1)
    assert call("verify", case.folder)[0] == 0
    assert result_of("solve", case.folder)["residual"] < 1e-10
    assert "hopping" in call("inspect", case.folder)[1]
    assert call("report", case.folder)[0] == call("diff", case.folder, case.folder)[0] == 0
    status, _, refusal = call("export", case.folder, case.folder / "v", "--format", "quda")
    assert status == 2 and "no other code takes the vectors" in refusal

    source = gaussian((*case.links.shape[:4], 3), 0)
    solution = mgsetup.load(case.folder, backend=BACKEND).solve(source)
    assert deviation(example.twin(case.links, solution[..., None, :]), source) < 1e-10

    more = case.run(action={**action, "hopping": [0.9, 0.5]})
    assert not {"gauge", "ghost"} & set(computed(more)) and "verify@2" in computed(more)
    case.set(action={**action, "kappa": 0.1})
    assert "unknown key 'action.kappa'" in case.fails()


def test_a_new_setting_at_its_default_changes_no_key(case, monkeypatch):
    class Extended(Wilson):
        novelty: float = 0.0

    case.run()
    monkeypatch.setitem(ACTIONS, "wilson", Extended)
    assert computed(case.run()) == computed(case.run(action={**ACTION, "novelty": 0.0})) == []
    assert computed(case.run(action={**ACTION, "novelty": 1.0})) == STAGES[2:]


def test_a_new_kind_of_stage_is_one_entry(case, monkeypatch):
    def compute(stage, context):
        work = context.work
        slab = list_slab(work.lattice(), [work.gauge().plaquette], "loop")
        return Product({"loops": slab}, summary="one loop")

    def define(graph, level, target):
        return [graph.stage("gauge")], {}

    case.run()
    monkeypatch.setitem(KINDS, "loops", StageKind("loops", define, compute, lambda *_: 8))
    assert "loops" in [stage["name"] for stage in result_of("plan", case.file)["stages"]]
    assert computed(case.run()) == ["loops"]
    plaquette = case.manifest("gauge")["diagnostics"]["plaquette"]
    np.testing.assert_allclose(case.array("loops", "loops"), [plaquette])
    assert "one loop" in call("inspect", case.folder)[1]
    assert call("clean", case.folder, "--drop", "loops")[0] == 0
    assert not case.data_file("loops").exists() and computed(case.run()) == []


def code_of(path):
    """Without comments and docstrings."""
    tokens = tokenize.generate_tokens(io.StringIO(path.read_text()).readline)
    kept = (t.string for t in tokens if t.type != tokenize.COMMENT)
    return " ".join(text for text in kept if not text.startswith('"""'))


@pytest.mark.parametrize("folder", GENERIC.split())
def test_generic_folders_name_no_action(folder):
    words = "wilson|clover|kappa|κ|csw|twist|gamma5|γ5|mu_factor|spinor|staggered|mobius"
    files = sorted((SOURCE / folder).glob("*.py"))
    assert files and not [
        (path.name, word) for path in files for word in re.findall(words, code_of(path), re.I)
    ]


def test_at_most_five_modules_are_loose():
    assert 0 < len(list(SOURCE.glob("*.py"))) <= 5
