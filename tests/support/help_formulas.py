"""The model formulas in the examples of R's help pages, each with rows to evaluate it on."""

import numpy as np
import pandas as pd

import logitree as lt
from logitree.formula.terms import columns_named

_HARVEST = """
fitters <- c(
  "lm", "glm", "aov", "rlm", "glm.nb", "polr", "multinom", "bayesglm", "bayespolr",
  "model.matrix", "model.frame"
)
found <- list()
look <- function(e) {
  if (!is.call(e)) return()
  if (deparse(e[[1]])[1] %in% fitters && length(e) > 1 && is.call(e[[2]]) && e[[2]][[1]] == "~") {
    symbols <- Filter(is.symbol, as.list(e)[-1])
    frames <- Filter(function(s) is.data.frame(get0(as.character(s), sets)), symbols)
    data <- if (length(frames)) get(as.character(frames[[1]]), sets)
    if (!all(all.vars(e[[2]]) %in% c(".", names(data))) || any(vapply(data, is.matrix, TRUE))) data <- NULL
    text <- deparse1(if (length(e[[2]]) == 2) call("~", quote(outcome), e[[2]][[2]]) else e[[2]])
    key <- paste(text, toString(names(data)))
    found[[key]] <<- list(formula = text, columns = lapply(data, function(v) {
      if (is.numeric(v)) return(list(values = as.double(v)))
      list(values = as.double(as.factor(v)), levels = I(levels(as.factor(v))), ordered = is.ordered(v))
    }))
  }
  for (part in as.list(e)) if (!missing(part)) look(part)
}
sets <- list2env(as.list(getNamespaceInfo("MASS", "lazydata")), parent = as.environment("package:datasets"))
for (package in packages) {
  for (page in tools::Rd_db(package)) {
    file <- tempfile()
    tools::Rd2ex(page, file)
    if (file.exists(file)) for (e in parse(file)) look(e)
  }
}
found
"""


def help_examples(r, packages):
    """Each formula with its training rows and new rows; and the refused ones, with the reasons.

    A formula gets the page's data set if it names one, and otherwise simulated numbers.
    """
    examples, refused = [], {}
    for example in r(f"loadNamespace('MASS')\n{_HARVEST}", packages=packages).values():
        formula = example["formula"]
        try:
            names, _ = columns_named(formula)
        except lt.FormulaError as error:
            refused[formula] = str(error)
            continue
        rows = _frame(example["columns"]) if len(example["columns"]) else _simulated(names)
        if "outcome" in names:
            rows["outcome"] = 0.0
        is_new = np.arange(len(rows)) % 7 == 3
        examples.append((formula, rows[~is_new], rows[is_new]))
    return examples, refused


def _frame(columns):
    def series(column):
        if "levels" not in column:
            return column["values"]
        codes = np.nan_to_num(column["values"]).astype(int) - 1
        return pd.Categorical.from_codes(codes, column["levels"], column["ordered"])

    return pd.DataFrame({name: series(column) for name, column in columns.items()})


def _simulated(names):
    rng = np.random.default_rng(0)
    return pd.DataFrame({name: rng.integers(1, 12, 100) for name in [*names, "u", "v"]})
