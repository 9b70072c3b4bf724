"""What docs/architecture.md says of the code's shape."""

import ast
import inspect
from dataclasses import fields
from pathlib import Path

import pytest

import logitree as lt
from logitree.api import FITTING_FUNCTIONS
from logitree.estimate import batch, glm, joint, learned_batch, solver, stage_batch
from logitree.many import model as many
from logitree.model.rules import Rule
from logitree.model.stages import Stage
from logitree.spec.models import MODELS
from logitree.spec.spec import Spec
from tests.support import data

SOURCE = Path(lt.__file__).parent


@pytest.mark.parametrize(
    "call",
    [
        lambda d: lt.nested("o ~ x", d, engine="numpy"),
        lambda d: lt.nested("o ~ x", d, pooling="partial"),
        lambda d: lt.bayesglm("z ~ x", d, engine="numpy"),
        lambda d: lt.polr("o ~ x", d, engine="numpy"),
        lambda d: lt.multinom("o ~ x", d, engine="numpy"),
        lambda d: lt.ensemble("o ~ x", d, seed=0),
        lambda d: lt.ensemble("o ~ x", d, seed=0, prior=lt.Prior(), engine="numpy"),
        lambda d: lt.one_vs_rest("o ~ x", d, engine="numpy"),
        lambda d: lt.pairwise("o ~ x", d, engine="numpy"),
        lambda d: lt.output_codes("o ~ x", d, engine="numpy"),
        lambda d: lt.bayesglm_many("~ x", d, ["z"]),
    ],
)
@pytest.mark.parametrize("in_batches", [True, False])
def test_the_solver_is_at_most_five_hand_offs_from_the_public_call(call, in_batches, monkeypatch):
    chains = []
    if not in_batches:
        for module in (stage_batch, learned_batch):
            monkeypatch.setattr(module, "batches", lambda posterior, plans: ())
        monkeypatch.setattr(many.SharedModel, "_fit_together", lambda *arguments: [])

    def record():
        frames = [frame for frame in inspect.stack(0) if frame.filename.startswith(str(SOURCE))]
        # Running tasks in threads hands nothing over.
        chains.append([f.function for f in frames if Path(f.filename).name != "parallel.py"])

    def recorded(function):
        return lambda *arguments, **options: record() or function(*arguments, **options)

    for module in (glm, joint):
        monkeypatch.setattr(module, "solve", recorded(solver.solve))
    for module in (stage_batch, many):
        monkeypatch.setattr(module, "fit_batch", recorded(batch.fit_batch))
    monkeypatch.setattr(learned_batch, "plain_step", recorded(solver.plain_step))
    call(data.toy())
    assert chains
    assert all(len(chain) <= 5 for chain in chains), chains


def with_descendants(kind):
    return {kind.__name__}.union(*map(with_descendants, kind.__subclasses__()))


def test_no_code_asks_a_stage_or_a_rule_for_its_type():
    names, found = with_descendants(Stage) | with_descendants(Rule), []
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            is_check = isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
            asked = node.args[1] if is_check else getattr(node, "cls", None)
            if asked and names & {n.id for n in ast.walk(asked) if isinstance(n, ast.Name)}:
                found.append(f"{path.name}:{node.lineno}")
    assert not found


@pytest.mark.parametrize("name", MODELS)
def test_a_spec_holds_exactly_the_arguments_and_has_no_defaults_of_its_own(name):
    arguments = set(inspect.signature(FITTING_FUNCTIONS[name]).parameters) - {"formula", "data"}
    assert arguments == set(MODELS[name].options)
    assert {field.default for field in fields(Spec) if field.name in arguments} == {None}
