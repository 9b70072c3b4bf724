"""Each limit refuses what is just past it. `python -m benchmarks limits` tries the other side."""

from pathlib import Path

import pytest

import logitree as lt
from benchmarks.limits import CASES, table
from logitree import limits


@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore::logitree.LogitreeWarning")
def test_just_past_a_limit_is_refused(name):
    limit, case, words = CASES[name]
    call = case(limit, 1)
    with pytest.raises(lt.LimitError, match=words):
        call()


@pytest.mark.parametrize(
    ("fitting", "options", "words"),
    [
        (lt.ensemble, {"trees": 1000, "seed": 0}, "At least 199 yes/no models of 51"),
        (lt.output_codes, {"code": 10**6}, "1,000,000 yes/no models of 51"),
        (lt.nested, {"pooling": 1, "prior": lt.Prior.flat()}, "10,149 coefficients to estimate"),
    ],
)
def test_far_past_a_limit_is_refused_before_the_work_is_done(fitting, options, words):
    with pytest.raises(lt.LimitError, match=words):
        fitting("y ~ .", table(600, 50, 200), **options)


def test_the_docs_state_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    stated = {cell.strip() for line in page.splitlines() for cell in line.split("|")}
    values = {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
    assert [name for name, value in values.items() if f"{value:,}" not in stated] == []
