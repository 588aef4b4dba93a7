"""Find a start from the data: draw parameters on their scales, and descend from the best draws."""
