"""From bytes to a table or to sparse rows. One file a format."""
