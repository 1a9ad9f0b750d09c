# Writes mlvar_moderated.csv and .json: mlVAR's temporal regressions with a moderator x and an arm coded 1 and 2.
library(lme4)
set.seed(19)
data <- do.call(rbind, lapply(1:30, function(id) {
  arm <- 1 + id %% 2
  x <- round(rnorm(30, 2), 1)
  level <- rnorm(2, 3)
  slope <- rnorm(2, c(0.6 * arm - 0.3, 0), 0.3)
  lag <- matrix(rnorm(4, c(0.3, 0.2, 0, 0.3), 0.15), 2)
  change <- matrix(rnorm(4, 0, 0.1), 2)
  y <- matrix(0, 30, 2)
  for (t in 2:30) y[t, ] <- (lag + change * (x[t] - 2)) %*% y[t - 1, ] + slope * (x[t] - 2) + rnorm(2)
  data.frame(id, t = 1:30, arm, x, a = round(y[, 1] + level[1], 2), b = round(2 * (y[, 2] + level[2]), 2))
}))
data$x[sample(nrow(data), 20)] <- NA
write.csv(data, "mlvar_moderated.csv", row.names = FALSE, na = "")

previous <- function(y) ave(y, data$id, FUN = function(own) c(NA, head(own, -1) - mean(head(own, -1))))
# Uncorrelated random effects hold at the moderator's mean, with each person weighted by their answers.
centre <- mean(tapply(data$x, data$id, mean, na.rm = TRUE))
data <- transform(data, la = previous(a), lb = previous(b), ma = ave(a, id), mb = ave(b, id), z = x - centre)
control <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10), calc.derivs = FALSE)
run <- function(to, formula) {
  of <- setdiff(c("a", "b"), to)
  fit <- lmer(sprintf(formula, to, of), data, REML = FALSE, control = control)
  beta <- fixef(fit)
  name <- function(parts) {
    lagged <- intersect(parts, c("la", "lb"))
    cell <- if (length(lagged)) paste(substring(lagged, 2), "->", to) else sprintf("intercept(%s)", to)
    if (parts[1] == paste0("m", of)) cell <- sprintf("person_mean(%s, %s)", of, to)
    by <- intersect(c("x", "arm"), parts)
    if (length(by)) paste0(paste(by, collapse = " x "), ": ", cell) else cell
  }
  lags <- c("la", "lb")
  own <- unlist(ranef(fit)$id[1, ])
  first <- beta[lags] + 2 * beta[paste0(lags, ":arm")] + own[lags]
  if ("la:x" %in% names(beta)) {
    change <- own[paste0(lags, ":z")]
    first <- c(first - centre * change, beta[paste0(lags, ":x")] + 2 * beta[paste0(lags, ":x:arm")] + change)
  }
  list(
    loglik = as.numeric(logLik(fit)), names = sapply(strsplit(names(beta), ":"), name), estimate = unname(beta),
    se = unname(sqrt(diag(vcov(fit)))), first_person = unname(first),
    sd = subset(as.data.frame(VarCorr(fit)), var1 == "z" & is.na(var2))$sdcor)
}
both <- function(formula) lapply(c("a", "b"), run, formula)
result <- list(
  tool = paste("lme4", packageVersion("lme4")),
  orthogonal = both("%s ~ (la + lb) * x * arm + m%s + (la + lb + z + la:z + lb:z || id)"),
  correlated = both("%s ~ (la + lb + x) * arm + m%s + (la + lb + z | id)"))
jsonlite::write_json(result, "mlvar_moderated.json", auto_unbox = TRUE, digits = 10)
