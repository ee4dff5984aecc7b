"""Standard errors, tests and likelihoods of a fitted model."""
