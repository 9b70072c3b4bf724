"""A formula's design matrix from logitree, set beside `model.matrix`'s from stock R."""

import warnings
from pathlib import Path

import numpy as np

import logitree as lt
from logitree.data.design import prepare
from logitree.data.table import Table
from logitree.data.variables import evaluate
from logitree.formula.terms import frozen_r_code, parse_formula
from tests.support.stock_r import StockRError

TOLERANCE = 1e-10
_REFERENCE = str(Path(__file__).with_suffix(".R"))
# R reads these without complaint, but they are mistakes or cannot be fitted.
_REFUSED_ON_PURPOSE = ("for a power", "nothing to estimate", "the limit is", "more than 5000 terms")


class Design:
    """A formula's design as logitree learns it from some rows."""

    def __init__(self, formula, rows, keep_order=False):
        table = Table(rows)
        parsed = parse_formula(formula, table.names, keep_order=keep_order)
        ones = np.ones(len(table))
        training = prepare([parsed], table, ones, counted=ones)
        self.encoding = training.encoding
        (self._side,) = training.sides
        self.names = [self.encoding.names[j] for j in self._side.columns]
        self.training = self._matrix(training.variables, training.rows)

    def on(self, rows):
        variables, complete = self.encoding.read(Table(rows))
        return self._matrix(variables, np.flatnonzero(complete))

    def _matrix(self, variables, rows):
        """The matrix, with the sum of any offsets as a last column."""
        every = self.encoding.matrix(variables, rows).to_array()
        offset = every[:, self._side.offsets].sum(axis=1)
        return np.column_stack([every[:, self._side.columns], offset])


def distance(ours, theirs):
    """The largest difference: absolute, but relative to a column's size where that is above one."""
    theirs = np.asarray(theirs, dtype=float)
    assert ours.shape == theirs.shape, f"shapes {ours.shape} and {theirs.shape}"
    assert (np.isnan(ours) == np.isnan(theirs)).all(), "different values are missing"
    ours, theirs = np.nan_to_num(ours), np.nan_to_num(theirs)
    return float((np.abs(ours - theirs) / np.abs(theirs).max(axis=0).clip(1)).max())


def distance_from_r(r, formula, training_rows, new_rows, keep_order=False):
    """How far the matrices are from R's, once their names agree; None if there are none to compare.

    New rows are evaluated apart from the training rows, and one of them quite alone.
    """
    with warnings.catch_warnings(action="ignore", category=lt.RWarning):
        try:
            design = Design(formula, training_rows, keep_order)
        except lt.LogitreeError as error:
            if any(words in str(error) for words in _REFUSED_ON_PURPOSE):
                return None
            design = error
        try:
            expected = r(
                f"{_load(training_rows)}; reference(formula, d, new, keep_order)",
                formula=formula,
                d=training_rows,
                new=new_rows,
                keep_order=keep_order,
                script=_REFERENCE,
            )
        except StockRError as error:
            if isinstance(design, Exception):
                return None
            raise AssertionError(f"only R refuses it: {error}") from None
        assert not isinstance(design, Exception), f"only logitree refuses it: {design}"
        names = expected["training"].columns.tolist()[:-1]
        assert design.names == names, f"names {design.names} and {names}"
        distances = [distance(design.training, expected["training"])]
        known = new_rows[np.atleast_1d(expected["known"]) == 1]
        if len(known):
            distances.append(distance(design.on(known), expected["new"]))
            alone = np.vstack([design.on(known.iloc[:1]), expected["new"].to_numpy()[1:]])
            distances.append(distance(alone, expected["new"]))
            distances += _distances_of_frozen_code(r, design.encoding, known, training_rows)
    return max(distances)


def _load(rows):
    """R code that loads the reference, and restores text sent as factors and NA sent as NaN."""
    texts = [place + 1 for place, dtype in enumerate(rows.dtypes) if dtype in ("str", "object")]
    return f"""if (!exists("reference")) source(script)
        for (j in c({", ".join(map(str, texts))})) {{
          d[[j]] <- as.character(d[[j]])
          new[[j]] <- as.character(new[[j]])
        }}
        d[is.na(d)] <- NA
        new[is.na(new)] <- NA"""


def _distances_of_frozen_code(r, encoding, new_rows, training_rows):
    """How far each variable is from R's value of the code that an exported script would hold."""
    expressions = [v.expression for v in encoding.variables if v.expression.code]
    if not expressions:
        return []
    # R's poly() takes a lone value for a degree.
    new_rows = new_rows.iloc[[*range(len(new_rows)), 0]]
    values = r(
        f"""{_load(training_rows)}
        lapply(setNames(codes, seq_along(codes)), function(code) {{
          value <- eval(str2lang(code), new, as.environment("package:stats"))
          if (is.numeric(value)) matrix(value, nrow(new)) else as.character(value)
        }})""",
        codes=[frozen_r_code(expression) for expression in expressions],
        d=new_rows,
        new=new_rows,
    )
    distances = []
    evaluated = evaluate(expressions, encoding.inputs, Table(new_rows))
    for (expression, column), theirs in zip(evaluated, values.values(), strict=True):
        if column.is_number:
            distances.append(distance(column.values.reshape(len(new_rows), -1), theirs))
        else:
            assert [column.levels[code] for code in column.values] == theirs, expression.code
    return distances
