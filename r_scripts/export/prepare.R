# ---- Preparing a stage ----

# A category's label as logitree prints it.
as_label <- function(x) {
  if (!is.numeric(x)) {
    return(as.character(x))
  }
  ifelse(x == round(x), sprintf("%.0f", x + 0), sprintf("%.15g", x))
}

# R's own refuses text and ordered factors.
relevel <- function(x, ref) stats::relevel(factor(x, levels(as.factor(x)), ordered = FALSE), ref)

# A formula may use it in a script that does not attach arm.
rescale <- function(...) arm::rescale(...)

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

# The errors come from differences of the gradient, whose usual steps are too coarse.
tight_control <- function(s) {
  steps <- rep(1e-4, ncol(s$data$z) + nlevels(s$data$y) - 1)
  list(maxit = 10000, reltol = 1e-16, fnscale = sum(s$data$w), ndeps = steps)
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
