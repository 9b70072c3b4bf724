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
