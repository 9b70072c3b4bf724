# ---- clm and clmm ----

# Columns `z` for the score and `nominal` for the cutpoints, each whitened.
ordinal_data <- function(x, y, weights = rep(1, nrow(x)), offset = 0 * weights, nominal = FALSE) {
  nominal <- rep_len(nominal, ncol(x))
  s <- whitened(x[, !nominal, drop = FALSE], y, weights, offset)
  s$cuts <- whitened(x[, c(1, which(nominal)), drop = FALSE], y, weights)
  s$data$nominal <- s$cuts$data$z
  cutpoints <- paste0(head(levels(y), -1), "|", levels(y)[-1])
  suffixes <- c("", sprintf(".%s", colnames(x)[nominal]))
  s$terms <- c(colnames(x)[!nominal][-1], paste0(rep(cutpoints, each = length(suffixes)), suffixes))
  s
}

# ordinal's coefficients are the cutpoints, their nominal slopes column by column, and the slopes.
ordinal_results <- function(fit, s, tolerance, unchecked = NULL) {
  count <- nlevels(s$data$y) - 1
  each <- 1 + ncol(s$data$nominal)
  slopes <- seq_len(ncol(s$data$z))
  cuts <- length(slopes) + seq_len(count * each)
  order <- c(count * each + slopes, t(matrix(seq_len(count * each), count)))
  back <- diag(length(order))
  back[slopes, slopes] <- s$rotation
  back[cuts, cuts] <- kronecker(diag(count), uncentring(s$cuts))
  back[cuts[seq(1, by = each, length.out = count)], slopes] <-
    rep(s$centre %*% s$rotation, each = count)
  coef <- setNames(drop(back %*% fit$coefficients[order]), s$terms)
  factor <- diag(length(order))
  if (is.null(unchecked)) factor <- back %*% t(chol(solve(fit$Hessian)[order, order]))
  results(coef, factor, fit$logLik, NULL, tolerance, unchecked = unchecked)
}

# Under Laplace's method, clmm's errors can move by several percent with its inner tolerance.
rough_hessian <- c(errors = "clmm's Hessian is too rough to confirm them")

clmm_results <- function(fit, s, on_boundary = FALSE, chosen = "nothing") {
  unchecked <- if (on_boundary) c(errors = "a group scale is at the edge of its range")
  if (!on_boundary && !isTRUE(min(eigen(fit$Hessian)$values) > 0)) unchecked <- rough_hessian
  found <- ordinal_results(fit, s, 1e-3, unchecked)
  found$has_rough_errors <- fit$nAGQ == 1
  with_scales(found, lapply(fit$ST, tcrossprod), chosen)
}

# The data's own columns, which the group terms need, with those that clmm is to fit.
beside <- function(d, s) {
  d$.outcome <- s$data$y
  d$.z <- s$data$z
  d$.shift <- s$data$shift
  d$.weight <- s$data$w
  d
}

# Without `useMatrix`, which has no quadrature, clmm exchanges the cloglog and loglog links.
# A smaller gradTol would only make its Hessian noisier.
precise_clmm <- function(nodes) {
  ordinal::clmm.control(useMatrix = nodes == 1, maxIter = 200, iter.max = 1000, eval.max = 2000)
}
