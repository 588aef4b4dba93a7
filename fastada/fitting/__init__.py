"""Fit models to data: least squares, robust and Poisson losses, and unbinned likelihoods."""

from fastada.fitting.curve import curve_fit
from fastada.fitting.likelihood import fit_likelihood

__all__ = ["curve_fit", "fit_likelihood"]
