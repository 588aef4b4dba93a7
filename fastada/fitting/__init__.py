"""Fit models to data: least squares, robust and Poisson losses, and unbinned likelihoods."""
