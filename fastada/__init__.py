"""Adaptive optimizers as fused Numba kernels, and a SciPy-style ``minimize``."""

from importlib import import_module
from types import ModuleType

from fastada import schedules
from fastada.fitting import curve_fit, curve_fit_many, fit_likelihood
from fastada.optimize import methods, minimize, minimize_many, minimize_sum
from fastada.optimizers import AdaDelta, AdaGrad, Adam, JitRule, RMSProp

__all__ = [
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "JitRule",
    "RMSProp",
    "curve_fit",
    "curve_fit_many",
    "fit_likelihood",
    "methods",
    "minimize",
    "minimize_many",
    "minimize_sum",
    "schedules",
]


def __getattr__(name: str) -> ModuleType:
    # These need optional packages, so they load when first used.
    if name in ("plot", "torch"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
