# Usage: Rscript openmx.R FILE [intervals]
# Fits the headline model to one person with a default mxRun, standard errors included.
# Prints the seconds of each step on one line, and the estimates on the next.
suppressMessages(library(OpenMx))

arguments <- commandArgs(TRUE)
data <- read.csv(arguments[1])
items <- grep("^y", names(data), value = TRUE)
size <- length(items)
data <- as.data.frame(lapply(data[c(items, "x")], as.double))

free <- function(name, type, columns, values) mxMatrix(type, size, columns, free = TRUE, values = values, name = name)
model <- mxModel(
  "moderated",
  free("D", "Full", 2, 0),
  free("lag_base", "Full", size, diag(0.3, size)), free("lag_slope", "Full", size, 0),
  free("cov_base", "Symm", size, diag(0.5, size)), free("cov_slope", "Symm", size, 0),
  mxAlgebra(lag_base + data.x * lag_slope, name = "A"),
  mxAlgebra(cov_base + data.x * cov_slope, name = "Q"),
  mxMatrix("Zero", size, 2, name = "B"),
  mxMatrix("Iden", size, name = "C", dimnames = list(items, paste0("state", 1:size))),
  mxMatrix("Zero", size, size, name = "R"),
  mxMatrix("Zero", size, 1, name = "x0"),
  mxMatrix("Full", size, size, values = cov(na.omit(data[items])), name = "P0"),
  mxMatrix("Full", 2, 1, values = 1, labels = c(NA, "data.x"), name = "u"),
  mxExpectationStateSpace("A", "B", "C", "D", "Q", "R", "x0", "P0", "u"),
  mxFitFunctionML(), mxData(data, "raw"))

seconds <- system.time(fit <- mxRun(model, silent = TRUE))[["elapsed"]]
if ("intervals" %in% arguments) {
  profiled <- mxModel(fit, mxCI(names(coef(fit))))
  seconds <- c(seconds, system.time(mxRun(profiled, intervals = TRUE, silent = TRUE))[["elapsed"]])
}
cat(seconds, "\n")
cat(coef(fit), "\n")
