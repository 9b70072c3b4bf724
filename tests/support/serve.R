# Evaluates reference code for the tests, in a stock Rscript that knows nothing of logitree.
# Each line in is a JSON request, and each line out a JSON reply.

as_r <- function(value) {
  if (!is.list(value)) {
    return(value)
  }
  if (!is.null(value$levels)) {
    return(factor(value$levels[value$codes + 1], value$levels, ordered = value$ordered))
  }
  if (!is.null(value$file)) {
    return(readBin(value$file, "double", value$size))
  }
  list2DF(lapply(value$columns, as_r))
}

# Named numbers keep their labels, so that tests compare by label.
as_json <- function(value) {
  if (is.data.frame(value)) value <- as.matrix(value)
  if (is.list(value)) {
    return(lapply(value, as_json))
  }
  if (is.matrix(value)) {
    return(list(matrix = unname(unclass(value)), columns = I(as.character(colnames(value)))))
  }
  if (is.null(names(value))) {
    return(as.vector(value))
  }
  list(named = I(names(value)), values = I(c(value)))
}

requests <- file("stdin", "r")
shared <- new.env()
while (length(line <- readLines(requests, 1))) {
  request <- jsonlite::fromJSON(line)
  inputs <- list2env(as.list(lapply(request$inputs, as_r)), parent = shared)
  reply <- tryCatch(
    {
      utils::capture.output(
        value <- suppressMessages(suppressWarnings(eval(parse(text = request$code), inputs)))
      )
      list(value = as_json(value))
    },
    error = function(e) list(error = conditionMessage(e))
  )
  cat(jsonlite::toJSON(reply, auto_unbox = TRUE, digits = I(17), na = "null"), "\n", sep = "")
  flush(stdout())
}
