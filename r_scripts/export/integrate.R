# ---- Integrating over group effects ----

# Each row's combination of some columns, numbered as they first appear.
group_numbers <- function(by) {
  keys <- do.call(paste, unname(lapply(by, function(column) match(column, unique(column)))))
  match(keys, unique(keys))
}

# A group's effects are `recorded$root` times standard normals. `z` has a column for each effect,
# which adds to one of the model's `predictors`. `by` holds the grouping columns, and `row` the
# rows of the data file.
group_term <- function(recorded, by, z, predictors, row = seq_len(nrow(by))) {
  group <- group_numbers(by)
  slots <- recorded$slots[row]
  effects <- filled(recorded$effects[, slots[!duplicated(group)], drop = FALSE])
  list(
    group = group, z = filled(z), predictors = predictors, root = recorded$root,
    start = c(MASS::ginv(recorded$root, 1e-14) %*% effects), unknown = is.na(slots)
  )
}

# The sparse map from a term's normals, group by group, to the predictors, one under another.
normals_to_predictors <- function(term, width) {
  n <- length(term$group)
  entries <- which(term$root != 0, arr.ind = TRUE)
  Matrix::sparseMatrix(
    i = c(outer(seq_len(n), (term$predictors[entries[, 1]] - 1) * n, "+")),
    j = c(outer((term$group - 1) * ncol(term$root), entries[, 2], "+")),
    x = c(term$z[, entries[, 1]]) * rep(term$root[entries], each = n),
    dims = c(n * width, length(term$start))
  )
}

# The log-likelihood of one part of a model, with its predictors `a` and `b` moved by `step`.
nudged <- function(part, eta, step, a, b = NULL) {
  eta <- eta[, part$span, drop = FALSE]
  eta[, c(a, b)] <- eta[, c(a, b)] + step
  part$loglik(eta)
}

row_scores <- function(model, eta) {
  unlist(lapply(model$parts, function(part) {
    lapply(seq_along(part$span), function(a) {
      (nudged(part, eta, 1e-4, a) - nudged(part, eta, -1e-4, a)) / 2e-4
    })
  }))
}

# Minus the second derivatives, as a sparse matrix; or, as in glmer, their `expected` values.
row_information <- function(model, eta, expected = FALSE) {
  n <- nrow(eta)
  Matrix::bdiag(lapply(model$parts, function(part) {
    if (expected && !is.null(part$information)) {
      return(Matrix::Diagonal(x = c(part$information(eta[, part$span]))))
    }
    level <- nudged(part, eta, 0, 1)
    bend <- function(...) {
      (2 * level - nudged(part, eta, 1e-3, ...) - nudged(part, eta, -1e-3, ...)) / 1e-6
    }
    alone <- lapply(seq_along(part$span), bend)
    pairs <- which(upper.tri(diag(length(alone)), diag = TRUE), arr.ind = TRUE)
    values <- Map(function(a, b) {
      if (a == b) alone[[a]] else (bend(a, b) - alone[[a]] - alone[[b]]) / 2
    }, pairs[, 1], pairs[, 2])
    places <- function(side) c(outer(seq_len(n), (pairs[, side] - 1) * n, "+"))
    Matrix::sparseMatrix(places(1), places(2), x = unlist(values), symmetric = TRUE)
  }))
}

normals_precision <- function(map, information) {
  Matrix::forceSymmetric(Matrix::crossprod(map, information %*% map) + Matrix::Diagonal(ncol(map)))
}

# Newton's method, from `u`. Under heavy tails there may be other modes, far from there.
likeliest_normals <- function(model, map, eta_at, u) {
  height <- function(u) sum(model$loglik(eta_at(u))) - sum(u^2) / 2
  for (round in 1:100) {
    eta <- eta_at(u)
    gradient <- as.vector(Matrix::crossprod(map, row_scores(model, eta))) - u
    precision <- normals_precision(map, row_information(model, eta))
    step <- as.vector(Matrix::solve(precision, gradient))
    if (!all(is.finite(step))) break
    if (sum(step * gradient) < 0) step <- -step
    floor <- height(u) - 1e-10 * abs(height(u))
    while (!isTRUE(height(u + step) >= floor) && max(abs(step)) > 1e-9) step <- step / 2
    u <- u + step
    if (max(abs(step)) < 1e-6) break
  }
  u
}

# The product of Gauss-Hermite rules. `logs` are those of the weights over the normal's density.
hermite_rule <- function(nodes, axes) {
  jacobi <- diag(0, nodes)
  jacobi[row(jacobi) == col(jacobi) + 1] <- sqrt(seq_len(nodes - 1))
  line <- eigen(jacobi, symmetric = TRUE)$values
  # The far weights are too small to be read from the eigenvectors, so use the polynomials.
  before <- 0
  current <- rep(1, nodes)
  for (degree in seq_len(nodes - 1)) {
    following <- (line * current - sqrt(degree - 1) * before) / sqrt(degree)
    before <- current
    current <- following
  }
  logs <- line^2 / 2 - log(nodes * current^2)
  places <- arrayInd(seq_len(nodes^axes), rep(nodes, max(axes, 1)))[, seq_len(axes), drop = FALSE]
  list(
    points = array(line[places], dim(places)), logs = rowSums(array(logs[places], dim(places)))
  )
}

log_row_sums <- function(logs) {
  logs[is.na(logs)] <- -Inf
  top <- pmax(logs[cbind(seq_len(nrow(logs)), max.col(logs, "first"))], -1e300)
  top + log(rowSums(exp(logs - top)))
}

# For one term, or one within another: a function that gives each outermost group's log-integral
# by so many `nodes` for each effect, less the log-determinant. The `centre` of each outer group's
# nodes is in standard units, and the function also returns a better one. Any normals in `mode`
# beyond those of the `terms` stay where they are.
quadrature <- function(model, terms, eta_at, mode, precision) {
  factor <- Matrix::chol(precision)
  inner <- terms[[1]]
  is_inner <- seq_along(mode) <= length(inner$start)
  axes <- c(ncol(inner$root), if (length(terms) > 1) ncol(terms[[2]]$root) else 0)
  is_outer <- !is_inner & seq_along(mode) <= sum(lengths(lapply(terms, `[[`, "start")))
  parent <- terms[[length(terms)]]$group[!duplicated(inner$group)]
  half_squares <- function(u, axes) if (axes) colSums(matrix(u, axes)^2) / 2 else 0
  function(nodes, centre = 0) {
    rules <- lapply(axes, hermite_rule, nodes = nodes)
    by_outer_node <- vapply(seq_along(rules[[2]]$logs), function(j) {
      outer_point <- rep_len(rules[[2]]$points[j, ], sum(is_outer)) + centre
      at <- function(point) {
        standard <- replace(replace(0 * mode, is_inner, point), is_outer, outer_point)
        mode + as.vector(Matrix::solve(factor, standard))
      }
      logs <- vapply(seq_along(rules[[1]]$logs), function(i) {
        u <- at(rules[[1]]$points[i, ])
        totals <- rowsum(model$loglik(eta_at(u)), inner$group)
        c(totals) - half_squares(u[is_inner], axes[1]) + rules[[1]]$logs[i]
      }, double(length(parent)))
      totals <- rowsum(log_row_sums(matrix(logs, length(parent))), parent)
      c(totals) - half_squares(at(0)[is_outer], axes[2]) + rules[[2]]$logs[j]
    }, double(max(parent)))
    by_outer_node <- matrix(by_outer_node, max(parent))
    logs <- log_row_sums(by_outer_node)
    list(logs = logs, centre = centre + c(t(exp(by_outer_node - logs) %*% rules[[2]]$points)))
  }
}

# The log-integral, and how far from it Python's may be. Its nodes are ours only where a group has
# one effect and their number was given. Otherwise each side has an error, which is measured here.
by_quadrature <- function(integral, terms, nodes, size) {
  axes <- sum(vapply(terms, function(term) ncol(term$root), 0))
  if (axes == 1 && !is.na(nodes)) {
    return(list(value = sum(integral(nodes)$logs), slack = 0))
  }
  affordable <- if (axes == 1) 61 else min(15, floor(min(1000, 5e7 / size)^(1 / axes)))
  if (affordable < 5) {
    why <- sprintf("quadrature over %d effects would take too long", axes)
    return(list(value = NA, slack = 0, unchecked = c("log-likelihood" = why)))
  }
  # With many inner groups, the joint mode lies away from the outer group's own.
  centre <- 0
  for (round in seq_len(10 * (length(terms) - 1))) {
    before <- centre
    centre <- integral(3, centre)$centre
    if (max(abs(centre - before)) < 0.2) break
  }
  best <- integral(affordable, centre)$logs
  error_of <- function(nodes) sum(abs(integral(nodes, centre)$logs - best))
  slack <- if (axes == 1) {
    error_of(25) + 0.02 * error_of(1)
  } else {
    fewer <- max(1, min(nodes, affordable) - 2, na.rm = TRUE)
    error_of(affordable - 2) + 2 * error_of(fewer)
  }
  list(value = sum(best), slack = slack)
}

# The marginal log-likelihood, and the predictors at the likeliest effects. Beliefs about particular
# groups have `moved` Python's effects from those, and then the predictors are at Python's.
integrated <- function(model, terms, nodes, moved, held) {
  map <- do.call(cbind, lapply(terms, normals_to_predictors, width = ncol(model$eta)))
  eta_at <- function(u) model$eta + as.vector(map %*% u)
  mode <- start <- unlist(lapply(terms, `[[`, "start"))
  is_first <- seq_along(start) <= length(terms[[1]]$start)
  # Quadrature over the first term moves the others' effects, which are therefore Python's.
  is_free <- is_first | nodes %in% 1
  mode[is_free] <- likeliest_normals(
    model, map[, is_free, drop = FALSE], function(u) eta_at(replace(start, is_free, u)),
    start[is_free]
  )
  precision <- normals_precision(map, row_information(model, eta_at(mode), expected = TRUE))
  with_nodes <- terms[seq_len(length(terms) - held)]
  is_held <- seq_along(mode) > sum(lengths(lapply(with_nodes, `[[`, "start")))
  found <- if (nodes %in% 1) {
    list(value = sum(model$loglik(eta_at(mode))) - sum(mode^2) / 2, slack = 0)
  } else if (held && moved) {
    list(value = NA, slack = 0, unchecked = c("log-likelihood" = "beliefs moved crossed effects"))
  } else {
    integral <- quadrature(model, with_nodes, eta_at, mode, precision)
    by_quadrature(integral, with_nodes, nodes, length(model$eta))
  }
  list(
    eta = eta_at(if (moved) start else mode), slack = found$slack, unchecked = found$unchecked,
    loglik = found$value - (sum(mode[is_held]^2) + c(Matrix::determinant(precision)$modulus)) / 2,
    unknown = Reduce(`|`, lapply(terms, `[[`, "unknown"))
  )
}
