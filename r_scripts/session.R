# The worker's entry point, and facts about this R.

prepare_session <- function() {
  # A killed worker could not remove it, and nothing here writes files.
  unlink(tempdir(), recursive = TRUE)
}

guarded_call <- function(name, arguments) {
  with_conditions(for_python(do.call(name, arguments)))
}

# The value of some code, with its warnings and any error as text.
with_conditions <- function(code) {
  warnings <- character()
  error <- NULL
  value <- tryCatch(
    withCallingHandlers(
      code,
      warning = function(w) {
        warnings <<- union(warnings, conditionMessage(w))
        invokeRestart("muffleWarning")
      },
      message = function(m) invokeRestart("muffleMessage")
    ),
    error = function(e) {
      error <<- conditionMessage(e)
      NULL
    }
  )
  list(value = value, warnings = warnings, error = error)
}

# Only lists, text and doubles cross: an integer NA would arrive as a number.
for_python <- function(value) {
  if (is.list(value)) {
    return(lapply(value, for_python))
  }
  if (is.null(value)) {
    return(NULL)
  }
  if (is.character(value)) {
    return(enc2utf8(as.vector(value)))
  }
  numbers <- as.double(value)
  # R's NA is a signalling NaN, which NumPy would warn about.
  if (anyNA(numbers)) numbers[is.na(numbers)] <- NaN
  attr(numbers, "shape") <- dim(value)
  numbers
}

versions <- function(packages) {
  installed <- Filter(function(p) nzchar(system.file(package = p)), packages)
  found <- lapply(installed, function(p) utils::packageDescription(p, fields = "Version"))
  c(list(R = as.character(getRversion())), stats::setNames(found, installed))
}
