"""Least squares with several targets: closed forms, the shortest answer, and leave-one-out errors."""
