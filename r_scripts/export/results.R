# ---- Collecting a stage's results ----

results <- function(coef, factor, loglik, p, tolerance, centres = 0 * coef, units = 1,
                    unchecked = NULL) {
  back <- diag(1 / units, length(coef))
  if (any(centres != 0)) back[1, ] <- back[1, ] - centres / units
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

# `coef` holds the slopes and then the cutpoints.
ordered_probabilities <- function(x, coef, link, offset = 0) {
  cdf <- switch(link,
    logit = plogis, probit = pnorm, cauchit = pcauchy,
    cloglog = function(q) -expm1(-exp(q)), loglog = function(q) exp(-exp(-q))
  )
  is_slope <- seq_along(coef) < ncol(x)
  score <- drop(x[, -1, drop = FALSE] %*% coef[is_slope]) + offset
  below <- cdf(outer(-score, coef[!is_slope], "+"))
  cbind(below, 1) - cbind(0, below)
}

softmax_probabilities <- function(x, coef, offered = TRUE) {
  scores <- cbind(0, x %*% matrix(coef, ncol(x))) + log(offered)
  odds <- exp(scores - apply(scores, 1, max))
  odds / rowSums(odds)
}

# For a stage that R cannot fit, given its probabilities and the branch that each row took.
recorded_choices <- function(recorded, p, taken, rows, weights = 1) {
  loglik <- sum((weights * log(p[cbind(seq_along(taken), taken)]))[rows])
  coef <- setNames(recorded$coef, recorded$terms)
  results(coef, diag(length(coef)), loglik, p, 1e-8, unchecked = no_twin)
}

# Probabilities and the log-likelihood are recomputed: R's leave out offsets and include the prior.
ordered_results <- function(fit, s, x, rows, link, offset = 0) {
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
  p <- ordered_probabilities(x, coef, link, offset)
  y <- as.integer(s$data$y)[s$observed]
  if (s$reverse) y <- nlevels(s$data$y) + 1 - y
  loglik <- sum(s$data$w[s$observed] * log(p[cbind(which(rows), y)]))
  covariance <- getS3method("vcov", "polr")(fit)
  results(coef, back %*% t(chol(covariance)), loglik, p, 2e-5)
}

multinom_results <- function(fit, s, x, separated = FALSE) {
  back <- s$rotation
  if (s$intercept) back <- rbind(c(1, -s$centre %*% back), cbind(double(nrow(back)), back))
  coef <- back %*% t(matrix(coef(fit), ncol = ncol(x)))
  p <- softmax_probabilities(x, coef)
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
