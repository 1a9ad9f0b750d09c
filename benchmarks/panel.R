# Usage: Rscript panel.R FILE
# Fits the RI-CLPM with equal means, lags and innovations to each data set, with fit indices, after one fit to warm up.
# Prints each fit's seconds on one line, and its -2 log L on the next.
suppressMessages(library(lavaan))

data <- read.csv(commandArgs(TRUE)[1])
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "riclpm.R"))
syntax <- riclpm_syntax(6)
results <- sapply(c(0, unique(data$set)), function(set) {
  wide <- reshape(data[data$set == set, c("id", "t", "x", "y")], direction = "wide", idvar = "id", timevar = "t", sep = "")
  seconds <- system.time({
    fit <- lavaan(syntax, wide, missing = if (anyNA(wide)) "ml" else "listwise")
    fitMeasures(fit, c("chisq", "cfi", "tli", "rmsea", "rmsea.ci.lower", "rmsea.ci.upper", "srmr"))
  })[["elapsed"]]
  c(seconds, -2 * logLik(fit))
})[, -1, drop = FALSE]
cat(results[1, ], "\n")
cat(format(results[2, ], digits = 12), "\n")
