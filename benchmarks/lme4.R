# mlVAR's temporal stage in lme4. Prints the seconds of all fits, then each one's -2 log L.
suppressMessages(library(lme4))
data <- read.csv(commandArgs(TRUE)[1])
variables <- grep("^y", names(data), value = TRUE)
for (name in variables) {
  data[[name]] <- c(scale(data[[name]]))
  data[[paste0("m", name)]] <- ave(data[[name]], data$id, FUN = function(x) mean(x, na.rm = TRUE))
  before <- ifelse(data$beep == 1, NA, c(NA, head(data[[name]], -1)))
  data[[paste0("l", name)]] <- before - ave(before, data$id, FUN = function(x) mean(x, na.rm = TRUE))
}
data <- na.omit(data)
lags <- paste0("l", variables)
random <- sprintf("(1 + %s %s id)", paste(lags, collapse = " + "), if (length(variables) > 6) "||" else "|")
fit <- function(name) {
  formula <- reformulate(c(lags, paste0("m", setdiff(variables, name)), random), name)
  suppressWarnings(suppressMessages(lmer(formula, data, REML = FALSE)))
}
invisible(lmer(y1 ~ (1 | id), data))
seconds <- system.time(fits <- lapply(variables, fit))[["elapsed"]]
cat(seconds, "\n")
cat(format(sapply(fits, deviance), digits = 12), "\n")
