"""Fit one model to each of many short series."""

from fastada.fitting.many.interface import curve_fit_many

__all__ = ["curve_fit_many"]
