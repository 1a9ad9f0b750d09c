# Writes riclpm_groups.json: two groups with equal lagged effects, and a covariate, on the data of riclpm_free.
library(lavaan)
wide <- reshape(read.csv("riclpm_free.csv"), direction = "wide", idvar = "id", timevar = "occasion", sep = "")
wide <- transform(wide, arm = ifelse(id %% 2 == 1, "a", "b"), age = 20 + id %% 7)
each <- function(template, waves) sapply(waves, function(t) gsub("S", t - 1, gsub("T", t, template)))
syntax <- c(
  each("bx =~ 1*xT; by =~ 1*yT; wxT =~ 1*xT; wyT =~ 1*yT; xT ~ 1; yT ~ 1", 1:6),
  each("wxT ~ c(xx, xx)*wxS + c(xy, xy)*wyS; wyT ~ c(yx, yx)*wxS + c(yy, yy)*wyS", 2:6),
  each("wxT ~~ c(a1, a2)*wxT + c(b1, b2)*wyT; wyT ~~ c(c1, c2)*wyT", 2:6),
  "wx1 ~~ wx1 + wy1; wy1 ~~ wy1; bx ~~ bx + by; by ~~ by; bx + by ~ age")
run <- function(...) lavaan(paste(syntax, collapse = "\n"), wide, group = "arm", missing = "ml", ...)
effects <- function(table) table[table$op == "~" & table$rhs == "age", ]
fit <- run()
own <- effects(parameterEstimates(fit, standardized = TRUE))
robust <- effects(parameterEstimates(run(se = "robust.huber.white")))$se
result <- c(
  list(tool = paste("lavaan", packageVersion("lavaan"))), as.list(fitMeasures(fit)),
  list(effects = list(estimate = own$est, se = own$se, robust = robust, standardised = own$std.all)))
jsonlite::write_json(result, "riclpm_groups.json", auto_unbox = TRUE, digits = 10)
