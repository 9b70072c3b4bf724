# The fits themselves: arrays in, numbers out. Every prior is passed explicitly.

make_family <- function(family, link, link_df, variance) {
  if (link == "robit") link <- robit_link(link_df)
  if (family == "quasi") {
    return(do.call(stats::quasi, list(link = link, variance = variance)))
  }
  getExportedValue("stats", family)(link = link)
}

robit_link <- function(df) {
  tiny <- .Machine$double.eps
  link <- list(
    linkfun = function(mu) stats::qt(mu, df),
    linkinv = function(eta) pmin(pmax(stats::pt(eta, df), tiny), 1 - tiny),
    mu.eta = function(eta) pmax(stats::dt(eta, df), tiny),
    valideta = function(eta) TRUE,
    name = "robit"
  )
  structure(link, class = "link-glm")
}

# x: n-by-p, any intercept first. prior: mean, scale and df, each of length p, with the scales
# that the fit is to have. divisors: what arm is expected to divide the scales it is given by.
fit_bayesglm <- function(x, y, weights, offset, start_means, family, intercept, prior, scaled,
                         divisors, max_steps) {
  if (!inherits(family, "family")) family <- do.call(make_family, family)
  slopes <- if (intercept && ncol(x) > 1) -1 else TRUE
  with_scales <- function(scale) {
    arm::bayesglm.fit(
      x, y,
      weights = weights, mustart = start_means,
      offset = if (is.null(offset)) double(length(y)) else offset,
      family = family, intercept = intercept, scaled = scaled,
      prior.mean = prior$mean[slopes], prior.mean.for.intercept = prior$mean[1],
      prior.scale = scale[slopes], prior.scale.for.intercept = scale[1],
      prior.df = prior$df[slopes], prior.df.for.intercept = prior$df[1],
      # The default floor would override the prior of a predictor in very small units.
      min.prior.scale = 0,
      control = list(maxit = max_steps)
    )
  }
  fit <- with_scales(prior$scale * divisors)
  # Versions of arm scale differently, but each reports the scales that it ended with.
  correction <- ifelse(is.finite(prior$scale), prior$scale / fit$prior.scale, 1)
  if (any(abs(correction - 1) > 1e-9)) fit <- with_scales(prior$scale * divisors * correction)
  list(
    coef = fit$coefficients,
    root = qr.R(fit$qr),
    rank = fit$rank,
    pearson = sum((fit$weights * fit$residuals^2)[weights > 0]),
    steps = fit$iter,
    converged = fit$converged
  )
}

# Yes/no stages on the same x, with its intercept. y, start_means, scales and divisors have a column
# for each stage, and y is NaN in the rows that do not reach it. So has the result: the coefficients
# and then the root, or NA if arm failed, warned or did not converge.
fit_bayesglm_stages <- function(x, y, offset, start_means, family, prior, scales, scaled, divisors,
                                max_steps) {
  family <- do.call(make_family, family)
  # These would take a sixth of the time. Nothing uses the AIC, every y is 0 or 1 and has its
  # starting mean, and the link keeps the means between the two.
  family$aic <- function(...) NA_real_
  family$initialize <- expression()
  family$validmu <- NULL
  failed <- rep(NA_real_, ncol(x) * (1 + ncol(x)))
  fit_stage <- function(stage) {
    rows <- which(!is.na(y[, stage]))
    prior$scale <- scales[, stage]
    fit <- fit_bayesglm(
      x[rows, , drop = FALSE], y[rows, stage], rep(1, length(rows)), offset[rows],
      start_means[rows, stage], family, TRUE, prior, scaled, divisors[, stage], max_steps
    )
    if (fit$converged && fit$rank == ncol(x)) c(fit$coef, fit$root) else failed
  }
  give_up <- function(condition) failed
  attempt <- function(stage) tryCatch(fit_stage(stage), warning = give_up, error = give_up)
  vapply(seq_len(ncol(y)), attempt, failed)
}

# y: category numbers from 1. start, and the result: slopes, and then cutpoints.
# A NULL prior selects MASS::polr.
fit_ordered <- function(x, y, weights, offset, method, prior, start, max_steps) {
  cuts <- seq(ncol(x) + 1, length(start))
  frame <- list(y = factor(y), x = x, shift = offset)
  formula <- if (ncol(x)) y ~ x + offset(shift) else y ~ offset(shift)
  control <- list(maxit = max_steps, reltol = 1e-15, fnscale = sum(weights))
  if (is.null(prior)) {
    fit <- MASS::polr(
      formula, frame,
      weights = weights, start = start, method = method, control = control
    )
  } else {
    # Unlike polr, it takes the first cutpoint and then the logs of the gaps.
    start[cuts[-1]] <- log(diff(start[cuts]))
    fit <- arm::bayespolr(
      formula, frame,
      weights = weights, start = start, method = method, Hess = FALSE, control = control,
      prior.mean = prior$mean, prior.scale = prior$scale, prior.df = prior$df,
      # The caller has scaled the priors and added the cutpoints' prior as rows.
      scaled = FALSE, prior.counts.for.bins = 0, min.prior.scale = 0
    )
  }
  c(fit$coefficients[seq_len(ncol(x))], fit$zeta)
}

# counts: n-by-k. start, and the result: a column for each category after the first.
fit_multinom <- function(x, counts, start, max_steps) {
  fit <- nnet::multinom(
    counts ~ 0 + x,
    # The network has a unit for every category, each with a bias that multinom holds at zero.
    Wts = c(rbind(0, cbind(0, start))),
    maxit = max_steps, reltol = 1e-15, abstol = 0, trace = FALSE,
    MaxNWts = (ncol(x) + 1) * ncol(counts)
  )
  t(matrix(stats::coef(fit), ncol = ncol(x)))
}

# groups: for each term, its `level` numbers and the matrix `z` of what varies. The
# result's `roots` are the Cholesky factors of the terms' covariances, in that order.
fit_multilevel <- function(x, y, weights, offset, family, groups, reml, nodes) {
  frame <- list(y = y, x = x, shift = offset)
  formula <- quote(0 + x + offset(shift))
  names <- paste0("g", seq_along(groups))
  for (i in seq_along(groups)) {
    z <- paste0("z", i)
    frame[[z]] <- groups[[i]]$z
    frame[[names[i]]] <- factor(groups[[i]]$level)
    formula <- bquote(.(formula) + (0 + .(as.symbol(z)) | .(as.symbol(names[i]))))
  }
  formula <- stats::as.formula(call("~", quote(y), formula), env = environment())
  # Python checks the gradient, far more cheaply than lme4 would.
  control <- list(
    optimizer = "bobyqa", optCtrl = list(rhoend = 1e-8, maxfun = 1e6), calc.derivs = FALSE,
    check.scaleX = "ignore", check.nobs.vs.nRE = "ignore", check.conv.singular = "ignore"
  )
  fit <- if (family$family == "gaussian") {
    control <- do.call(lme4::lmerControl, control)
    lme4::lmer(formula, frame, REML = reml, weights = weights, control = control)
  } else {
    control <- do.call(lme4::glmerControl, c(control, tolPwrss = 1e-12))
    family <- do.call(make_family, family)
    lme4::glmer(formula, frame, family, weights = weights, control = control, nAGQ = nodes)
  }
  roots <- lme4::getME(fit, "Tlist")[match(names, names(lme4::getME(fit, "cnms")))]
  sigma <- stats::sigma(fit)
  list(coef = lme4::fixef(fit), roots = lapply(unname(roots), `*`, sigma), sigma = sigma)
}
