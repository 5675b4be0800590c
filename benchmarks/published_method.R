# The published method (refund's FGAM, 6 x 7, GCV) on replicates of the FGAM simulation.
#   Rscript published_method.R INPUT REPLICATES OUTPUT
# INPUT holds doubles: for each replicate, 100 rows of the response and 200 curve values.
# OUTPUT gets one line a replicate: the predictions for rows 68 to 100.
suppressMessages(library(refund))
args <- commandArgs(trailingOnly = TRUE)
replicates <- as.integer(args[2])
values <- array(readBin(args[1], "double", 201 * 100 * replicates), c(201, 100, replicates))
grid <- seq(0, 1, length.out = 200)
predictions <- sapply(seq_len(replicates), function(r) {
  all <- data.frame(y = values[1, , r])
  all$X <- t(values[-1, , r])
  fit <- pfr(y ~ af(X, argvals = grid, k = c(7, 6), bs = "ps", integration = "trapezoidal"),
             data = all[1:67, ], method = "GCV.Cp")
  suppressWarnings(predict(fit, all[68:100, ]))
})
write.table(t(predictions), args[3], row.names = FALSE, col.names = FALSE)
