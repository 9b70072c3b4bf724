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
