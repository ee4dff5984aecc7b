"""Smooth objectives: Newton and quasi-Newton steps, and their preconditioners."""
