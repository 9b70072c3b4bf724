# ---- Pooled and multilevel stages ----

whitening <- function(x) {
  rotation <- backsolve(qr.R(qr(x, tol = 0)), diag(ncol(x))) * sqrt(nrow(x))
  structure(rotation, dimnames = list(colnames(x), NULL))
}

# The stages' rows one under another. `shared` has a row for each common slope.
stacked <- function(stages, shared) {
  own <- lapply(seq_along(stages), function(i) setdiff(seq_len(ncol(stages[[i]]$x)), shared[, i]))
  before <- nrow(shared) + cumsum(c(0, lengths(own)))
  data <- x <- NULL
  for (i in seq_along(stages)) {
    stage <- stages[[i]]
    map <- matrix(0, ncol(stage$x), max(before), dimnames = list(colnames(stage$x), NULL))
    map[cbind(shared[, i], seq_len(nrow(shared)))] <- 1
    map[cbind(own[[i]], before[i] + seq_along(own[[i]]))] <- 1
    stages[[i]]$map <- map
    x <- rbind(x, stage$x[stage$rows, , drop = FALSE] %*% map)
    part <- data.frame(stage = i, y = stage$y, w = stage$d$.weight, shift = stage$d$.shift)
    data <- rbind(data, part[stage$rows, ])
  }
  rotation <- whitening(x)
  data$z <- x %*% rotation
  list(data = data, stages = stages, rotation = rotation)
}

stacked_results <- function(fit, s, i) {
  stage <- s$stages[[i]]
  back <- stage$map %*% s$rotation
  coef <- drop(back %*% coef(fit))
  p <- fit$family$linkinv(drop(stage$x %*% coef) + stage$d$.shift)
  loglik <- sum((stage$d$.weight * log(ifelse(stage$y, p, 1 - p)))[stage$rows])
  results(coef, back %*% t(chol(vcov(fit))), loglik, cbind(p, 1 - p), 2e-5)
}

precise <- function(control) {
  settings <- list(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-8, maxfun = 1e6))
  lme4_control(control, c(settings, calc.derivs = TRUE))
}

# Finds the group effects, and leaves all else where it starts.
held_lmer <- function() {
  stay <- function(fn, par, lower, control, ...) list(par = par, fval = fn(par), conv = 0)
  settings <- list(optimizer = stay, calc.derivs = FALSE, restart_edge = FALSE, boundary.tol = 0)
  lme4_control(lme4::lmerControl, settings)
}

lme4_control <- function(control, settings) {
  if ("tolPwrss" %in% names(formals(control))) settings <- c(settings, tolPwrss = 1e-12)
  checks <- c("nobs.vs.nRE", "nobs.vs.nlev", "nlev.gtr.1", "response.not.const")
  checks <- intersect(paste0("check.", checks), names(formals(control)))
  do.call(control, c(settings, setNames(as.list(rep("ignore", length(checks))), checks)))
}

# Python's covariances as lme4's parameters, in the order that lme4 gives the terms.
recorded_scales <- function(formula, data, recorded) {
  bars <- suppressWarnings(lme4::findbars(formula))
  frame <- model.frame(suppressWarnings(lme4::subbars(formula)), data)
  terms <- suppressWarnings(lme4::mkReTrms(bars, frame))
  columns <- lapply(recorded$groups, function(group) group$columns)
  turn <- function(keys) paste(keys, ave(seq_along(keys), keys, FUN = seq_along))
  own <- turn(vapply(bars, function(bar) toString(all.vars(bar[[3]])), ""))
  covariances <- recorded$groups[match(own, turn(vapply(columns, toString, "")))]
  written <- vapply(bars, deparse1, "")
  theta <- lapply(covariances[match(names(terms$Ztlist), written)], function(group) {
    root <- t(chol(group$covariance + diag(1e-300, nrow(group$covariance))))
    root[lower.tri(root, diag = TRUE)]
  })
  list(theta = unlist(theta))
}

# lme4 predicts only for the rows of its own stage.
on_rows <- function(values, rows) replace(rep(NA, length(rows)), rows, values)

# Adds a twin's group `covariances` to its results. Python may have `chosen` each group's nodes,
# which the twin cannot: for its "estimates", or only for its "log-likelihood".
with_scales <- function(results, covariances, chosen) {
  results$covariances <- covariances
  results$loglik_tolerance <- if (chosen == "nothing") 1e-5 else 1e-4
  if (chosen == "estimates") results$tolerance <- 0.02
  results
}

multilevel_results <- function(fit, rotation, rows, chosen = "nothing") {
  factor <- rotation %*% t(chol(as.matrix(vcov(fit))))
  # lmer's errors take the variances as known, which logitree's do only under REML.
  is_by_ml <- lme4::isLMM(fit) && !lme4::isREML(fit)
  unchecked <- if (is_by_ml) c(errors = "lmer's leave out the variances' uncertainty")
  coef <- drop(rotation %*% lme4::fixef(fit))
  # The restricted likelihood depends on the columns' units.
  loglik <- c(logLik(fit)) + lme4::isREML(fit) * sum(log(abs(diag(rotation))))
  if (lme4::isGLMM(fit) && lme4::getME(fit, "devcomp")$dims[["nAGQ"]] > 1) {
    loglik <- loglik + saturated_loglik(fit)
  }
  found <- results(coef, factor, loglik, on_rows(fitted(fit), rows), 1e-3, unchecked = unchecked)
  with_scales(found, lapply(lme4::getME(fit, "Tlist"), tcrossprod), chosen)
}

# With more than one node, glmer measures its log-likelihood from that of a perfect fit.
saturated_loglik <- function(fit) {
  y <- lme4::getME(fit, "y")
  -family(fit)$aic(y, fit@resp$n, y, weights(fit), 0) / 2
}

# Beliefs about particular groups have `moved` their effects from where lmer would put them.
held_results <- function(fit, rows, moved = FALSE) {
  list(
    p = cbind(on_rows(if (moved) NA else fitted(fit), rows)), tolerance = 1e-5,
    unchecked = c(no_twin, "log-likelihood" = "lmer cannot hold the residual variance"),
    at_recorded = "predictions"
  )
}

recorded_results <- function(y, d, rows, family, frequencies = FALSE) {
  p <- family$linkinv(d$.shift)
  trials <- if (is.matrix(y)) rowSums(y) else d$.weight
  weights <- d$.weight * if (is.matrix(y)) trials else 1
  if (is.matrix(y)) y <- y[, 1] / trials
  loglik <- sum((weights * (y * log(p) + (1 - y) * log(1 - p)))[rows])
  if (!frequencies) loglik <- loglik + log_ways(y[rows], trials[rows], weights[rows])
  list(
    loglik = loglik, p = cbind(p), tolerance = 1e-8,
    unchecked = no_twin, at_recorded = c("log-likelihood", "predictions")
  )
}
