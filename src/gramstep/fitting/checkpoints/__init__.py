"""A fit's state on disk."""
