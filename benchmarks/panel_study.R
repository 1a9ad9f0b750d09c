# Fits the RI-CLPM and the three multilevel models to each data set, after one to warm up.
# Prints each set's seconds, then the first set's four estimates of the effect of x on y.
suppressMessages({ library(lavaan); library(nlme) })
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "riclpm.R"))
data <- read.csv(commandArgs(TRUE)[1])
syntax <- riclpm_syntax(max(data$occasion))
one <- function(set) {
  long <- data[data$set == set, c("person", "occasion", "x", "y")]
  wide <- reshape(long, direction = "wide", idvar = "person", timevar = "occasion", sep = "")
  for (name in c("x", "y")) long[[paste0(name, "_lag")]] <- c(NA, head(long[[name]] - ave(long[[name]], long$person), -1))
  long <- long[long$occasion > 1, ]
  mixed <- function(formula, ...) fixef(lme(formula, long, ~ 1 | person, ...))[["x_lag"]]
  seconds <- system.time(estimates <- c(
    coef(suppressWarnings(lavaan(syntax, wide)))[["yx"]],
    mixed(y ~ x_lag), mixed(y ~ x_lag, correlation = corAR1()), mixed(y ~ x_lag + y_lag)
  ))[["elapsed"]]
  c(seconds, estimates)
}
results <- sapply(c(0, unique(data$set)), one)[, -1]
cat(results[1, ], "\n")
cat(format(results[-1, 1], digits = 10), "\n")
