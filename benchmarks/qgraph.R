# Centrality of the networks in a file, one per row. Prints the seconds per network, then the first one's betweenness.
suppressMessages(library(qgraph))
rows <- as.matrix(read.csv(commandArgs(TRUE)[1], header = FALSE))
one <- function(row) centrality(matrix(rows[row, ], sqrt(ncol(rows)), byrow = TRUE))
first <- one(1)
cat(system.time(for (row in seq_len(nrow(rows))) one(row))[["elapsed"]] / nrow(rows), "\n")
cat(first$Betweenness, "\n")
