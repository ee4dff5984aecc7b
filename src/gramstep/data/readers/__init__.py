"""From bytes to a table or to sparse rows. `formats` says which reader takes which file."""
