"""Methods that keep dual variables: coordinate ascent, the method of multipliers and ADMM."""
