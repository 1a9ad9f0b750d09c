# lavaan's syntax for the RI-CLPM of x and y with equal means, lags and innovations.
each <- function(template, waves) sapply(waves, function(t) gsub("S", t - 1, gsub("T", t, template)))
riclpm_syntax <- function(waves) paste(collapse = "\n", c(
  each("bx =~ 1*xT; by =~ 1*yT; wxT =~ 1*xT; wyT =~ 1*yT; xT ~ mx*1; yT ~ my*1", 1:waves),
  each("wxT ~ xx*wxS + xy*wyS; wyT ~ yx*wxS + yy*wyS; wxT ~~ a*wxT + b*wyT; wyT ~~ c*wyT", 2:waves),
  "wx1 ~~ wx1 + wy1; wy1 ~~ wy1; bx ~~ bx + by; by ~~ by"))
