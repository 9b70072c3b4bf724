# ---- Stages at the estimates from Python ----

# Each is a list of `eta`, rows by the predictors that group effects can move; `loglik(eta)`, by
# row; and `predict(eta)`. A generalised linear model also has its expected `information(eta)`.

# A link's log-probability of a value below `q` or, if not `lower`, above it.
log_tail <- function(link, parameter = NULL) {
  cloglog <- function(q, lower) if (lower) log(-expm1(-exp(q))) else -exp(q)
  switch(link,
    logit = function(q, lower) plogis(q, lower.tail = lower, log.p = TRUE),
    probit = function(q, lower) pnorm(q, lower.tail = lower, log.p = TRUE),
    cauchit = function(q, lower) pcauchy(q, lower.tail = lower, log.p = TRUE),
    robit = function(q, lower) pt(q, parameter, lower.tail = lower, log.p = TRUE),
    robust = function(q, lower) {
      log(parameter + (1 - 2 * parameter) * plogis(q, lower.tail = lower))
    },
    cloglog = cloglog,
    loglog = function(q, lower) cloglog(-q, !lower)
  )
}

# A variable may be missing in a row that skips the stage.
filled <- function(x) replace(x, is.na(x), 0)

# A weight of zero makes even an impossible outcome count for nothing.
weighted <- function(weights, logs) replace(weights * logs, weights == 0, 0)

# `y` is logical, a share of `weights` trials, or two columns of counts.
yes_no_stage <- function(x, coef, y, rows, tail, weights = 1, offset = 0, frequencies = FALSE) {
  weights <- weights * rows
  trials <- weights
  if (is.matrix(y)) {
    trials <- rowSums(y)
    weights <- weights * trials
    y <- y[, 1] / trials
  }
  used <- weights > 0
  constant <- if (frequencies) 0 else log_ways(y[used], trials[used], weights[used])
  slope <- function(eta, lower) (tail(eta + 1e-4, lower) - tail(eta - 1e-4, lower)) / 2e-4
  list(
    eta = filled(x %*% coef + offset), constant = constant,
    loglik = function(eta) {
      eta <- drop(eta)
      weighted(weights * y, tail(eta, TRUE)) + weighted(weights * (1 - y), tail(eta, FALSE))
    },
    predict = function(eta) exp(cbind(tail(eta, TRUE), tail(eta, FALSE))),
    information = function(eta) filled(-weights * slope(eta, TRUE) * slope(eta, FALSE))
  )
}

poisson_stage <- function(x, coef, y, weights = 1, offset = 0) {
  list(
    eta = x %*% coef + offset, constant = -sum(weights * lgamma(y + 1)),
    loglik = function(eta) drop(weights * (y * eta - exp(eta))),
    predict = exp,
    information = function(eta) weights * exp(eta)
  )
}

# `coef` holds the slopes, and then each cutpoint followed by its own `nominal` slopes.
# `taken` is the branch that each row took.
ordered_stage <- function(x, coef, taken, rows, tail, weights = 1, offset = 0, nominal = FALSE) {
  x <- filled(x)
  in_cuts <- seq_len(ncol(x)) == 1 | nominal
  is_slope <- seq_along(coef) <= sum(!in_cuts)
  cuts <- x[, in_cuts, drop = FALSE] %*% matrix(coef[!is_slope], sum(in_cuts))
  # Subtract within the smaller tail, where no digits cancel.
  between <- function(from, to) {
    is_low <- from < -to
    larger <- ifelse(is_low, tail(to, TRUE), tail(from, FALSE))
    smaller <- ifelse(is_low, tail(from, TRUE), tail(to, FALSE))
    ifelse(larger == -Inf, -Inf, larger + log(-expm1(pmin(smaller - larger, 0))))
  }
  cells <- cbind(seq_along(taken), ifelse(rows, taken, 1))
  lower <- cbind(-Inf, cuts)[cells]
  upper <- cbind(cuts, Inf)[cells]
  # Cutpoints that meet are left crossing by a hair, and change places in a prediction.
  sorted <- matrix(cuts[order(row(cuts), cuts)], nrow(x), byrow = TRUE)
  list(
    eta = filled(x[, !in_cuts, drop = FALSE] %*% coef[is_slope] + offset), constant = 0,
    loglik = function(eta) weighted(weights * rows, between(lower - drop(eta), upper - drop(eta))),
    predict = function(eta) {
      exp(between(cbind(-Inf, sorted) - drop(eta), cbind(sorted, Inf) - drop(eta)))
    }
  )
}

multinomial_stage <- function(x, coef, taken, rows, weights = 1, offered = TRUE) {
  logs <- function(eta) {
    scores <- cbind(0, eta) + log(offered)
    scores <- scores - scores[cbind(seq_along(taken), max.col(scores, "first"))]
    scores - log(rowSums(exp(scores)))
  }
  cells <- cbind(seq_along(taken), ifelse(rows, taken, 1))
  list(
    eta = x %*% matrix(coef, ncol(x)), constant = 0,
    loglik = function(eta) weighted(weights * rows, logs(eta)[cells]),
    predict = function(eta) exp(logs(eta))
  )
}

# A function from a tree's predictors to its log-odds, which gain `lambda` times the difference
# between their branches' inclusive values. For each stage, `children` holds the stages that follow
# its branches (0 for a category), and `offered` whether each row was offered them.
inclusive_values <- function(lambda, children, offered = NULL) {
  function(eta) {
    values <- cbind(0, 0 * eta)
    for (i in rev(seq_len(ncol(eta)))) {
      sides <- lambda * values[, 1 + children[[i]]] + cbind(eta[, i], 0)
      eta[, i] <- sides[, 1] - sides[, 2]
      if (!is.null(offered)) sides[!matrix(offered[[i]], nrow(eta), 2)] <- -Inf
      top <- pmax(sides[, 1], sides[, 2])
      values[, 1 + i] <- ifelse(top == -Inf, 0, top + log(rowSums(exp(sides - top))))
    }
    eta
  }
}

# Some stages as one model, whose predictors are theirs side by side. `parts` are the sets of
# predictors that have a log-likelihood to themselves.
side_by_side <- function(stages, inclusive = NULL) {
  widths <- vapply(stages, function(stage) ncol(stage$eta), 0)
  spans <- unname(split(seq_len(sum(widths)), rep(seq_along(stages), widths)))
  each <- function(what, eta) {
    if (!is.null(inclusive)) eta <- inclusive(eta)
    Map(function(stage, span) stage[[what]](eta[, span, drop = FALSE]), stages, spans)
  }
  loglik <- function(eta) Reduce(`+`, each("loglik", eta))
  parts <- Map(function(stage, span) c(stage, list(span = span)), stages, spans)
  if (!is.null(inclusive)) parts <- list(list(loglik = loglik, span = unlist(spans)))
  list(
    eta = do.call(cbind, lapply(stages, `[[`, "eta")), parts = parts, loglik = loglik,
    predict = function(eta) each("predict", eta),
    constant = sum(vapply(stages, `[[`, 0, "constant"))
  )
}

no_twin <- c(coefficients = "R has no such model", errors = "R has no such model")

# The results of some stages that share one likelihood, which is given to the first of them.
# `groups` are from group_term(), and `nodes` is NA for as many as each group needs. The last
# so many terms are `held` at their mode, and have none.
at_recorded <- function(stages, groups = list(), nodes = 1, inclusive = NULL, moved = FALSE,
                        held = 0) {
  model <- side_by_side(stages, inclusive)
  found <- list(eta = model$eta, loglik = sum(model$loglik(model$eta)), slack = 0)
  if (length(groups)) found <- integrated(model, groups, nodes, moved, held)
  predictions <- lapply(model$predict(found$eta), function(p) replace(p, found$unknown, NA))
  lapply(seq_along(stages), function(i) {
    list(
      loglik = if (i == 1) found$loglik + model$constant else 0,
      slack = if (i == 1) found$slack else 0,
      p = predictions[[i]], tolerance = if (length(groups)) 1e-6 else 1e-8,
      unchecked = c(no_twin, found$unchecked), at_recorded = c("log-likelihood", "predictions")
    )
  })
}

# A stage's results with those of its twin in R, which has all but the predictions.
with_twin <- function(results, twin) {
  twin$p <- results$p
  twin$p_tolerance <- results$tolerance
  twin$at_recorded <- "predictions"
  twin
}
