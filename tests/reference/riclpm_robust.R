# Writes riclpm_robust.csv and .json: lavaan's MLR on people who differ in their SDs and trends.
# x and y are complete, u and v are the same with gaps, and a, b, c and d, e measure x and y, with gaps.
library(lavaan)
set.seed(19)
n <- 240
spread <- exp(rnorm(n, 0, 0.3))
pair <- function(r) matrix(rnorm(2 * n), n) %*% chol(matrix(c(1, r, r, 1), 2))
level <- pair(0.3); slope <- 0.3 * pair(0.5); own <- matrix(rnorm(5 * n, 0, 0.3), n); within <- pair(0.3) * spread
long <- NULL
for (t in 1:5) {
  within <- within %*% matrix(c(0.3, 0, 0.25, 0.3), 2) + pair(0.3) * spread
  z <- level + slope * (t - 1) + within + 0.2 * t + 0.1 * (1:n %% 7)
  items <- t(t(z[, c(1, 1, 1, 2, 2)]) * c(1, 0.8, 1.3, 1, 0.7) + 0:4) + own + rnorm(5 * n, 0, 0.7)
  gappy <- cbind(z, items)
  gappy[runif(n) < 0.1, ] <- NA
  gappy[runif(7 * n) < 0.03] <- NA
  long <- rbind(long, cbind(1:n, t, round(cbind(z, gappy), 2)))
}
long <- setNames(as.data.frame(long), c("id", "occasion", "x", "y", "u", "v", letters[1:5]))
write.csv(long, "riclpm_robust.csv", row.names = FALSE, na = "", quote = FALSE)
wide <- reshape(long, direction = "wide", idvar = "id", timevar = "occasion", sep = "")
wide <- transform(wide, arm = ifelse(id %% 2 == 1, "a", "b"), age = 20 + id %% 7)

# In a template, P and Q are the variables, T is the wave, S the wave before, and K the time since the first.
each <- function(template, waves, before = waves) mapply(
  function(t, s) gsub("K", t - 1, gsub("S", s, gsub("T", t, template))), waves, before)
riclpm <- function(waves = 1:5, lag = "", innovation = "", means = "PT ~ 1; QT ~ 1") c(
  each(paste("bP =~ 1*PT; bQ =~ 1*QT; wPT =~ 1*PT; wQT =~ 1*QT", means, sep = "\n"), waves),
  each(gsub("L", lag, "wPT ~ l1L*wPS + l2L*wQS; wQT ~ l3L*wPS + l4L*wQS"), waves[-1], head(waves, -1)),
  each(gsub("L", innovation, "wPT ~~ i1L*wPT + i2L*wQT; wQT ~~ i3L*wQT"), waves[-1]),
  "wP1 ~~ wP1 + wQ1; wQ1 ~~ wQ1; bP ~~ bP + bQ; bQ ~~ bQ")
slopes <- function(waves = 1:5) c(
  each("sP =~ K*PT; sQ =~ K*QT", waves), "sP ~~ sP + sQ + bP + bQ; sQ ~~ sQ + bP + bQ")
run <- function(syntax, names, ...) lavaan(
  gsub("Q", names[2], gsub("P", names[1], paste(syntax, collapse = "\n"))), wide, estimator = "MLR", ...)
record <- function(fit) {
  table <- parameterEstimates(fit, standardized = TRUE)
  table <- table[table$se > 0, ]
  wanted <- c("logl", "npar", "df", "chisq.scaled", "pvalue.scaled", "chisq.scaling.factor", "cfi.robust", "tli.robust",
              "rmsea.robust", "rmsea.ci.lower.robust", "rmsea.ci.upper.robust", "srmr")
  c(as.list(fitMeasures(fit, wanted)), list(estimate = table$est, se = table$se, standardised = table$std.all))
}
fits <- list(
  complete = run(riclpm(), c("x", "y")),
  free = run(riclpm(lag = "T"), c("x", "y")),
  gaps = run(riclpm(), c("u", "v"), missing = "ml"))
# Each group has its own innovations, and both have the same lags.
grouped <- c(gsub("(i[1-3])\\*", "c(\\1a, \\1b)*", gsub("(l[1-4])\\*", "c(\\1, \\1)*", riclpm())), "bP + bQ ~ age")
fits$groups <- run(grouped, c("x", "y"), group = "arm")
fits$groups_gaps <- run(grouped, c("u", "v"), group = "arm", missing = "ml")
fits$slopes <- run(c(riclpm(), slopes(), "bP + bQ + sP + sQ ~ age"), c("u", "v"), missing = "ml")
fits$unequal <- run(riclpm(c(1, 2, 4, 5), "T", "T"), c("x", "y"))
fits$unequal_slopes <- run(c(gsub("(l[1-4])[23]", "\\1", riclpm(c(1, 2, 3, 5), "T", "T")), slopes(c(1, 2, 3, 5))), c("x", "y"))

# The first item sets each construct's scale, and the first wave its origin. An item's errors covary equally between all waves.
measured <- function(loading, intercept, error) {
  item <- function(name) gsub("J", name, c(
    each(gsub("L", error, "JT ~~ eJL*JT"), 1:4), each("JS ~~ uJ*JT", combn(4, 2)[2, ], combn(4, 2)[1, ]),
    each(gsub("L", if (name %in% c("a", "d")) "" else intercept, "JT ~ nJL*1"), 1:4)))
  c(each(gsub("L", loading, "PT =~ 1*aT + lbL*bT + lcL*cT; QT =~ 1*dT + leL*eT"), 1:4),
    unlist(lapply(letters[1:5], item)), riclpm(1:4, means = ""), each("PT ~ 1; QT ~ 1", 2:4))
}
levels <- list(configural = c("T", "T", "T"), weak = c("", "T", "T"), strong = c("", "", "T"), strict = c("", "", ""))
for (name in names(levels)) fits[[name]] <- run(do.call(measured, as.list(levels[[name]])), c("f", "g"), missing = "ml")

difference <- function(narrow, wider) lavTestLRT(fits[[narrow]], fits[[wider]])[2, "Chisq diff"]
result <- c(list(tool = paste("lavaan", packageVersion("lavaan"))), lapply(fits, record), list(
  difference = difference("complete", "free"), invariance = unname(mapply(difference, names(levels)[-1], names(levels)[-4]))))
jsonlite::write_json(result, "riclpm_robust.json", auto_unbox = TRUE, digits = 6)
