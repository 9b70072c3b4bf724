# Facts about a model that someone saved in R. Nothing that the object holds is called or evaluated.

read_models <- function(path) {
  saved <- readRDS(path)
  is_model <- function(x) inherits(x, c("glm", "polr", "multinom"))
  models <- if (is_model(saved)) list(saved) else if (is.list(saved)) unname(unclass(saved))
  if (!length(models) || !all(vapply(models, is_model, TRUE))) {
    stop(
      "it holds an object of class '", class(saved)[1], "', ",
      "not a bayesglm, glm, polr or multinom fit, or a list of them"
    )
  }
  lapply(models, describe_model)
}

describe_model <- function(model) {
  kind <- intersect(c("bayesglm", "glm", "bayespolr", "polr", "multinom"), class(model))[1]
  model <- unclass(model)
  own <- switch(kind,
    bayesglm = ,
    glm = describe_glm(model),
    multinom = describe_multinom(model),
    describe_polr(model)
  )
  contrasts <- vapply(model$contrasts, function(x) if (is.character(x)) x else "a matrix", "")
  c(own, list(
    kind = kind,
    factors = as.character(names(model$xlevels)), levels = unname(model$xlevels),
    coded = as.character(names(contrasts)), contrasts = contrasts,
    prior = list(mean = model$prior.mean, scale = model$prior.scale, df = model$prior.df)
  ))
}

describe_glm <- function(model) {
  estimated <- !is.na(model$coefficients)
  se <- rep(NA, length(estimated))
  se[estimated] <- stats::summary.glm(model)$coefficients[, 2]
  list(
    terms = names(model$coefficients), coef = model$coefficients, se = se,
    family = model$family$family, link = model$family$link,
    rows = sum(model$prior.weights > 0), observations = sum(model$prior.weights),
    converged = model$converged
  )
}

describe_polr <- function(model) {
  loadNamespace("MASS")
  coef <- c(model$coefficients, model$zeta)
  # Without its Hessian, vcov() would run the model's call again.
  covariance <- if (!is.null(model$Hessian)) utils::getS3method("vcov", "polr")(model)
  list(
    terms = names(coef), coef = coef, se = if (!is.null(covariance)) sqrt(diag(covariance)),
    categories = model$lev, link = model$method, observations = model$n,
    converged = model$convergence == 0
  )
}

describe_multinom <- function(model) {
  loadNamespace("nnet")
  categories <- if (length(model$lev)) model$lev else model$lab
  coef <- matrix(utils::getS3method("coef", "multinom")(model), ncol = length(model$vcoefnames))
  list(
    terms = rep(model$vcoefnames, nrow(coef)), coef = c(t(coef)),
    se = if (!is.null(model$Hessian)) sqrt(diag(MASS::ginv(model$Hessian))),
    categories = as.character(categories), observations = sum(model$weights),
    converged = model$convergence == 0
  )
}
