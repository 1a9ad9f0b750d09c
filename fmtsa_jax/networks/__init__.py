"""What is done with fitted networks: centrality, comparing groups, and predicting an outcome."""
