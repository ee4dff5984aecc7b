"""From tables, frames and arrays to features, targets and class codes."""
