# Writes the R files that the tests read. Run it in this folder.
ema <- data.frame(
  id = rep(c("007", "Zoë"), each = 4),
  sent = as.POSIXct("2024-03-30 09:00", tz = "Europe/Amsterdam") + rep(c(0, 12, 23, 35) * 3600, 2),
  date = as.Date("2024-03-30") + rep(c(0, 0, 1, 1), 2),
  beep = rep(1:2, 4),
  place = factor(c("work", "home", NA, "out", "home", "home", "work", "out"), c("work", "home", "out")),
  alone = c(TRUE, FALSE, NA, TRUE, TRUE, FALSE, FALSE, TRUE),
  calm = c(3, 4.5, NA, 2, 6, 1, 7, 5),
  stringsAsFactors = FALSE
)
saveRDS(ema, "ema.rds")
earlier <- ema[1:4, ]
intake <- data.frame(id = c("007", "Zoë"), age = c(31L, NA))
class(intake) <- c("tbl_df", "tbl", "data.frame")
model <- lm(calm ~ beep, ema)
helper <- compiler::cmpfun(function(x) stop("never run"))
save(ema, earlier, intake, model, helper, file = "workspace.RData")
