"""Setting up SGD: the grid, s and tau by a cost model, and the move of the rows into tiles."""
