# Sample with rstanarm, and write each quantity's summary and the CPU time as CSV.
# Arguments: the data's file, the result's file, a formula, and any scales for Cauchy priors.
arguments <- commandArgs(trailingOnly = TRUE)
data <- utils::read.csv(arguments[1])
formula <- stats::as.formula(arguments[3])
scales <- as.double(arguments[-(1:3)])
suppressMessages(library(rstanarm))

options <- list(
  formula, data = data, family = stats::binomial(), chains = 2, cores = 1, seed = 1, refresh = 0
)
if (length(scales)) {
  options$prior <- cauchy(0, scales)
  options$prior_intercept <- cauchy(0, 10)
  options$iter <- 6000
}
start <- proc.time()
fit <- do.call(if (grepl("|", arguments[3], fixed = TRUE)) stan_glmer else stan_glm, options)
seconds <- sum((proc.time() - start)[1:2])

table <- posterior::summarise_draws(
  posterior::as_draws_array(as.array(fit)),
  ess = posterior::ess_bulk,
  low = function(x) stats::quantile(x, 0.025, names = FALSE),
  median = stats::median,
  high = function(x) stats::quantile(x, 0.975, names = FALSE)
)
table$seconds <- seconds
utils::write.csv(table, arguments[2], row.names = FALSE)
