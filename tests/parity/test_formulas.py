"""A formula makes the matrix that R's `model.matrix` makes, on training rows and on new ones."""

import math
import re

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from logitree.data.variables import polynomial_contrasts
from logitree.formula.deparse import number_text
from logitree.formula.functions.catalogue import FUNCTIONS
from logitree.formula.terms import parse_formula, update_formula
from tests.support import random_formulas
from tests.support.compare import assert_close
from tests.support.help_formulas import help_examples
from tests.support.model_matrix import TOLERANCE, Design, distance, distance_from_r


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
    assert distance_from_r(r, f"y ~ {right}", frame(), frame(seed=2).iloc[:3]) < 1e-12


TRAINING, NEW = random_formulas.rows(72, seed=0), random_formulas.rows(12, seed=1)
CORNERS = [
    "g - (x - 1)", "g - (x + 1)", "--1 + g", "g - 0", "x + 1 * g", "g:1 + x", "g %in% 1", "x + -g", "g + TRUE",
    "g + FALSE", "x + NULL", "(x + g + h)^2.5", "g:h + g:flag", "g * offset(z)", "x - offset(z)", "g:.  - g:k",
    "x > 0", "!flag", "x %% 2 %in% g", "x # a comment", "x +\n  (z\n + g)", "I(x * 100000L)", "I(-z^-2^-1)",
    "I(2^-x * z)", "I(x * !flag + 1)", "ifelse(flag, NA_real_, x)", "I(x + ifelse(FALSE, NA, 0))",
    r"I(g == 'a\tb\u00e9\u{a0}\\')", r"I(g > '\x51')", "I(scale(x) > 0)", "pmin(z, scale(x))",
    "ifelse(flag, scale(x), 1)", "cbind(h, x)", "cbind(poly(x, 2), z)", "poly(x, deg = 2)", "poly(x, z)",
    "poly(größe, 8)", "bs(z, 2)", "bs(x, knots = NULL)", "bs(z, knots = quantile(z))", "bs(z, knots = c(0, 3, 9))",
    "ns(tied, 6)", "ns(z, 1, intercept = TRUE)", "qt(z / 9, 3, ncp = 1)", "qt(z / 9, 3, 1, FALSE)",
    "qt(-z, Inf, log.p = TRUE)", "I(cents %% 0.1) + I(cents %/% 0.1)", "floor(log(k * 10, 10))",
    "factor(as.integer(k), levels = c(1L, 100000L))", "factor(x > 0, labels = c('n', 'y'))", "interaction(k, g)",
    "as.numeric(factor(ifelse(flag, NA, g), exclude = NULL))", "I(h == g) + I(o > 'mid')",
]  # fmt: skip


@pytest.mark.parametrize("right", CORNERS)
def test_corners_of_the_language(r, right):
    assert distance_from_r(r, f"y ~ {right}", TRAINING, NEW) < TOLERANCE


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_random_formulas(r, first):
    compared = 0
    for seed in range(first, first + 50):
        formula = random_formulas.random_formula(seed)
        found = distance_from_r(r, formula, TRAINING, NEW, keep_order=seed % 2 == 1)
        assert found is None or found < TOLERANCE, formula
        compared += found is not None
    assert compared >= 45


def test_random_formulas_call_every_function():
    text = " ".join(map(random_formulas.random_formula, range(5000)))
    called = set(re.findall(r"([\w.]+)\(", text))
    assert set(FUNCTIONS) - called == {"known_levels"}


def test_formulas_of_rs_help_pages(r):
    examples, _ = help_examples(r, ["stats", "splines"])
    distances = [distance_from_r(r, *example) for example in examples]
    compared = [found for found in distances if found is not None]
    assert len(compared) >= 40
    assert max(compared) < TOLERANCE


@pytest.mark.parametrize("function", ["round", "signif"])
@pytest.mark.parametrize("digits", [-2, 1, 2, 3, 12, 20])
def test_rounding_breaks_ties_as_r_does(r, function, digits):
    rng = np.random.default_rng(0)
    x = rng.integers(-(10**6), 10**6, 5000) / 10.0 ** rng.integers(0, 6, 5000)
    ours = Design(f"y ~ 0 + {function}(x, {digits})", pd.DataFrame({"x": x, "y": 0})).training
    assert_close(ours[:, 0], r(f"{function}(x, {digits})", x=x), atol=0, rtol=1e-15)


def test_numbers_are_spelt_as_r_spells_them(r):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000) * 10.0 ** rng.integers(-20, 14, 2000)
    x = np.concatenate([x, x.round(3), 10.0 ** np.arange(-20, 30), [2**55]])
    assert [number_text(value) for value in x.tolist()] == r("as.character(x)", x=x)


@pytest.mark.parametrize("levels", [2, 3, 5, 12, 20])
def test_polynomial_contrasts(r, levels):
    suffixes, contrasts = polynomial_contrasts(levels)
    expected = r("contr.poly(levels)", levels=levels)
    assert list(suffixes) == expected.columns.tolist()
    assert distance(contrasts, expected) < TOLERANCE


def test_polynomial_contrasts_hold_where_rs_break_down():
    # The last contrast is the highest difference: binomial coefficients of alternating sign.
    highest = np.array([(-1) ** (39 - j) * math.comb(39, j) for j in range(40)], dtype=float)
    assert_close(polynomial_contrasts(40)[1][:, -1], highest / np.linalg.norm(highest), 1e-13)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("y ~ a + b", ". ~ . + c"), ("y ~ a * b", "~ . - a:b"), ("y ~ a * b", "log(.) ~ .:c"),
        ("y + z ~ a", ". * 2 ~ ."), ("y ~ a + offset(w) - 1", "~ . + b"), ("y ~ a - 1", ". ~ . + 1"),
        ("y ~ a:b + c", ". ~ ."), ("y ~ b + a + a:b", ". ~ . - b"), ("y ~ a + b", ". ~ log(.)"),
        ("y ~ a + b + c", ". ~ .^2"), ("y ~ a", "z ~ 1"), ("y ~ a", "y ~ 0"), ("~ a", "~ . * `b c`"),
        ("~ a", "y ~ ."), ("cbind(s, f) ~ poly(x,2)", ". ~ g / ."), ("y ~ a + (1 | g)", ". ~ . - a + b - (1 | g)"),
    ],
)  # fmt: skip
def test_update(r, old, new):
    expected = r("deparse1(update(as.formula(old), as.formula(new)))", old=old, new=new)
    assert update_formula(old, new) == re.sub("^~", "~ ", expected)


@pytest.mark.parametrize(
    "right",
    ["(1 | g)", "x + (x | g) + (1 | h)", "(0 + x + z | g:h)", "(x * z || g)", "(1 | g / h / flag)", "(0 + x || g / h)"],
)  # fmt: skip
def test_group_terms_are_lme4s(r, right):
    expected = r(
        """as.list(vapply(lme4::findbars(as.formula(formula)), function(bar) {
          effects <- terms(as.formula(call("~", bar[[2]])))
          parts <- c(all.vars(bar[[3]]), "|", attr(effects, "intercept"), labels(effects))
          paste(parts, collapse = " ")
        }, ""))""",
        formula=f"y ~ {right}",
    )
    ours = [
        " ".join([*group.columns, "|", str(int(group.effects.intercept)), *(t.label for t in group.effects.terms)])
        for group in parse_formula(f"y ~ {right}", ()).groups
    ]  # fmt: skip
    assert sorted(ours) == sorted(expected)


@pytest.mark.r
@pytest.mark.parametrize(
    "right",
    ["splines::ns(x, 3) + splines::bs(z, 4)", "rescale(x) + rescale(flag) + arm::rescale(g)", "(x > 0) + g",
     "as.numeric(as.ordered(k))", "poly(scale(x), 2)", "poly(x, 2, simple = TRUE)", "relevel(h, 2)"],
)  # fmt: skip
def test_r_reproduces_a_fit(right):
    rows = frame()
    assert lt.verify(lt.bayesglm(f"y ~ {right}", rows, engine="numpy")).ok
