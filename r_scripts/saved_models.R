# Facts about a model that someone saved in R. Nothing that the object holds is called or evaluated.

read_models <- function(path) {
  saved <- readRDS(path)
  is_one <- !is.na(saved_kind(saved))
  models <- if (is_one) list(saved) else if (is.list(saved)) unname(unclass(saved))
  if (!length(models) || anyNA(vapply(models, saved_kind, ""))) {
    stop(
      "it holds an object of class '", class(saved)[1], "', not a bayesglm, glm, lm, bayespolr, ",
      "polr, clm, clmm, multinom, nestedLogit, svyglm, svyolr, lmer or glmer fit, or a list of them"
    )
  }
  do.call(c, lapply(models, describe_models))
}

saved_kind <- function(model) {
  classes <- as.character(class(model))
  # Many classes that inherit from lm, such as rlm and mlm, are other models.
  if (classes[1] %in% c("lm", "aov")) {
    return("lm")
  }
  known <- c(
    bayesglm = "bayesglm", glm = "glm", bayespolr = "bayespolr", polr = "polr", clm = "clm",
    clmm = "clmm", multinom = "multinom", nestedLogit = "nestedLogit", svyolr = "svyolr",
    lmerMod = "lmer", lmerModLmerTest = "lmer", glmerMod = "glmer"
  )
  unname(known[intersect(names(known), classes)[1]])
}

# Only the numbers, text and lists in an object, without classes for a method to dispatch on.
data_only <- function(x) {
  if (!is.list(x) && !is.atomic(x) || is.null(x)) {
    return(NULL)
  }
  kept <- attributes(x)
  kept <- kept[intersect(names(kept), c("names", "dim", "dimnames", "levels"))]
  attributes(x) <- NULL
  if (is.list(x)) x <- lapply(x, data_only)
  attributes(x) <- kept
  x
}

# A description of each model in an object: several for a nestedLogit, and otherwise one.
describe_models <- function(object) {
  kind <- saved_kind(object)
  model <- if (kind %in% c("lmer", "glmer")) mixed_parts(object) else data_only(object)
  if (kind != "nestedLogit") {
    return(list(describe_model(model, kind)))
  }
  unname(Map(
    function(stage, sides) {
      c(describe_model(stage, "glm"), list(sides = unname(lapply(sides, as.character))))
    },
    model$models, model$dichotomies
  ))
}

describe_model <- function(model, kind) {
  facts <- switch(kind,
    bayesglm = ,
    glm = describe_glm(model),
    lm = describe_lm(model),
    bayespolr = ,
    polr = describe_polr(model, kind),
    clm = describe_clm(model),
    clmm = describe_clmm(model),
    svyolr = describe_svyolr(model),
    multinom = describe_multinom(model),
    describe_mixed(model)
  )
  if (kind == "glm" && !is.null(model[["survey.design"]])) facts <- as_svyglm(facts, model)
  contrasts <- c(model$contrasts, model[["nom.contrasts"]])
  contrasts <- vapply(contrasts, function(x) if (is.character(x)) x else "a matrix", "")
  levels <- c(model$xlevels, model[["nom.xlevels"]])
  c(facts, list(
    kind = kind,
    factors = as.character(names(levels)), levels = unname(levels),
    coded = as.character(names(contrasts)), contrasts = contrasts,
    prior = list(mean = model$prior.mean, scale = model$prior.scale, df = model$prior.df),
    bin_counts = model$prior.counts.for.bins
  ))
}

# The coefficients that a least-squares fit estimated, and their errors.
least_squares_estimates <- function(model, weights, dispersion = NULL) {
  if (is.null(dispersion)) dispersion <- sum(weights * model$residuals^2) / model$df.residual
  coef <- model$coefficients[!is.na(model$coefficients)]
  se <- NULL
  if (!is.null(model[["qr"]])) {
    kept <- seq_len(model$rank)
    variances <- diag(chol2inv(model$qr$qr[kept, kept, drop = FALSE]))
    se <- sqrt(dispersion * variances[order(model$qr$pivot[kept])])
  }
  list(terms = names(coef), coef = coef, se = se)
}

# The part of a binomial log-likelihood that counts the orders in which successes could come.
log_orderings <- function(share, weights, trials) {
  if (all(trials <= 1)) trials <- weights
  orderings <- -log1p(trials) - lbeta(trials * share + 1, trials * (1 - share) + 1)
  sum((weights / trials * orderings)[weights > 0])
}

describe_glm <- function(model) {
  family <- model$family$family
  weights <- model$prior.weights
  known_dispersion <- family %in% c("binomial", "poisson")
  loglik <- model$rank + (!known_dispersion) - model$aic / 2
  orderings <- 0
  if (family == "binomial") {
    # Recomputed, since arm's AIC is wrong for cbind() outcomes, and glm's rounds the weights.
    y <- model[["y"]]
    p <- model$fitted.values
    outcome <- model[["model"]][[1]]
    loglik <- NULL
    if (!is.null(y)) {
      orderings <- log_orderings(y, weights, if (is.matrix(outcome)) rowSums(outcome) else 1)
      loglik <- sum(weights * (y * log(p) + (1 - y) * log1p(-p))) + orderings
    }
  }
  c(least_squares_estimates(model, model$weights, if (known_dispersion) 1), list(
    family = family, link = model$family$link, loglik = loglik, orderings = orderings,
    rows = sum(weights > 0), observations = sum(weights),
    objective = model$deviance / 2, converged = model$converged
  ))
}

describe_lm <- function(model) {
  weights <- if (is.null(model$weights)) rep(1, length(model$residuals)) else model$weights
  rows <- sum(weights > 0)
  variance <- sum(weights * model$residuals^2) / rows
  c(least_squares_estimates(model, weights), list(
    family = "gaussian", link = "identity", rows = rows, observations = sum(weights),
    loglik = (sum(log(weights[weights > 0])) - rows * (log(2 * pi * variance) + 1)) / 2,
    converged = TRUE
  ))
}

describe_polr <- function(model, kind) {
  loadNamespace("MASS")
  coef <- c(model$coefficients, model$zeta)
  # Without its Hessian, vcov() would run the model's call again.
  covariance <- if (!is.null(model$Hessian)) utils::getS3method("vcov", "polr")(model)
  list(
    terms = names(coef), coef = coef, se = if (!is.null(covariance)) sqrt(diag(covariance)),
    categories = model$lev, link = model$method, observations = model[["n"]],
    loglik = if (kind == "polr") -model$deviance / 2 else bayespolr_loglik(model),
    objective = model$deviance / 2, converged = model$convergence == 0
  )
}

# arm's deviance includes the prior, and its fitted values leave out any offset.
bayespolr_loglik <- function(model) {
  frame <- model[["model"]]
  if (is.null(frame) || any(startsWith(names(frame), "offset("))) {
    return(NULL)
  }
  weights <- if (is.null(frame[["(weights)"]])) 1 else frame[["(weights)"]]
  category <- match(attr(frame[[1]], "levels")[frame[[1]]], model$lev)
  sum((weights * log(model$fitted.values[cbind(seq_along(category), category)]))[weights > 0])
}

describe_clm <- function(model) {
  # The scale formula's coefficients may have the same names as the location's.
  zeta <- model[["zeta"]]
  names(zeta) <- if (length(zeta)) paste0("scale.", names(zeta))
  alpha <- model$alpha
  beta <- model$beta
  # Either kind of slope may have been asked for with the other sign.
  is_nominal <- seq_along(alpha) > ncol(model$tJac)
  if (identical(model$control$sign.nominal, "negative")) alpha[is_nominal] <- -alpha[is_nominal]
  if (identical(model$control$sign.location, "positive")) beta <- beta * -1
  names(alpha) <- sub(".(Intercept)", "", names(alpha), fixed = TRUE)
  coef <- c(alpha, beta, zeta, model[["lambda"]])
  coef <- coef[!is.na(coef)]
  list(
    terms = names(coef), coef = coef, se = if (!is.null(model$vcov)) sqrt(diag(model$vcov)),
    categories = model$y.levels, link = model$link, observations = model$nobs,
    loglik = model$logLik, objective = -model$logLik, converged = all(model$convergence$code >= 0)
  )
}

describe_clmm <- function(model) {
  coef <- c(model$alpha, model[["beta"]])
  hessian <- model[["Hessian"]]
  se <- if (!is.null(hessian)) sqrt(diag(MASS::ginv(hessian, tol = 1e-14)))[seq_along(coef)]
  groups <- Map(function(group, root) {
    list(group = group, terms = colnames(root), covariance = unname(tcrossprod(root)))
  }, names(model$ST), model$ST)
  list(
    terms = names(coef), coef = coef, se = se, groups = unname(groups), nodes = model$nAGQ,
    categories = model$y.levels, link = model$link, observations = model$dims$nobs,
    loglik = model$logLik, converged = model$optRes$convergence == 0,
    lone_intercept = !isTRUE(model$control$useMatrix) &&
      identical(unlist(lapply(unname(model$ST), colnames)), "(Intercept)")
  )
}

describe_multinom <- function(model) {
  loadNamespace("nnet")
  categories <- if (length(model$lev)) model$lev else model$lab
  coef <- matrix(utils::getS3method("coef", "multinom")(model), ncol = length(model$vcoefnames))
  list(
    terms = rep(model$vcoefnames, nrow(coef)), coef = c(t(coef)),
    se = if (!is.null(model$Hessian)) sqrt(diag(MASS::ginv(model$Hessian))),
    categories = as.character(categories), observations = sum(model$weights),
    loglik = -model$deviance / 2, objective = model$deviance / 2,
    converged = model$convergence == 0
  )
}

# ---- survey ----

# A glm's facts, with the design's errors. Its weights have no scale, so neither has its likelihood.
as_svyglm <- function(facts, model) {
  utils::modifyList(facts, list(
    se = sqrt(diag(model$cov.unscaled)), by_design = TRUE, loglik = NULL, observations = facts$rows
  ))
}

describe_svyolr <- function(model) {
  coef <- c(model$coefficients, model$zeta)
  list(
    terms = names(coef), coef = coef, se = sqrt(diag(model[["var"]])), by_design = TRUE,
    categories = model$lev, link = model$method, observations = NROW(model$fitted.values),
    objective = model$deviance / 2, converged = model$convergence == 0
  )
}

# ---- lme4 ----

# A field of a reference object. Reading it by name would run the function that guards it, so this
# reads the value behind that; substitute() leaves any promise there unevaluated.
stored_field <- function(object, field) {
  fields <- attr(object, ".xData")
  name <- paste0(".->", field)
  if (!exists(name, fields, inherits = FALSE) || bindingIsActive(name, fields)) {
    stop("its lme4 fit has no stored field '", field, "'")
  }
  do.call(substitute, list(as.name(name), fields))
}

mixed_parts <- function(object) {
  slots <- attributes(object)
  model <- data_only(slots[c("beta", "theta", "cnms", "devcomp", "optinfo", "frame")])
  design <- stored_field(slots$pp, "X")
  model$terms <- attr(design, "dimnames")[[2]]
  model$contrasts <- data_only(attr(design, "contrasts"))
  factors <- model$frame[intersect(names(model$contrasts), names(model$frame))]
  model$xlevels <- Filter(length, lapply(factors, attr, "levels"))
  for (field in c("VtV", "RZX")) model[[field]] <- data_only(stored_field(slots$pp, field))
  for (field in c("y", "weights", if (model$devcomp$dims[["GLMM"]]) c("family", "n"))) {
    model[[field]] <- data_only(stored_field(slots$resp, field))
  }
  model
}

describe_mixed <- function(model) {
  dims <- model$devcomp$dims
  figures <- model$devcomp$cmp
  reml <- dims[["REML"]] > 0
  family <- if (dims[["GLMM"]]) model$family else list(family = "gaussian", link = "identity")
  nodes <- if (dims[["GLMM"]]) dims[["nAGQ"]] else 1
  sigma <- if (dims[["useSc"]]) figures[[if (reml) "sigmaREML" else "sigmaML"]] else 1
  # As in lme4's vcov(): from the Hessian of all the parameters, if the fit kept it.
  hessian <- model$optinfo$derivs$Hessian
  scales_known <- NROW(hessian) != length(model$theta) + length(model$beta)
  variances <- if (scales_known) {
    sigma^2 * diag(chol2inv(chol(model$VtV - crossprod(model$RZX))))
  } else {
    2 * diag(MASS::ginv(hessian, tol = 1e-14))[-seq_along(model$theta)]
  }
  orderings <- if (family$family == "binomial") log_orderings(model$y, model$weights, model$n)
  loglik <- -figures[[if (reml) "REML" else "dev"]] / 2
  if (nodes > 1) loglik <- loglik + perfect_loglik(model, family$family) + sum(orderings)
  list(
    terms = model$terms, coef = model$beta, se = sqrt(variances), scales_known = scales_known,
    family = family$family, link = family$link, reml = reml, nodes = nodes,
    loglik = loglik, orderings = orderings,
    rows = sum(model$weights > 0), observations = sum(model$weights),
    groups = group_covariances(model, sigma), residual_sd = if (dims[["useSc"]]) sigma,
    converged = model$optinfo$conv$opt == 0
  )
}

# With more than one node, glmer measures its log-likelihood from that of a perfect fit.
perfect_loglik <- function(model, family) {
  y <- model[["y"]]
  y_log_y <- function(y) ifelse(y > 0, y * log(y), 0)
  by_row <- switch(family,
    binomial = y_log_y(y) + y_log_y(1 - y),
    poisson = y_log_y(y) - y - lgamma(y + 1),
    NaN
  )
  sum(model$weights * by_row)
}

# `theta` holds the lower triangle of each group term's Cholesky factor, relative to `sigma`.
group_covariances <- function(model, sigma) {
  sizes <- lengths(model$cnms)
  term <- rep(seq_along(sizes), sizes * (sizes + 1) / 2)
  if (length(term) != length(model$theta)) {
    stop("its group terms have a structured covariance, which logitree does not fit")
  }
  lapply(seq_along(sizes), function(i) {
    root <- diag(sizes[i])
    root[lower.tri(root, diag = TRUE)] <- sigma * model$theta[term == i]
    list(group = names(model$cnms)[i], terms = model$cnms[[i]], covariance = tcrossprod(root))
  })
}
