# What stock R makes of a formula: its matrix on the training rows `d`, and on the rows `new`.

library(splines)
rescale <- arm::rescale

# R replays only an outermost basis, and no summary. This replays them all, innermost first.
replayed <- function(call, d) {
  if (!is.call(call) || !length(all.vars(call))) {
    return(call)
  }
  for (i in seq_along(call)[-1]) if (is.call(call[[i]])) call[[i]] <- replayed(call[[i]], d)
  name <- sub(".*::", "", deparse(call[[1]]))
  if (name %in% c("mean", "median", "sd", "var", "min", "max", "range", "sum", "quantile")) {
    return(unname(eval(call, d)))
  }
  if (name == "rescale") {
    x <- if (is.numeric(eval(call[[2]], d))) call[[2]] else bquote(as.numeric(factor(.(call[[2]]))))
    line <- unname(coef(lm(eval(call, d) ~ eval(x, d))))
    return(bquote(.(line[1]) + .(line[2]) * .(x)))
  }
  if (name == "poly") {
    call$simple <- NULL
    if (NCOL(eval(call[[2]], d)) == 1) call[[2]] <- call("as.vector", call[[2]])
  }
  if (name == "scale") call <- match.call(scale, call)
  if (name %in% c("poly", "scale", "ns", "bs")) makepredictcall(eval(call, d), call) else call
}

# The matrix, with the sum of any offsets as a last column.
matrix_of <- function(terms, frame) {
  coded <- names(frame)[vapply(frame, is.factor, TRUE)]
  contrasts <- ifelse(grepl("^(as[.])?ordered[(]", coded), "contr.poly", "contr.treatment")
  x <- model.matrix(terms, frame, if (length(coded)) as.list(setNames(contrasts, coded)))
  offset <- model.offset(frame)
  cbind(x, offset = if (is.null(offset)) 0 else as.vector(offset))
}

reference <- function(formula, d, new, keep_order) {
  terms <- delete.response(terms(as.formula(formula), data = d, keep.order = keep_order))
  frame <- model.frame(terms, d, na.action = na.pass)
  # logitree keeps a row whose only missing value is in a variable that no term uses.
  in_terms <- if (length(attr(terms, "factors"))) rowSums(attr(terms, "factors")) > 0 else FALSE
  used <- in_terms | seq_along(frame) %in% attr(terms, "offset")
  is_complete <- function(frame) !rowSums(cbind(0, is.na(frame[used])))
  fitted <- is_complete(frame)

  attr(terms, "predvars") <- replayed(attr(terms, "variables"), d)
  both <- model.frame(terms, rbind(d, new), na.action = na.pass)
  later <- both[-seq_len(nrow(d)), , drop = FALSE]
  frame <- frame[fitted, , drop = FALSE]
  for (i in seq_along(frame)) {
    if (!used[i]) {
      # Its values play no part, but its kind can: R still asks a factor for two levels.
      frame[[i]] <- double(nrow(frame))
      later[[i]] <- double(nrow(later))
    } else if (is.factor(frame[[i]]) || is.character(frame[[i]])) {
      frame[[i]] <- factor(frame[[i]])
      later[[i]] <- factor(later[[i]], levels(frame[[i]]))
    }
  }
  known <- is_complete(later)
  list(
    training = matrix_of(terms, frame),
    new = if (any(known)) matrix_of(terms, later[known, , drop = FALSE]),
    known = as.double(known)
  )
}
