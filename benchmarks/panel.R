# Usage: Rscript panel.R FILE
# Fits the RI-CLPM with equal means, lags and innovations to each data set, with fit indices, after one fit to warm up.
# Prints each fit's seconds on one line, and its -2 log L on the next.
suppressMessages(library(lavaan))

data <- read.csv(commandArgs(TRUE)[1])
each <- function(template, waves) sapply(waves, function(t) gsub("S", t - 1, gsub("T", t, template)))
syntax <- paste(collapse = "\n", c(
  each("bx =~ 1*xT; by =~ 1*yT; wxT =~ 1*xT; wyT =~ 1*yT; xT ~ mx*1; yT ~ my*1", 1:6),
  each("wxT ~ xx*wxS + xy*wyS; wyT ~ yx*wxS + yy*wyS; wxT ~~ a*wxT + b*wyT; wyT ~~ c*wyT", 2:6),
  "wx1 ~~ wx1 + wy1; wy1 ~~ wy1; bx ~~ bx + by; by ~~ by"))
results <- sapply(c(0, unique(data$set)), function(set) {
  wide <- reshape(data[data$set == set, c("id", "t", "x", "y")], direction = "wide", idvar = "id", timevar = "t", sep = "")
  seconds <- system.time({
    fit <- lavaan(syntax, wide, missing = if (anyNA(wide)) "ml" else "listwise")
    fitMeasures(fit, c("chisq", "cfi", "tli", "rmsea", "rmsea.ci.lower", "rmsea.ci.upper", "srmr"))
  })[["elapsed"]]
  c(seconds, -2 * logLik(fit))
})[, -1]
cat(results[1, ], "\n")
cat(format(results[2, ], digits = 12), "\n")
