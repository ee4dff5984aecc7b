"""Many penalties, and the choice among them."""
