"""What `fit` and `fit_likelihood` return: its numbers, its table, its intervals and its bands."""
