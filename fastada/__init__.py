"""Adaptive optimizers as fused Numba kernels, and a SciPy-style ``minimize``."""

from fastada import schedules
from fastada.optimizers import AdaDelta, AdaGrad, JitRule, RMSProp

__all__ = ["AdaDelta", "AdaGrad", "JitRule", "RMSProp", "schedules"]
