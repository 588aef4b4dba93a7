"""Adaptive optimizers as fused Numba kernels, and a SciPy-style ``minimize``."""

from fastada import schedules
from fastada.optimize import methods, minimize, minimize_many, minimize_sum
from fastada.optimizers import AdaDelta, AdaGrad, JitRule, RMSProp

__all__ = [
    "AdaDelta",
    "AdaGrad",
    "JitRule",
    "RMSProp",
    "methods",
    "minimize",
    "minimize_many",
    "minimize_sum",
    "schedules",
]
