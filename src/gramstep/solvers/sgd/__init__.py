"""Mini-batch SGD on a grid of ranks."""
