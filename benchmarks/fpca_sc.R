# Prints refund's reconstruction of the CD4 curves in a CSV file, row by row.
Y <- as.matrix(read.csv(commandArgs(TRUE)[1]))
cat(t(refund::fpca.sc(Y, argvals = -18:42, nbasis = 10, pve = 0.99)$Yhat))
