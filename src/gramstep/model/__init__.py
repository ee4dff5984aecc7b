"""A fitted model, which predicts, saves and loads without Numba."""
