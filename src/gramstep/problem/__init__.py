"""A `Design`, which is all that depends on X alone, and the `Objective`s that are solved on it."""
