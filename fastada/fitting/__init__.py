"""Fit models to data: least squares, robust and Poisson losses, and unbinned likelihoods."""

from fastada.fitting.curve import curve_fit
from fastada.fitting.likelihood import fit_likelihood
from fastada.fitting.many import curve_fit_many

__all__ = ["curve_fit", "curve_fit_many", "fit_likelihood"]
