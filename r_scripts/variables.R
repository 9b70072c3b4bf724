# Evaluate the variables of a formula that are more than a column's name.

# `inputs` describes the columns. With `times`, each variable is first frozen, on rows
# repeated that often, so that its code gives the same value for a row in any company.
evaluate_variables <- function(codes, inputs, times, limits) {
  sandbox <- new_sandbox(limits)
  columns <- restore_columns(inputs)
  lapply(codes, function(code) {
    expression <- parse_one(code)
    check_syntax(expression, limits)
    own <- columns[all.vars(expression)]
    with_conditions(evaluate_variable(expression, own, times, sandbox))
  })
}

evaluate_variable <- function(expression, columns, times, sandbox) {
  if (!is.null(times)) expression <- freeze(expression, columns, times, sandbox, top = TRUE)
  value <- evaluate_rows(expression, columns, sandbox)
  if (!is.null(times)) check_rows_stand_alone(expression, value, columns, sandbox)
  c(describe_column(value), list(code = exact_text(expression)))
}

evaluate_rows <- function(expression, columns, sandbox) {
  # poly() takes a lone value for a degree, so one row is evaluated as two.
  if (length(columns[[1]]) == 1) {
    return(one_row(evaluate_rows(expression, lapply(columns, rep, 2), sandbox), 1))
  }
  value <- eval(expression, columns, sandbox)
  if (NROW(value) != length(columns[[1]])) stop("it does not give one value for each row")
  value
}

one_row <- function(value, i) if (is.matrix(value)) value[i, , drop = FALSE] else value[i]

# Catches what freezing cannot mend, such as x == c("a", "b") written for x %in% c("a", "b").
check_rows_stand_alone <- function(expression, value, columns, sandbox) {
  if (!any(c("c", ":", "%in%", summary_functions) %in% all.names(expression))) {
    return()
  }
  for (i in unique(c(seq_len(min(NROW(value), 12)), NROW(value)))) {
    alone <- tryCatch(
      suppressWarnings(evaluate_rows(expression, lapply(columns, `[`, i), sandbox)),
      error = function(e) NULL
    )
    if (!isTRUE(all.equal(as.vector(alone), as.vector(one_row(value, i))))) {
      stop("a row's value depends on the other rows or on its place among them")
    }
  }
}

# Replace whatever depends on other rows by its training value, innermost call first.
freeze <- function(call, columns, times, sandbox, top = FALSE) {
  learning <- c(summary_functions, basis_functions, factor_functions, "relevel")
  if (!is.call(call) || !any(all.names(call) %in% learning) || !length(all.vars(call))) {
    return(call)
  }
  for (i in seq_along(call)[-1]) {
    if (is.call(call[[i]])) call[[i]] <- freeze(call[[i]], columns, times, sandbox)
  }
  name <- function_name(call)
  if (name %in% summary_functions) {
    return(unname(eval(call, training_rows(call, columns, times, sandbox), sandbox)))
  }
  if (name %in% basis_functions) {
    return(freeze_basis(call, eval(call, training_rows(call, columns, times, sandbox), sandbox)))
  }
  if (name == "relevel") {
    call <- match.call(sandbox$relevel, call)
    call$x <- freeze_levels(call$x, columns, sandbox)
  }
  if (name %in% c("factor", "ordered")) {
    call <- match.call(factor, call)
    if (!is.null(call$labels) && is.null(call$levels)) {
      call$x <- freeze_levels(call$x, columns, sandbox)
      call$levels <- call$x[[3]]
    }
  }
  # Python matches the levels of an outermost factor by label.
  if (name %in% factor_functions && !top) call <- freeze_levels(call, columns, sandbox)
  call
}

freeze_levels <- function(call, columns, sandbox) {
  if (is_call_to(call, "known_levels")) {
    return(call)
  }
  call("known_levels", call, levels(as.factor(eval(call, columns, sandbox))))
}

freeze_basis <- function(call, value) {
  if (function_name(call) == "scale") {
    call <- match.call(scale, call)
    for (part in c("center", "scale")) {
      learned <- attr(value, paste0("scaled:", part))
      call[[part]] <- if (is.null(learned)) FALSE else unname(learned)
    }
  } else if (function_name(call) == "poly") {
    if (!is.null(attr(value, "coefs"))) call$coefs <- attr(value, "coefs")
  } else {
    call <- match.call(getExportedValue("splines", function_name(call)), call)[1:2]
    kept <- c(if (function_name(call) == "bs") "degree", "knots", "Boundary.knots", "intercept")
    for (part in kept) call[[part]] <- unname(attr(value, part))
    if (!length(call$knots)) call$knots <- NULL
  }
  call
}

# The columns, each row repeated `times` times, without rows where an argument is missing.
training_rows <- function(call, columns, times, sandbox) {
  for (argument in as.list(call)[-1]) {
    if (!length(all.vars(argument))) next
    value <- suppressWarnings(eval(argument, columns, sandbox))
    if (NROW(value) == length(times)) times <- times * stats::complete.cases(value)
  }
  rows <- rep.int(seq_along(times), times)
  lapply(columns[all.vars(call)], function(column) column[rows])
}

polynomial_contrasts <- function(levels) {
  contrasts <- stats::contr.poly(levels)
  list(values = contrasts, names = colnames(contrasts))
}
