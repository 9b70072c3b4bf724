# ---- Comparing with Python ----

# NA marks a value that R does not predict; NaN, a failure.
left_out <- function(values) is.na(values) & !is.nan(values)

# The largest difference, relative to `size` where that is above one.
difference <- function(ours, theirs, size = 1) {
  if (length(ours) != length(theirs)) {
    return(Inf)
  }
  max(0, (abs(ours - theirs) / pmax(1, abs(size)))[!left_out(ours)])
}

checked <- function(stage, quantity, difference, tolerance, note = "") {
  data.frame(stage, quantity, difference, tolerance, ok = isTRUE(difference <= tolerance), note)
}

not_checked <- function(stage, quantity, why) {
  note <- paste("not checked:", why)
  data.frame(stage, quantity, difference = NA, tolerance = NA, ok = NA, note)
}

compare_values <- function(stage, quantity, ours, theirs, size, tolerance, note = NULL) {
  missing <- left_out(ours)
  if (length(ours) && all(missing)) {
    return(not_checked(stage, quantity, "R gave no value"))
  }
  if (any(missing)) note <- c(note, sprintf("%d of %d values", sum(!missing), length(missing)))
  checked(stage, quantity, difference(ours, theirs, size), tolerance, toString(note))
}

compare_quantity <- function(stage, refitted, quantity, ours, theirs, size,
                             tolerance = refitted$tolerance, note = NULL) {
  if (quantity %in% names(refitted$unchecked)) {
    return(not_checked(stage, quantity, refitted$unchecked[[quantity]]))
  }
  if (quantity %in% refitted$at_recorded) note <- c("at the estimates from Python", note)
  compare_values(stage, quantity, ours, theirs, size, tolerance, note)
}

# The total over some stages. Their `slack` is the error that quadrature may leave in it.
compare_loglik <- function(stage, refitted, recorded) {
  field <- function(name) unlist(lapply(refitted, `[[`, name))
  slack <- sum(field("slack"))
  tolerance <- field("loglik_tolerance")
  if (is.null(tolerance)) tolerance <- max(field("tolerance"))
  together <- list(unchecked = field("unchecked"), at_recorded = field("at_recorded"))
  compare_quantity(
    stage, together, "log-likelihood", sum(field("loglik")), recorded, recorded,
    tolerance + slack / max(1, abs(recorded)), if (slack > 0) "within the quadrature's error"
  )
}

# Each side lists the group terms in its own order, so the variances and covariances are sorted.
compare_scales <- function(stage, refitted, recorded) {
  if (is.null(refitted$covariances)) {
    return(not_checked(stage, "group scales", "except through the log-likelihood and predictions"))
  }
  entries <- function(blocks) sort(unlist(lapply(blocks, function(v) v[lower.tri(v, TRUE)])))
  theirs <- entries(lapply(recorded$groups, `[[`, "covariance"))
  # A variance's relative error is twice its root's.
  tolerance <- 2 * refitted$tolerance
  compare_values(stage, "group scales", entries(refitted$covariances), theirs, theirs, tolerance)
}

# Stages that are `tied` have no log-likelihood of their own.
compare_stage <- function(stage, refitted, recorded, recorded_p, tied) {
  if (!is.null(recorded$other_errors)) refitted$unchecked["errors"] <- recorded$other_errors
  if (isTRUE(refitted$has_rough_errors) && !"errors" %in% names(refitted$unchecked)) {
    differ <- difference(refitted$se, recorded$se, recorded$se) > refitted$tolerance
    if (differ && all(abs(refitted$se / recorded$se - 1) < 0.2)) refitted$unchecked <- rough_hessian
  }
  line <- function(...) compare_quantity(stage, refitted, ...)
  p_tolerance <- min(refitted$tolerance, refitted$p_tolerance)
  same_terms <- is.null(recorded$terms) || identical(refitted$terms, recorded$terms)
  rbind(
    line("coefficients", if (same_terms) refitted$coef else Inf, recorded$coef, recorded$se),
    line("errors", refitted$se, recorded$se, recorded$se),
    if (!tied) compare_loglik(stage, list(refitted), recorded$loglik),
    line("predictions", refitted$p, recorded_p, recorded_p, p_tolerance),
    if (length(recorded$groups)) compare_scales(stage, refitted, recorded)
  )
}

# `kept` picks out one row for each of the data file's, where rows have been repeated.
compare <- function(stages, predictions, python, kept = seq_len(nrow(predictions))) {
  table <- NULL
  columns <- 0
  for (i in seq_along(stages)) {
    refitted <- stages[[i]]
    columns <- max(columns) + seq_len(ncol(refitted$p))
    refitted$p <- refitted$p[kept, ]
    recorded_p <- python$stage_predictions[, columns]
    table <- rbind(table, compare_stage(i, refitted, python$stages[[i]], recorded_p, python$tied))
  }
  if (python$tied) table <- rbind(compare_loglik(0, stages, python$loglik), table)
  if (length(stages) > 1) {
    tolerance <- max(sapply(stages, `[[`, "tolerance"), attr(predictions, "tolerance"))
    overall <- predictions[kept, ]
    line <- compare_values(0, "predictions", overall, python$predictions, 1, tolerance)
    table <- rbind(table, line)
  }
  report(table, python)
}

# The quantities in the `chosen` rows, with their stages where only some stages are chosen.
name_quantities <- function(table, chosen) {
  parts <- vapply(unique(table$quantity[chosen]), function(quantity) {
    rows <- table$quantity == quantity
    stages <- paste0("'", table$stage[rows & chosen], "'")
    if (all(chosen[rows])) quantity else sprintf("%s (stage %s)", quantity, toString(stages))
  }, "")
  paste(c(if (length(parts) > 1) toString(head(parts, -1)), tail(parts, 1)), collapse = " and ")
}

verdict <- function(table) {
  clause <- function(words, ok) {
    if (ok %in% table$ok) paste(words, name_quantities(table, table$ok %in% ok))
  }
  clauses <- c(clause("differ in", FALSE), clause("agree on", TRUE))
  if (!length(clauses)) clauses <- "were not compared"
  paste0("R and Python ", paste(c(clauses, clause("not checked:", NA)), collapse = "; "), ".")
}

report <- function(table, python) {
  packages <- intersect(c("arm", "MASS", "nnet", "lme4", "ordinal"), loadedNamespaces())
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
  shown <- table[names(table) != "note" | any(nzchar(table$note))]
  shown$ok <- ifelse(is.na(table$ok), "-", ifelse(table$ok, "yes", "NO"))
  print(shown, row.names = FALSE, digits = 2)
  cat("\nHere:    ", toString(paste(names(versions), versions)), "\n")
  cat("Recorded:", toString(paste(names(python$versions), python$versions)), "\n")
  if (FALSE %in% table$ok || !TRUE %in% table$ok) stop(verdict(table), call. = FALSE)
  cat(verdict(table), "\n", sep = "")
}
