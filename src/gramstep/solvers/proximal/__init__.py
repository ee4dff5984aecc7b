"""Objectives with an L1 penalty or bounds."""
