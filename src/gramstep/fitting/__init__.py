"""The jobs: prepare a Design, choose a solver, solve, keep checkpoints, diagnose, and return a Model."""
