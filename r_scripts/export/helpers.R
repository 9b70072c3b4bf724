# Helpers for refit.R. They use base R alone.

# ---- Preparing a stage ----

# A category's label as logitree prints it.
as_label <- function(x) {
  if (!is.numeric(x)) {
    return(as.character(x))
  }
  ifelse(x == round(x), sprintf("%.0f", x + 0), sprintf("%.15g", x))
}

# R's own refuses text and ordered factors.
relevel <- function(x, ref) stats::relevel(factor(x, ordered = FALSE), ref)

# What arm divides each prior scale by, with weights taken as repeats.
spread <- function(x, weights = rep(1, nrow(x))) {
  total <- sum(weights)
  vapply(seq_len(ncol(x)), function(j) {
    v <- x[, j]
    squares <- sum(weights * (v - weighted.mean(v, weights))^2)
    switch(min(length(unique(v)), 3),
      1,
      diff(range(v)),
      2 * sqrt(squares / max(total - 1, total / 2))
    )
  }, 0)
}

# Adds any `beliefs` as rows, and a row of no weight that makes the plain column means equal
# those of the data. If not `repeats`, those means ignore the weights, as arm's do.
balanced <- function(x, y, weights = rep(1, nrow(x)), offset = 0 * weights, beliefs = NULL,
                     repeats = TRUE) {
  if (is.matrix(y)) {
    weights <- weights * rowSums(y)
    y <- y[, 1] / rowSums(y)
  }
  counts <- if (repeats) weights else rep(1, nrow(x))
  wanted <- colSums(x * counts) / sum(counts)
  all <- rbind(x, beliefs$x)
  constant <- apply(all, 2, function(v) all(v == v[1]))
  all <- rbind(all, ifelse(constant, all[1, ], wanted + nrow(all) * (wanted - colMeans(all))))
  list(
    x = all, y = c(y, beliefs$y, 0), weights = c(weights, beliefs$weights, 0),
    offset = c(offset, beliefs$offset, 0), observed = seq_along(y),
    start = c((weights * y + 0.5) / (weights + 1), (beliefs$y + 0.5) / 2, 0.5),
    adjustment = spread(all) / spread(x, counts)
  )
}

# Columns z = (x - centre) %*% rotation, with `counts` added rows of each category at the
# centre: the prior on the cutpoints. `reverse` mirrors the scale.
rescaled <- function(x, y, weights, offset, counts, rotate, reverse = FALSE) {
  intercept <- colnames(x)[1] == "(Intercept)"
  if (intercept) x <- x[, -1, drop = FALSE]
  centre <- colSums(x * weights) / sum(weights) * intercept
  centred <- sweep(x, 2, centre)
  rotation <- if (ncol(x)) rotate(crossprod(centred * sqrt(weights)) / sum(weights)) else diag(0)
  counts <- rep_len(counts, nlevels(y))
  added <- which(counts > 0)
  sign <- if (reverse) -1 else 1
  data <- data.frame(
    y = factor(levels(y)[c(y, added)], if (reverse) rev(levels(y)) else levels(y)),
    w = c(weights, counts[added]), shift = sign * c(offset, 0 * added)
  )
  data$z <- sign * rbind(centred %*% rotation, matrix(0, length(added), ncol(x)))
  list(
    data = data, centre = centre, rotation = rotation,
    unit = 1 / diag(rotation), spread = spread(x, weights),
    intercept = intercept, reverse = reverse, observed = seq_along(y)
  )
}

standardised <- function(x, y, weights = rep(1, nrow(x)), offset = 0 * weights, counts = 0, ...) {
  unit <- function(v) diag(1 / sqrt(ifelse(diag(v) > 1e-20, diag(v), 1)), nrow(v))
  rescaled(x, y, weights, offset, counts, unit, ...)
}

whitened <- function(x, y, weights = rep(1, nrow(x)), offset = 0 * weights, counts = 0) {
  rescaled(x, y, weights, offset, counts, function(v) backsolve(chol(v), diag(nrow(v))))
}

# polr takes cutpoints; bayespolr takes the first, and then the logs of the gaps.
starting_values <- function(s, log_gaps = FALSE) {
  below <- cumsum(tapply(s$data$w, s$data$y, sum)) / sum(s$data$w)
  cuts <- qlogis(below[-length(below)]) / 2
  split <- as.numeric(as.integer(s$data$y) > which.min(abs(below - 0.5)))
  slopes <- lm.wfit(cbind(1, s$data$z), 2 * split, s$data$w)$coefficients[-1]
  slopes[is.na(slopes)] <- 0
  cuts <- cuts + weighted.mean(s$data$shift, s$data$w)
  unname(c(slopes, if (log_gaps) c(cuts[1], log(diff(cuts))) else cuts))
}

# Where a branch was not on offer, the one that was is certain.
skip_stage <- function(p, offered) {
  skipped <- rowSums(offered) < ncol(offered)
  p[skipped, ] <- offered[skipped, ]
  p
}

# ---- Robust links ----

robit <- function(df) {
  tiny <- .Machine$double.eps
  structure(class = "link-glm", list(
    linkfun = function(mu) qt(mu, df),
    linkinv = function(eta) pmin(pmax(pt(eta, df), tiny), 1 - tiny),
    mu.eta = function(eta) pmax(dt(eta, df), tiny),
    valideta = function(eta) TRUE,
    name = "robit"
  ))
}

robust <- function(eps) {
  structure(class = "link-glm", list(
    linkfun = function(mu) qlogis(pmin(pmax((mu - eps) / (1 - 2 * eps), eps), 1 - eps)),
    linkinv = function(eta) eps + (1 - 2 * eps) * plogis(eta),
    mu.eta = function(eta) (1 - 2 * eps) * dlogis(eta),
    valideta = function(eta) TRUE,
    name = "robust"
  ))
}

# The estimator of Gelman, Jakulin, Pittau and Su (2008) under eps + (1 - 2 eps) * plogis(eta):
# find the mode under normal priors, revise their variances, and repeat.
robust_logit <- function(x, y, eps, mean, scale, df, at_means, repeats,
                         weights = rep(1, nrow(x)), offset = 0) {
  trials <- if (is.matrix(y)) rowSums(y) else weights
  if (is.matrix(y)) weights <- weights * trials
  if (is.matrix(y)) y <- y[, 1] / trials
  target <- diag(ncol(x))
  if (at_means) target[1, ] <- if (repeats) colSums(x * weights) / sum(weights) else colMeans(x)
  variance <- rep_len(scale^2, ncol(x))
  at <- function(b) {
    inner <- plogis(drop(x %*% b) + offset)
    p <- eps + (1 - 2 * eps) * inner
    gain <- weights * (1 - 2 * eps) * inner * (1 - inner) / (p * (1 - p))
    away <- drop(target %*% b) - mean
    loglik <- sum(weights * (y * log(p) + (1 - y) * log(1 - p)))
    list(
      loglik = loglik, loss = sum(away^2 / variance) / 2 - loglik,
      slope = drop(crossprod(target, away / variance) - crossprod(x, gain * (y - p))),
      root = rbind(x * sqrt(gain^2 * p * (1 - p) / weights), target / sqrt(variance))
    )
  }
  b <- double(ncol(x))
  for (round in 1:500) {
    factor <- backsolve(qr.R(qr(at(b)$root, tol = 0)), diag(ncol(x)))
    moved <- function(u) at(b + drop(factor %*% u))
    step <- optim(0 * b, function(u) moved(u)$loss, function(u) drop(moved(u)$slope %*% factor),
      method = "BFGS", control = list(reltol = 1e-16, maxit = 1000)
    )$par
    b <- b + drop(factor %*% step)
    variance <- scale^2 / (1 + 1 / df) + ((b - mean)^2 + rowSums(factor^2)) / (1 + df)
    if (round > 2 && max(abs(step)) < 1e-7) break
  }
  loglik <- at(b)$loglik + if (repeats) 0 else log_ways(y, trials, weights)
  list(coefficients = setNames(b, colnames(x)), factor = factor, loglik = loglik)
}

# ---- Collecting a stage's results ----

results <- function(coef, factor, loglik, p, tolerance, centres = 0 * coef, unchecked = NULL) {
  back <- diag(length(coef))
  back[1, ] <- back[1, ] - centres
  list(
    terms = names(coef), coef = drop(back %*% coef),
    se = sqrt(rowSums((back %*% factor)^2)), loglik = loglik,
    p = cbind(p), tolerance = tolerance, unchecked = unchecked
  )
}

own_results <- function(fit, p, ...) results(coef(fit), fit$factor, fit$loglik, p, 2e-5, ...)

log_ways <- function(share, trials, weights) {
  ways <- lgamma(trials + 1) - lgamma(trials * share + 1) - lgamma(trials * (1 - share) + 1)
  sum(weights / trials * ways)
}

# The log-likelihood is recomputed, since arm's is wrong for cbind() outcomes.
glm_results <- function(fit, p, boost = 1, trials = NULL, frequencies = FALSE, tolerance = 1e-8,
                        observed = fit$prior.weights > 0, ...) {
  used <- seq_along(fit$y)[observed]
  y <- fit$y[used]
  mu <- fit$fitted.values[used]
  w <- fit$prior.weights[used] / boost
  if (is.null(trials)) trials <- if (is.matrix(fit$model[[1]])) rowSums(fit$model[[1]]) else w
  family <- fit$family$family
  loglik <- if (family == "binomial") {
    sum(w * (y * log(mu) + (1 - y) * log(1 - mu))) + if (frequencies) 0 else log_ways(y, trials, w)
  } else if (family == "poisson") {
    sum(w * (y * log(mu) - mu - lgamma(y + 1)))
  } else {
    1 - fit$family$aic(y, 1, mu, w, sum(fit$family$dev.resids(y, mu, w))) / 2
  }
  pearson <- sum((fit$weights * fit$residuals^2)[used])
  dispersion <- if (family %in% c("binomial", "poisson")) 1 else pearson / (length(used) - fit$rank)
  factor <- backsolve(qr.R(fit$qr), diag(fit$rank)) * sqrt(dispersion)
  unchecked <- if (is.na(loglik)) c("log-likelihood" = "a quasi family has none")
  results(coef(fit), factor, loglik, p, tolerance, ..., unchecked = unchecked)
}

# Probabilities and the log-likelihood are recomputed: R's leave out offsets and include the prior.
ordered_results <- function(fit, s, x, rows, link, offset = 0, tolerance = 2e-5) {
  slopes <- seq_len(ncol(s$data$z))
  cuts <- ncol(s$data$z) + seq_along(fit$zeta)
  back <- diag(max(cuts))
  if (s$reverse) back[cuts, cuts] <- -back[rev(cuts), cuts]
  back[slopes, slopes] <- s$rotation
  back[cuts, slopes] <- rep(s$centre %*% s$rotation, each = length(cuts))
  estimate <- c(fit$coefficients[slopes], fit$zeta)
  labels <- if (s$reverse) rev(levels(s$data$y)) else levels(s$data$y)
  coef <- drop(back %*% estimate)
  names(coef) <- c(colnames(x)[-1], paste0(head(labels, -1), "|", labels[-1]))
  cdf <- switch(link,
    logit = plogis, probit = pnorm, cauchit = pcauchy,
    cloglog = function(q) -expm1(-exp(q)), loglog = function(q) exp(-exp(-q))
  )
  score <- drop(x[, -1, drop = FALSE] %*% coef[slopes]) + offset
  below <- cdf(outer(-score, coef[cuts], "+"))
  p <- cbind(below, 1) - cbind(0, below)
  y <- as.integer(s$data$y)[s$observed]
  if (s$reverse) y <- nlevels(s$data$y) + 1 - y
  loglik <- sum(s$data$w[s$observed] * log(p[cbind(which(rows), y)]))
  covariance <- getS3method("vcov", "polr")(fit)
  results(coef, back %*% t(chol(covariance)), loglik, p, tolerance)
}

multinom_results <- function(fit, s, x, separated = FALSE) {
  back <- s$rotation
  if (s$intercept) back <- rbind(c(1, -s$centre %*% back), cbind(double(nrow(back)), back))
  coef <- back %*% t(matrix(coef(fit), ncol = ncol(x)))
  scores <- cbind(0, x %*% coef)
  odds <- exp(scores - apply(scores, 1, max))
  p <- odds / rowSums(odds)
  loglik <- sum(s$data$w * log(p[cbind(s$observed, s$data$y)]))
  estimate <- setNames(c(coef), rep(colnames(x), ncol(coef)))
  if (separated) {
    why <- "the outcomes are separated, so some are infinite"
    unchecked <- c(coefficients = why, errors = why)
    return(results(estimate, diag(length(coef)), loglik, p, 1e-4, unchecked = unchecked))
  }
  factor <- backsolve(chol(fit$Hessian * mean(s$data$w)), diag(length(coef)))
  results(estimate, kronecker(diag(ncol(coef)), back) %*% factor, loglik, p, 2e-5)
}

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
  lme4_control(control, c(settings, calc.derivs = TRUE), list())
}

# Finds the group effects, and leaves all else where it starts.
held <- function(control) {
  stay <- function(fn, par, lower, control, ...) list(par = par, fval = fn(par), conv = 0)
  settings <- list(optimizer = stay, calc.derivs = FALSE, restart_edge = FALSE, boundary.tol = 0)
  lme4_control(control, settings, list(nAGQ0initStep = FALSE))
}

lme4_control <- function(control, settings, for_glmer) {
  if ("tolPwrss" %in% names(formals(control))) settings <- c(settings, for_glmer, tolPwrss = 1e-12)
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

multilevel_results <- function(fit, rotation, rows) {
  factor <- rotation %*% t(chol(as.matrix(vcov(fit))))
  # lmer's errors take the variances as known, while logitree's allow for their estimation.
  unchecked <- if (lme4::isLMM(fit)) c(errors = "lmer's leave out the variances' uncertainty")
  coef <- drop(rotation %*% lme4::fixef(fit))
  results(coef, factor, c(logLik(fit)), on_rows(fitted(fit), rows), 1e-3, unchecked = unchecked)
}

no_twin <- c(coefficients = "R has no such model", errors = "R has no such model")

held_results <- function(fit, recorded, rows) {
  unchecked <- no_twin
  if (lme4::isLMM(fit)) unchecked["log-likelihood"] <- "lmer cannot hold the residual variance"
  if (lme4::isGLMM(fit) && any(weights(fit) %% 1 > 0)) {
    unchecked["log-likelihood"] <- "glmer rounds fractional weights"
  }
  coef <- setNames(recorded$coef, recorded$terms)
  p <- on_rows(fitted(fit), rows)
  results(coef, diag(length(coef)), c(logLik(fit)), p, 1e-5, unchecked = unchecked)
}

recorded_results <- function(recorded, terms, y, d, rows, family, frequencies = FALSE) {
  p <- family$linkinv(d$.shift)
  trials <- if (is.matrix(y)) rowSums(y) else d$.weight
  weights <- d$.weight * if (is.matrix(y)) trials else 1
  if (is.matrix(y)) y <- y[, 1] / trials
  loglik <- sum((weights * (y * log(p) + (1 - y) * log(1 - p)))[rows])
  if (!frequencies) loglik <- loglik + log_ways(y[rows], trials[rows], weights[rows])
  results(setNames(recorded$coef, terms), diag(length(terms)), loglik, p, 1e-8, unchecked = no_twin)
}

# ---- Decoding a code matrix ----

normalise <- function(stated, offered = TRUE) stated * offered / rowSums(stated * offered)

# The probabilities whose ratios are nearest, in weighted cross-entropy, to those `stated`.
couple <- function(stated, code, sizes, offered = matrix(TRUE, nrow(stated), ncol(code))) {
  smoothing <- if (all(rowSums(code != 0) == 2)) 0 else 1e-3
  one_row <- function(i) {
    on_offer <- drop(abs(code) %*% !offered[i, ]) == 0
    weights <- sizes / mean(sizes) * ifelse(on_offer, 1, 1e-10)
    sets <- rbind(code > 0, code < 0, code != 0, diag(ncol(code)), 1)
    counts <- c(weights * stated[i, ], weights * (1 - stated[i, ]), -weights)
    counts <- c(counts, rep(smoothing, ncol(code)), -ncol(code) * smoothing)
    loss <- function(s) -sum(counts * log(sets %*% exp(s)))
    slope <- function(s) -exp(s) * drop((counts / drop(sets %*% exp(s))) %*% sets)
    control <- list(reltol = 1e-16, maxit = 10000)
    exp(optim(double(ncol(code)), loss, slope, method = "BFGS", control = control)$par)
  }
  found <- t(vapply(seq_len(nrow(stated)), one_row, double(ncol(code))))
  structure(normalise(found, offered), tolerance = 2e-5)
}

# ---- Comparing with Python ----

# The largest difference, relative to `size` where that is above one.
difference <- function(ours, theirs, size = 1) {
  if (length(ours) != length(theirs)) {
    return(Inf)
  }
  # NA marks a row that R does not predict; NaN, a failure.
  left_out <- is.na(ours) & !is.nan(ours)
  max(0, (abs(ours - theirs) / pmax(1, abs(size)))[!left_out])
}

# `kept` picks out one row for each of the data file's, where rows have been repeated.
compare <- function(stages, predictions, python, kept = seq_len(nrow(predictions))) {
  decoding <- attr(predictions, "tolerance")
  predictions <- predictions[kept, , drop = FALSE]
  line <- function(stage, quantity, difference, tolerance, note = "") {
    data.frame(stage, quantity, difference, tolerance, note)
  }
  table <- NULL
  columns <- 0
  for (i in seq_along(stages)) {
    own <- stages[[i]]
    recorded <- python$stages[[i]]
    columns <- max(columns) + seq_len(ncol(own$p))
    p <- python$stage_predictions[, columns]
    found <- c(
      coefficients = difference(own$coef, recorded$coef, recorded$se),
      errors = difference(own$se, recorded$se, recorded$se),
      "log-likelihood" = difference(own$loglik, recorded$loglik, recorded$loglik),
      predictions = difference(own$p[kept, ], p, p)
    )
    if (!is.null(recorded$terms) && !identical(own$terms, recorded$terms)) {
      found["coefficients"] <- Inf
    }
    if (recorded$sandwich) own$unchecked["errors"] <- "they are sandwich errors"
    notes <- setNames(character(4), names(found))
    notes[names(own$unchecked)] <- paste("not checked:", own$unchecked)
    found[nzchar(notes)] <- NA
    table <- rbind(table, line(i, names(found), found, own$tolerance, notes))
  }
  if (length(stages) > 1) {
    found <- difference(predictions, python$predictions)
    table <- rbind(table, line(0, "predictions", found, max(table$tolerance, decoding)))
  }
  table$ok <- nzchar(table$note) | (table$difference <= table$tolerance) %in% TRUE
  report(table, python)
}

report <- function(table, python) {
  packages <- intersect(c("arm", "MASS", "nnet", "lme4"), loadedNamespaces())
  versions <- c(R = as.character(getRversion()), vapply(packages, function(package) {
    packageDescription(package, fields = "Version")
  }, ""))
  # lt.verify() asks for the table in files.
  folder <- Sys.getenv("LOGITREE_REPORT")
  if (nzchar(folder)) {
    write.csv(table, file.path(folder, "table.csv"), row.names = FALSE)
    writeLines(paste(names(versions), versions), file.path(folder, "versions.txt"))
  }
  table$stage <- c("all", vapply(python$stages, function(stage) stage$name, ""))[table$stage + 1]
  print(table[names(table) != "note" | any(nzchar(table$note))], row.names = FALSE, digits = 2)
  cat("\nHere:    ", toString(paste(names(versions), versions)), "\n")
  cat("Recorded:", toString(paste(names(python$versions), python$versions)), "\n")
  if (!all(table$ok)) stop("R and Python differ.", call. = FALSE)
  cat("R and Python agree.\n")
}
