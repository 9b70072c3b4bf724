# R's data frames and vectors, described for Python.

# A vector or matrix as numbers, with levels if it is a factor or text.
describe_column <- function(x) {
  if (inherits(x, "AsIs")) class(x) <- setdiff(class(x), "AsIs")
  kind <- if (is.factor(x)) {
    "factor"
  } else if (is.character(x)) {
    "text"
  } else if (is.logical(x)) {
    "logical"
  } else if (inherits(x, "Date")) {
    "date"
  } else if (inherits(x, "POSIXct")) {
    "time"
  } else if (is.integer(x)) {
    "integer"
  } else if (is.double(x)) {
    "number"
  } else {
    stop("a value of class '", class(x)[1], "' is not numbers, text or a factor")
  }
  if (kind == "text") x <- factor(x)
  # An NA level, as addNA() makes, needs a name on the other side.
  labels <- if (is.factor(x)) replace(levels(x), is.na(levels(x)), "<NA>")
  list(
    kind = kind, values = unclass(x), levels = labels,
    ordered = is.ordered(x), names = colnames(x)
  )
}

describe_table <- function(table) {
  if (is.table(table) || is.matrix(table)) table <- as.data.frame(table)
  if (!is.data.frame(table)) {
    stop("it holds an object of class '", class(table)[1], "', not a data frame")
  }
  rows <- attr(table, "row.names")
  list(
    names = names(table),
    columns = lapply(unname(as.list(table)), describe_column),
    row_names = if (is.character(rows)) rows
  )
}

dataset_names <- function(package) {
  if (!nzchar(system.file(package = package))) {
    return(NULL)
  }
  # An item is listed as "name", or as "name (file)" when a file holds several.
  utils::data(package = package)$results[, "Item"]
}

read_dataset <- function(name, file, package) {
  found <- new.env()
  utils::data(list = file, package = package, envir = found)
  describe_table(found[[name]])
}

read_table <- function(path) describe_table(readRDS(path))

write_table <- function(columns, path) {
  write_object(list2DF(restore_columns(columns)), path)
}

# An .rds file that is whole, or an error. saveRDS() overlooks a write that fails as the file
# is closed, which on a full disk is the only write of a small file.
write_object <- function(object, path) {
  bytes <- serialize(object, NULL, version = 2)
  # R gives the reason, such as a read-only disk, in a warning.
  file <- tryCatch(gzfile(path, "wb"), warning = function(w) stop(conditionMessage(w)))
  # However the write fails, loudly or not, the check below finds it.
  try(suppressWarnings(writeBin(bytes, file)), silent = TRUE)
  close(file)
  if (!holds_compressed(path, bytes)) {
    stop("only part of a file could be written, so the disk is probably full")
  }
}

# Whether a gzip file holds these bytes. It ends with their count, which R does not check.
holds_compressed <- function(path, bytes) {
  ending <- as.numeric(utils::tail(readBin(path, "raw", file.size(path)), 4))
  if (length(ending) < 4 || sum(ending * 256^(0:3)) != length(bytes) %% 2^32) {
    return(FALSE)
  }
  file <- gzfile(path, "rb")
  on.exit(close(file))
  identical(suppressWarnings(readBin(file, "raw", length(bytes))), bytes)
}

restore_columns <- function(inputs) {
  stats::setNames(lapply(inputs, restore_column), vapply(inputs, function(input) input$name, ""))
}

restore_column <- function(input) {
  switch(input$kind,
    number = replace(input$values, is.nan(input$values), NA),
    logical = as.logical(input$values),
    text = input$levels[input$values],
    factor = structure(
      as.integer(input$values),
      levels = input$levels, class = c(if (input$ordered) "ordered", "factor")
    )
  )
}
