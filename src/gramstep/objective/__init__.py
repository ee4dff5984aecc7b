"""What is minimised, apart from X: links, losses, families, targets and penalties."""
