# Read a formula: its response, variables and terms, by R's own rules. No data is involved.

# `columns` are the names that a dot stands for. In a stage's own formula it
# stands instead for the right side of `parent`, as in update().
parse_formula <- function(text, columns, parent, keep_order, limits) {
  formula <- parse_one(text)
  if (!is_call_to(formula, "~")) stop("it has no ~")
  for (side in as.list(formula)[-1]) check_syntax(side, limits)
  response <- if (length(formula) == 3) formula[[2]]
  right <- formula[[length(formula)]]
  if (!is.null(parent)) {
    parent <- parse_one(parent)
    right <- do.call(substitute, list(right, list(. = call("(", parent[[3]]))))
    columns <- setdiff(columns, all.vars(parent[[2]]))
  }
  parts <- split_group_terms(right)
  groups <- unlist(lapply(parts$bars, describe_group_term, limits), recursive = FALSE)
  grouping <- unlist(lapply(groups, function(group) group$columns))
  columns <- setdiff(columns, c(all.vars(response), grouping))
  described <- describe_terms(parts$fixed, columns, keep_order, limits)
  c(described, list(groups = as.list(groups), response = describe_response(response)))
}

describe_terms <- function(right, columns, keep_order, limits) {
  if (count_terms(right, length(columns)) > limits$columns) {
    stop("limit: it expands to more than ", limits$columns, " terms")
  }
  check_names(all.vars(right), columns)
  names_only <- structure(
    rep(list(double()), length(columns)),
    names = columns, class = "data.frame", row.names = integer()
  )
  formula <- structure(call("~", right), class = "formula", .Environment = emptyenv())
  terms <- stats::terms.formula(formula, data = names_only, keep.order = keep_order)
  codes <- attr(terms, "factors")
  list(
    variables = lapply(as.list(attr(terms, "variables"))[-1], describe_variable),
    labels = attr(terms, "term.labels"),
    # For each variable and term: 0 if absent, 1 if coded by contrasts, 2 if by every level.
    codes = if (length(codes)) codes,
    offsets = as.double(attr(terms, "offset")),
    intercept = attr(terms, "intercept")
  )
}

check_names <- function(used, columns) {
  if ("." %in% used) {
    if (!length(columns)) stop("there are no other columns for the dot to stand for")
    if (!all(nzchar(columns))) stop("the dot would include a column that has no name")
    used <- c(used, columns)
  }
  reserved <- grep("^[.][.]([.]|[0-9]+)$", used, value = TRUE)
  if (length(reserved)) stop("R reserves the name ", reserved[1], ", so rename that column")
}

describe_variable <- function(expression) {
  label <- deparse1(expression, backtick = TRUE)
  if (is_call_to(expression, "offset") && length(expression) == 2) expression <- expression[[2]]
  list(
    label = label,
    code = if (!is.symbol(expression)) exact_text(expression),
    inputs = all.vars(expression)
  )
}

describe_response <- function(response) {
  if (is.null(response)) {
    return(NULL)
  }
  counts <- is_call_to(response, "cbind")
  parts <- if (counts) as.list(response)[-1] else list(response)
  shown <- vapply(parts, deparse1, "", backtick = FALSE)
  list(
    label = deparse1(response, backtick = FALSE),
    code = deparse1(response, backtick = TRUE),
    parts = lapply(unname(parts), describe_variable),
    names = if (counts) ifelse(nzchar(names2(parts)), names2(parts), shown)
  )
}

# Text that parses back to the same expression, to the last bit of each number.
exact_text <- function(expression) {
  control <- c("keepNA", "keepInteger", "niceNames", "hexNumeric")
  deparse1(expression, backtick = TRUE, control = control)
}

# An upper bound on the number of terms, found before R spends hours expanding them.
count_terms <- function(node, dot) {
  total <- 0
  while (is_call_to(node, c("+", "-")) && length(node) == 3) {
    added <- count_terms(node[[3]], dot)
    if (function_name(node) == "+") total <- total + added
    node <- node[[2]]
  }
  total + count_product(node, dot)
}

count_product <- function(node, dot) {
  if (is_call_to(node, c("|", "||"))) {
    stop("a group term goes in parentheses of its own, as in + (", deparse1(node), ")")
  }
  if (!is_call_to(node, formula_operators)) {
    return(if (identical(node, quote(.))) dot else 1)
  }
  left <- count_terms(node[[2]], dot)
  if (length(node) == 2) {
    return(left)
  }
  if (function_name(node) == "^") {
    return(count_power(node, left))
  }
  right <- count_terms(node[[3]], dot)
  switch(function_name(node),
    "*" = left + right + left * right,
    ":" = left * right,
    left + right
  )
}

count_power <- function(node, base_terms) {
  power <- node[[3]]
  if (base_terms == 1) {
    stop(
      "in a formula, ", deparse1(node), " means just ", deparse1(node[[2]]),
      "; write I(", deparse1(node), ") for a power"
    )
  }
  if (!is.numeric(power) || !isTRUE(power >= 2 && power <= 100)) {
    stop("the power in ", deparse1(node), " must be a number from 2 to 100")
  }
  sum(choose(base_terms, seq_len(power)))
}
