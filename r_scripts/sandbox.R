# What a formula may call. Nothing is evaluated until its syntax tree has passed
# check_syntax(), and then only in an environment that holds these functions alone.

formula_operators <- c("+", "-", "*", "/", "^", ":", "%in%", "(")

plain_functions <- c(
  setdiff(formula_operators, ":"), "%%", "%/%", "==", "!=", "<", "<=", ">", ">=", "!", "&", "|",
  "I", "c", "cbind", "list", "ifelse", "is.na", "xor", "pmin", "pmax",
  "abs", "sign", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10",
  "floor", "ceiling", "round", "signif", "trunc",
  "sin", "cos", "tan", "sinpi", "cospi", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh",
  "as.numeric", "as.double", "as.integer", "as.logical", "as.character"
)

# These reduce a column to a constant, which is frozen at its training value.
summary_functions <- c("mean", "median", "sd", "var", "min", "max", "range", "sum", "quantile")

# These learn a basis from a column, and R knows how to replay it.
basis_functions <- c("scale", "poly", "ns", "bs")

factor_functions <- c("factor", "as.factor", "ordered", "interaction")

allowed_functions <- c(
  plain_functions, summary_functions, basis_functions, factor_functions,
  ":", "cut", "relevel", "offset", "plogis", "qlogis", "pnorm", "qnorm", "qt", "known_levels"
)

new_sandbox <- function(limits) {
  own <- list(
    `:` = function(from, to) {
      if (abs(to[1] - from[1]) > limits$columns) stop("limit: the range is too long")
      from:to
    },
    cut = function(x, breaks, ...) {
      if (length(breaks) == 1) {
        stop("the breaks would move with the data; list them, as in cut(x, c(0, 10, 20))")
      }
      cut(x, breaks, ...)
    },
    relevel = function(x, ref) {
      stats::relevel(factor(x, levels(as.factor(x)), ordered = FALSE), ref)
    },
    # Stands in for factor(x, levels) in frozen code, where a new level must not turn into NA.
    known_levels = function(x, levels) {
      unseen <- setdiff(as.character(x[!is.na(x)]), levels)
      if (length(unseen)) stop("the level '", unseen[1], "' was not in the training data")
      factor(x, levels)
    },
    poly = function(x, ..., degree = 1) {
      others <- list(...)
      inputs <- NCOL(x)
      for (other in others[!nzchar(names2(others))]) {
        if (length(other) == 1) degree <- other else inputs <- inputs + 1
      }
      check_basis_size((degree + 1)^inputs - 1, limits)
      stats::poly(x, ..., degree = degree)
    },
    ns = function(x, df = NULL, ...) {
      check_basis_size(df, limits)
      splines::ns(x, df, ...)
    },
    bs = function(x, df = NULL, knots = NULL, degree = 3, ...) {
      check_basis_size(c(df, degree), limits)
      splines::bs(x, df, knots, degree, ...)
    }
  )
  stock <- mget(setdiff(allowed_functions, names(own)), asNamespace("stats"), inherits = TRUE)
  list2env(c(own, stock), parent = emptyenv())
}

names2 <- function(x) if (is.null(names(x))) character(length(x)) else names(x)

check_basis_size <- function(size, limits) {
  if (any(size > limits$basis)) stop("limit: a basis is limited to ", limits$basis, " columns")
}

function_name <- function(call) if (is.symbol(call[[1]])) as.character(call[[1]]) else ""

is_call_to <- function(x, names) is.call(x) && function_name(x) %in% names

# Walks without recursion, since a sum of a thousand terms is a thousand calls deep.
check_syntax <- function(expression, limits) {
  pending <- list(list(node = expression, depth = 0))
  while (length(pending)) {
    item <- pending[[length(pending)]]
    pending[[length(pending)]] <- NULL
    node <- item$node
    if (!is.call(node)) next
    name <- function_name(node)
    if (!name %in% c(allowed_functions, "||")) {
      stop("it calls ", deparse1(node[[1]]), "(), which is not allowed")
    }
    if (item$depth > limits$depth) {
      stop("limit: its calls are nested more than ", limits$depth, " deep")
    }
    for (i in seq_along(node)[-1]) {
      if (!is.call(node[[i]])) next
      continues_sum <- i == 2 && length(node) == 3 && name %in% c("+", "-")
      pending[[length(pending) + 1]] <- list(node = node[[i]], depth = item$depth + !continues_sum)
    }
  }
}

parse_one <- function(text) {
  parsed <- parse(text = text, keep.source = FALSE, encoding = "UTF-8")
  if (length(parsed) != 1) {
    stop("it must be one expression; end a line with + to continue it")
  }
  parsed[[1]]
}
