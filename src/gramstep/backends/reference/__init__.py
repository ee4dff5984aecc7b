"""Every kernel again in plain NumPy: the oracle for tests, and the backend for precisions that are no preset."""
