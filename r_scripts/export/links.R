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
