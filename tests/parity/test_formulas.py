"""A formula makes the matrix that R's `model.matrix` makes, on training rows and on new ones."""

import numpy as np
import pandas as pd
import pytest

from logitree.data.table import Table
from logitree.data.training import prepare
from logitree.formula.terms import parse_formula
from tests.support.compare import assert_close


def frame(rows=400, seed=1):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.normal(size=rows),
            "x": rng.normal(size=rows),
            "z": rng.uniform(1, 5, rows),
            "k": rng.integers(1, 4, rows),
            "g": rng.choice(["p", "q", "r"], rows),
            "h": pd.Categorical(rng.choice(["lo", "hi"], rows), ["lo", "hi"]),
            "flag": rng.random(rows) < 0.5,
            "many": rng.permutation([f"m{i % 50:02}" for i in range(rows)]),
            "odd name": rng.normal(size=rows),
        }
    )


FORMULAS = [
    ".", ". - x - many", "1", "x * g", "g:h", "g * h * x", "g / x", "x %in% g", "(x + z + g)^2",
    "0 + g + h", "0 + x:g + h", "x + g:h - 1", "0 + flag", "flag * x", "flag:g", "`odd name` * g",
    "poly(x, 3) * g", "poly(x, z, degree = 2)", "poly(x, 2, raw = TRUE)", "poly(x, 2):poly(z, 2)",
    "ns(z, df = 4)", "ns(z, 1)", "bs(z, df = 5, degree = 2)", "bs(z, knots = c(2, 3))", "scale(x)",
    "scale(x, scale = FALSE)", "factor(k) * h", "factor(k, levels = 3:1)", "ordered(k) * x",
    "relevel(h, ref = 'hi')", "I(x^2) + log(z) + sqrt(z):x", "I(x > 0) + I(g == 'p')",
    "cut(z, c(0, 2, 3, 9))", "interaction(g, h)", "ifelse(g %in% c('p', 'q'), x, 0)",
    "pmin(x, 1) + abs(x) + I(k %% 2)", "cbind(x, z)", "as.numeric(h)", "many + x", "many * x + g",
    "0 + many:poly(x, 2)", "h:many",
]  # fmt: skip


@pytest.mark.parametrize("right", FORMULAS)
def test_matrix_and_names(r, right):
    training_rows, new_rows = frame(), frame(seed=2).iloc[:3]
    table = Table(training_rows)
    parsed = parse_formula(f"y ~ {right}", table.names)
    training = prepare([parsed], table, np.ones(len(table)), as_repeats=False)
    encoding, (side,) = training.encoding, training.sides
    expected = r(
        """library(splines)
        frame <- model.frame(as.formula(formula), d)
        terms <- delete.response(terms(frame))
        new <- model.frame(terms, rbind(new, d), xlev = .getXlevels(terms, frame))
        list(training = model.matrix(terms, frame), new = head(model.matrix(terms, new), 3))""",
        formula=f"y ~ {right}",
        d=training_rows,
        new=new_rows.astype(
            {name: training_rows[name].astype("category").dtype for name in ("g", "many")}
        ),
    )
    assert [encoding.names[j] for j in side.columns] == expected["training"].columns.tolist()
    matrix = encoding.matrix(training.variables, training.rows).columns(side.columns)
    assert_close(matrix.to_array(), expected["training"].to_numpy(), 1e-12)
    for row in range(3):
        variables, _ = encoding.read(Table(new_rows.iloc[[row]]))
        alone = encoding.matrix(variables, np.array([0])).columns(side.columns)
        assert_close(alone.to_array()[0], expected["new"].to_numpy()[row], 1e-12)
