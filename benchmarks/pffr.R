# Fits refund's models for curve responses to the CSV files in a folder, and writes results there.
# Usage: Rscript pffr.R FOLDER speed|scalar|surface|canadian
suppressMessages(library(refund))
arguments <- commandArgs(TRUE)
setwd(arguments[1])
read <- function(name) as.matrix(read.csv(paste0(name, ".csv"), header = FALSE))
write <- function(values, name) write.table(values, paste0(name, ".csv"), sep = ",", row.names = FALSE, col.names = FALSE)
spline <- function(k) list(bs = "ps", k = k, m = c(2, 2))
scalars <- function(suffix) {
  Z <- read(paste0("Z", suffix))
  data <- data.frame(z1 = Z[, 1], z2 = Z[, 2], z3 = Z[, 3])
  data$Y <- read(paste0("Y", suffix))
  data
}
model <- Y ~ z1 + z2 + z3
count <- length(list.files(pattern = "^Y[0-9]"))

if (arguments[2] == "speed") {
  data <- scalars(0)
  t <- seq(0, 1, length.out = ncol(data$Y))
  calls <- list(
    "pffr" = function() pffr(model, yind = t, data = data),
    "pffr bam" = function() pffr(model, yind = t, data = data, algorithm = "bam"),
    "pffr bam discrete" = function() pffr(model, yind = t, data = data, algorithm = "bam", method = "fREML", discrete = TRUE)
  )
  for (name in names(calls)) cat(name, min(replicate(2, system.time(calls[[name]]())[[3]])), "\n", sep = ",")
  seconds <- system.time(capture.output(bayes_fosr(model, data = data, est.method = "Gibbs", Kt = 10, Kp = 4, N.iter = 200, N.burn = 50)))[[3]]
  cat("bayes_fosr iteration", seconds / 200, "\n", sep = ",")
}
if (arguments[2] == "scalar") for (i in seq_len(count) - 1) {
  data <- scalars(i)
  t <- seq(0, 1, length.out = ncol(data$Y))
  rows <- data.frame(z1 = c(0, 1, 0, 0), z2 = c(0, 0, 1, 0), z3 = c(0, 0, 0, 1))
  fits <- list(pffr(model, yind = t, data = data), pffr(model, yind = t, data = data, bs.yindex = spline(15)))
  write(do.call(rbind, lapply(fits, function(fit) sweep(predict(fit, rows)[-1, ], 2, predict(fit, rows)[1, ]))), paste0("fit", i))
}
if (arguments[2] == "surface") for (i in seq_len(count) - 1) {
  data <- list(Y = read(paste0("Y", i)), X = read(paste0("X", i)))
  t <- seq(0, 1, length.out = ncol(data$Y))
  fit <- pffr(Y ~ ff(X, xind = t, integration = "trapezoidal"), yind = t, data = data)
  weights <- c(0.5, rep(1, length(t) - 2), 0.5) / (length(t) - 1)
  spikes <- predict(fit, list(X = rbind(0, diag(1 / weights))))
  write(sweep(spikes[-1, ], 2, spikes[1, ]), paste0("fit", i))
}
if (arguments[2] == "canadian") {
  temp <- read("temp"); rain <- read("rain"); region <- read("region"); fold <- read("fold")[, 1]
  day <- seq(3, 363, 5)
  by_region <- by_temp <- temp
  for (k in unique(fold)) {
    part <- function(rows) list(temp = temp[rows, ], rain = rain[rows, ], a = region[rows, 1], b = region[rows, 2], c = region[rows, 3], centred = sweep(temp[rows, ], 2, colMeans(temp[fold != k, ])))
    fit <- pffr(temp ~ a + b + c, yind = day, data = part(fold != k), bs.int = spline(20), bs.yindex = spline(20))
    by_region[fold == k, ] <- predict(fit, part(fold == k)[c("a", "b", "c")])
    fit <- pffr(rain ~ ff(centred, xind = day, integration = "trapezoidal", check.ident = FALSE), yind = day, data = part(fold != k))
    by_temp[fold == k, ] <- predict(fit, part(fold == k)["centred"])
  }
  write(by_region, "by_region"); write(by_temp, "by_temp")
}
