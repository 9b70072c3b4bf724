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

# Probabilities and the log-likelihood are recomputed: R's leave out offsets and include the prior.
ordered_results <- function(fit, s, x, rows, tail, offset = 0) {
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
  stage <- ordered_stage(x, coef, 1, FALSE, tail, offset = offset)
  p <- stage$predict(stage$eta)
  y <- as.integer(s$data$y)[s$observed]
  if (s$reverse) y <- nlevels(s$data$y) + 1 - y
  loglik <- sum(s$data$w[s$observed] * log(p[cbind(which(rows), y)]))
  covariance <- getS3method("vcov", "polr")(fit)
  results(coef, back %*% t(chol(covariance)), loglik, p, 2e-5)
}

# The map from coefficients of the intercept and the rescaled columns to those of the original ones.
uncentring <- function(s) {
  back <- s$rotation
  if (s$intercept) rbind(c(1, -s$centre %*% back), cbind(double(nrow(back)), back)) else back
}

# A factor of the covariance of multinom's coefficients, in the original columns.
multinom_factor <- function(fit, s) {
  factor <- backsolve(chol(fit$Hessian * mean(s$data$w)), diag(nrow(fit$Hessian)))
  kronecker(diag(nlevels(s$data$y) - 1), uncentring(s)) %*% factor
}

multinom_coef <- function(fit, s, x) uncentring(s) %*% t(matrix(coef(fit), ncol = ncol(x)))

# The difference between a `pair` of categories' coefficients. The `first` stage has the likelihood.
multinom_contrast <- function(fit, s, x, pair, first = FALSE) {
  signs <- (levels(s$data$y) == pair[1]) - (levels(s$data$y) == pair[2])
  contrast <- kronecker(t(signs[-1]), diag(ncol(x)))
  coef <- setNames(drop(contrast %*% c(multinom_coef(fit, s, x))), colnames(x))
  loglik <- if (first) -fit$deviance / 2 * mean(s$data$w) else 0
  results(coef, contrast %*% multinom_factor(fit, s), loglik, NULL, 2e-5)
}

multinom_results <- function(fit, s, x, separated = FALSE) {
  coef <- multinom_coef(fit, s, x)
  stage <- multinomial_stage(x, coef, rep(1, nrow(x)), FALSE)
  p <- stage$predict(stage$eta)
  loglik <- sum(s$data$w * log(p[cbind(s$observed, s$data$y)]))
  estimate <- setNames(c(coef), rep(colnames(x), ncol(coef)))
  if (separated) {
    why <- "the outcomes are separated, so some are infinite"
    unchecked <- c(coefficients = why, errors = why)
    return(results(estimate, diag(length(coef)), loglik, p, 1e-4, unchecked = unchecked))
  }
  results(estimate, multinom_factor(fit, s), loglik, p, 2e-5)
}
