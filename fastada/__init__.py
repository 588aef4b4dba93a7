"""Adaptive optimizers as fused Numba kernels, and a SciPy-style ``minimize``."""

from fastada import schedules
from fastada.fitting import curve_fit, fit_likelihood
from fastada.optimize import methods, minimize, minimize_many, minimize_sum
from fastada.optimizers import AdaDelta, AdaGrad, Adam, JitRule, RMSProp

__all__ = [
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "JitRule",
    "RMSProp",
    "curve_fit",
    "fit_likelihood",
    "methods",
    "minimize",
    "minimize_many",
    "minimize_sum",
    "schedules",
]
