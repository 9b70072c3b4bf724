# R's data frames and vectors, described for Python.

# What a column holds, or "other" for a list, complex numbers and the like.
column_kind <- function(x) {
  kinds <- c(
    factor = is.factor(x), text = is.character(x), logical = is.logical(x),
    date = inherits(x, "Date"), time = inherits(x, "POSIXct"), integer64 = inherits(x, "integer64"),
    integer = is.integer(x), number = is.double(x), other = TRUE
  )
  if (length(dim(x)) > 2) "other" else names(which(kinds))[1]
}

# haven keeps SPSS's declared missing values as numbers, and lists them in attributes.
without_declared_missing <- function(x) {
  codes <- attr(x, "na_values")
  range <- attr(x, "na_range")
  x <- as.vector(unclass(x))
  declared <- x %in% codes
  if (length(range) == 2) declared <- declared | (!is.na(x) & x >= range[1] & x <= range[2])
  # Stata and SPSS write missing text as empty text.
  replace(x, declared | x %in% "", NA)
}

# A vector or matrix as numbers, with levels if it is a factor or text. `decode` gives UTF-8.
describe_column <- function(x, decode) {
  if (inherits(x, "AsIs")) class(x) <- setdiff(class(x), "AsIs")
  if (inherits(x, "POSIXlt")) x <- as.POSIXct(x)
  labels <- NULL
  if (inherits(x, c("haven_labelled", "labelled")) && !is.factor(x)) {
    labels <- attr(x, "labels", exact = TRUE)
    labels <- labels[!is.na(labels)]
    if (!inherits(x, c("Date", "POSIXct"))) x <- without_declared_missing(x)
  }
  kind <- column_kind(x)
  if (kind == "other") {
    return(list(kind = kind))
  }
  if (kind == "text") x <- structure(factor(decode(as.vector(x))), dim = dim(x))
  values <- unclass(x)
  if (kind == "integer64") {
    # These are kept in a double's bits, which cross as four 16-bit pieces each.
    bytes <- writeBin(as.vector(values), raw(), endian = "little")
    values <- readBin(bytes, "integer", 4 * length(values), 2, signed = FALSE, endian = "little")
  }
  list(
    kind = kind, values = values, ordered = is.ordered(x), names = decode(colnames(x)),
    # An NA level, as addNA() makes, needs a name on the other side.
    levels = if (is.factor(x)) decode(replace(levels(x), is.na(levels(x)), "<NA>")),
    codes = decode(unname(labels)), labels = decode(names(labels))
  )
}

# Text in UTF-8. R converts what is marked as Latin-1; other bytes need their `encoding`.
as_utf8 <- function(text, encoding = NULL) {
  if (!is.character(text)) {
    return(text)
  }
  foreign <- !is.na(text) & Encoding(text) != "latin1" & !validUTF8(text)
  if (any(foreign)) {
    text[foreign] <- if (is.null(encoding)) NA else iconv(text[foreign], encoding, "UTF-8")
    if (anyNA(text[foreign])) stop(errorCondition("its text is not UTF-8", class = "undecodable"))
  }
  unmarked <- Encoding(text) != "latin1"
  text[unmarked] <- `Encoding<-`(text[unmarked], "UTF-8")
  enc2utf8(text)
}

describe_table <- function(table, encoding = NULL) {
  if (is.table(table) || is.matrix(table)) table <- as.data.frame(table)
  if (!is.data.frame(table)) {
    stop("it holds an object of class '", class(table)[1], "', not a data frame")
  }
  decode <- function(text) as_utf8(text, encoding)
  rows <- attr(table, "row.names")
  list(
    names = decode(names(table)),
    columns = lapply(unname(as.list(table)), describe_column, decode),
    rows = length(rows),
    row_names = if (is.character(rows)) decode(rows)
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
  # Latin-1 is the one other encoding in which R packages keep their data.
  describe_table(found[[name]], "latin1")
}

# NULL if the file's text cannot be decoded.
read_table <- function(path, encoding) {
  tryCatch(describe_table(readRDS(path), encoding), undecodable = function(e) NULL)
}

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
