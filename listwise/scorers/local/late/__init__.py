"""Late interaction: a vector for each token, and a store for those of passages."""
