"""Adaptive optimizers as fused Numba kernels, and a SciPy-style ``minimize``."""

from fastada.optimizers import AdaDelta, AdaGrad, JitRule, RMSProp
from fastada.rules import schedules

__all__ = ["AdaDelta", "AdaGrad", "JitRule", "RMSProp", "schedules"]
