"""Learning from a chunk of rows at a time, with the earlier rows kept as a quadratic."""
