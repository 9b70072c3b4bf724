# ---- Comparing with Python ----

# The largest difference, relative to `size` where that is above one.
difference <- function(ours, theirs, size = 1) {
  if (length(ours) != length(theirs)) {
    return(Inf)
  }
  # NA marks a row that R does not predict; NaN, a failure.
  left_out <- is.na(ours) & !is.nan(ours)
  max(0, (abs(ours - theirs) / pmax(1, abs(size)))[!left_out])
}

# `kept` picks out one row for each of the data file's, where rows have been repeated.
compare <- function(stages, predictions, python, kept = seq_len(nrow(predictions))) {
  decoding <- attr(predictions, "tolerance")
  predictions <- predictions[kept, , drop = FALSE]
  line <- function(stage, quantity, difference, tolerance, note = "") {
    data.frame(stage, quantity, difference, tolerance, note)
  }
  table <- NULL
  columns <- 0
  for (i in seq_along(stages)) {
    own <- stages[[i]]
    recorded <- python$stages[[i]]
    columns <- max(columns) + seq_len(ncol(own$p))
    p <- python$stage_predictions[, columns]
    found <- c(
      coefficients = difference(own$coef, recorded$coef, recorded$se),
      errors = difference(own$se, recorded$se, recorded$se),
      "log-likelihood" = difference(own$loglik, recorded$loglik, recorded$loglik),
      predictions = difference(own$p[kept, ], p, p)
    )
    if (!is.null(recorded$terms) && !identical(own$terms, recorded$terms)) {
      found["coefficients"] <- Inf
    }
    if (recorded$sandwich) own$unchecked["errors"] <- "they are sandwich errors"
    notes <- setNames(character(4), names(found))
    notes[names(own$unchecked)] <- paste("not checked:", own$unchecked)
    found[nzchar(notes)] <- NA
    table <- rbind(table, line(i, names(found), found, own$tolerance, notes))
  }
  if (length(stages) > 1) {
    found <- difference(predictions, python$predictions)
    table <- rbind(table, line(0, "predictions", found, max(table$tolerance, decoding)))
  }
  table$ok <- nzchar(table$note) | (table$difference <= table$tolerance) %in% TRUE
  report(table, python)
}

report <- function(table, python) {
  packages <- intersect(c("arm", "MASS", "nnet", "lme4"), loadedNamespaces())
  versions <- c(R = as.character(getRversion()), vapply(packages, function(package) {
    packageDescription(package, fields = "Version")
  }, ""))
  # lt.verify() asks for the table in files.
  folder <- Sys.getenv("LOGITREE_REPORT")
  if (nzchar(folder)) {
    write.csv(table, file.path(folder, "table.csv"), row.names = FALSE)
    writeLines(paste(names(versions), versions), file.path(folder, "versions.txt"))
  }
  table$stage <- c("all", vapply(python$stages, function(stage) stage$name, ""))[table$stage + 1]
  print(table[names(table) != "note" | any(nzchar(table$note))], row.names = FALSE, digits = 2)
  cat("\nHere:    ", toString(paste(names(versions), versions)), "\n")
  cat("Recorded:", toString(paste(names(python$versions), python$versions)), "\n")
  if (!all(table$ok)) stop("R and Python differ.", call. = FALSE)
  cat("R and Python agree.\n")
}
