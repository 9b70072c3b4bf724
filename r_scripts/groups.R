# lme4's group terms in a formula: (1 + x | g), (x || g) and (1 | a/b).

# The right side without its group terms, and those terms.
split_group_terms <- function(right) {
  if (!any(c("|", "||") %in% all.names(right))) {
    return(list(fixed = right, bars = list()))
  }
  pieces <- signed_pieces(right)
  is_bar <- vapply(pieces, function(piece) is_call_to(piece$node, c("|", "||")), TRUE)
  nodes <- lapply(pieces, function(piece) piece$node)
  added <- vapply(pieces, function(piece) piece$sign == "+", TRUE)
  # As in update(), "- (1 | g)" takes away a term that a dot brought in.
  bars <- setdiff(nodes[is_bar & added], nodes[is_bar & !added])
  fixed <- 1
  for (piece in pieces[!is_bar]) fixed <- call(piece$sign, fixed, piece$node)
  list(fixed = fixed, bars = bars)
}

# The parts of a sum, looking inside any parentheses that hold a group term.
signed_pieces <- function(node, sign = "+", enclosed = FALSE) {
  pieces <- list()
  while (is_call_to(node, c("+", "-")) && length(node) == 3) {
    pieces <- c(signed_pieces(node[[3]], function_name(node)), pieces)
    node <- node[[2]]
    enclosed <- FALSE
  }
  if (is_call_to(node, "(") && any(c("|", "||") %in% all.names(node))) {
    return(c(signed_pieces(node[[2]], sign, enclosed = TRUE), pieces))
  }
  if (is_call_to(node, c("|", "||")) && !enclosed) count_product(node)
  c(list(list(node = node, sign = sign)), pieces)
}

# One entry for each grouping factor and each set of effects that are correlated within it.
describe_group_term <- function(bar, limits) {
  if ("." %in% all.vars(bar)) stop("a group term cannot hold a dot")
  effects <- list(describe_terms(bar[[2]], character(), FALSE, limits))
  if (length(effects[[1]]$offsets)) stop("a group term cannot hold an offset")
  if (function_name(bar) == "||") {
    sides <- c(if (effects[[1]]$intercept) "1", sprintf("0 + %s", effects[[1]]$labels))
    effects <- lapply(lapply(sides, parse_one), describe_terms, character(), FALSE, limits)
  }
  entries <- list()
  for (columns in grouping_factors(bar[[3]])) {
    for (own in effects) entries <- c(entries, list(list(columns = columns, effects = own)))
  }
  entries
}

# The columns whose combinations make each factor. As in lme4, a/b is a, and then b:a.
grouping_factors <- function(node) {
  if (is.symbol(node)) {
    return(list(as.character(node)))
  }
  if (is_call_to(node, c("(", "factor", "as.factor")) && length(node) == 2) {
    return(grouping_factors(node[[2]]))
  }
  if (is_call_to(node, c(":", "/"))) {
    outer <- grouping_factors(node[[2]])
    inner <- grouping_factors(node[[3]])
    if (function_name(node) == "/") {
      return(c(outer, lapply(inner, c, outer[[length(outer)]])))
    }
    if (length(outer) == 1 && length(inner) == 1) {
      return(list(c(outer[[1]], inner[[1]])))
    }
  }
  stop("groups are given by columns, as in g, a:b or a/b, and not by ", deparse1(node))
}
