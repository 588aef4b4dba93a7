"""Adaptive optimizers as fused Numba kernels, with SciPy-style minimization and fitting.

`curve_fit`, `curve_fit_many`, `fit_likelihood`
    Fit a NumPy model to one series, to every pixel, or to events, with error bars.
`minimize`, `minimize_many`, `minimize_sum`
    Minimize one function, many small ones, or a mean over rows of data.
`AdaDelta`, `RMSProp`, `AdaGrad`, `Adam`, `JitRule`
    Step arrays in place, in your own loop.
`fastada.torch`, `fastada.plot`
    Drop-in torch optimizers, and plots. These need torch and Matplotlib.
"""

import importlib
import types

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


def __getattr__(name: str) -> types.ModuleType:
    # These need optional packages, so they load when first used.
    if name in ("plot", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
