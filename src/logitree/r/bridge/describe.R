# What logitree needs to know about the user's own R, a line each.

needed <- c("arm", "MASS", "nnet", "lme4")
absent <- Filter(function(package) !nzchar(system.file(package = package)), needed)
cat(
  R.home(),
  as.character(getRversion()),
  paste(.libPaths(), collapse = .Platform$path.sep),
  Sys.getenv("LD_LIBRARY_PATH"),
  paste(absent, collapse = " "),
  "end",
  sep = "\n"
)
