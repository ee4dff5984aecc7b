"""Solvers for a descending sequence of penalties, which share work between neighbours and between folds."""
