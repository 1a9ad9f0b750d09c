# Usage: Rscript factor.R FILE [residual_ar]
# Fits six items on two factors, or four on one with AR(1) residuals, by a default mxRun with standard errors.
# Prints the seconds on one line, and -2 log L on the next.
suppressMessages(library(OpenMx))

arguments <- commandArgs(TRUE)
data <- read.csv(arguments[1])
items <- grep("^y", names(data), value = TRUE)
size <- length(items)
if ("residual_ar" %in% arguments) {
  loading <- cbind(1, diag(size))
  free_loading <- col(loading) == 1 & row(loading) > 1
  coupled <- FALSE
  error <- mxMatrix("Zero", size, size, name = "R")
} else {
  loading <- diag(2) %x% rep(1, 3)
  free_loading <- loading == 1 & row(loading) %% 3 != 1
  coupled <- TRUE
  error <- mxMatrix("Diag", size, size, free = TRUE, values = 0.5, name = "R")
}
states <- ncol(loading)
model <- mxModel(
  "factor", error,
  mxMatrix("Full", states, states, free = coupled | diag(states) == 1, values = diag(0.3, states), name = "A"),
  mxMatrix("Symm", states, states, free = coupled | diag(states) == 1, values = diag(0.5, states), name = "Q"),
  mxMatrix("Full", size, states, free_loading, loading, name = "C", dimnames = list(items, paste0("state", 1:states))),
  mxMatrix("Full", size, 1, free = TRUE, values = 0, name = "D"),
  mxMatrix("Zero", states, 1, name = "B"), mxMatrix("Zero", states, 1, name = "x0"),
  mxMatrix("Iden", states, name = "P0"), mxMatrix("Unit", 1, 1, name = "u"),
  mxExpectationStateSpace("A", "B", "C", "D", "Q", "R", "x0", "P0", "u"),
  mxFitFunctionML(), mxData(data[items], "raw"))

cat(system.time(fit <- mxRun(model, silent = TRUE))[["elapsed"]], "\n")
cat(format(fit$output$fit, digits = 12), "\n")
