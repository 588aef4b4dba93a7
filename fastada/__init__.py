"""Adaptive optimizers as fused Numba kernels, with SciPy-style minimization and fitting.

`curve_fit`, `curve_fit_many`
    Fit a NumPy model to one series or to every pixel, with error bars.
`fit`, `fit_likelihood`
    Fit a series or events. The `FitResult` prints as a table, and gives intervals and bands.
`least_squares`
    Fit a vector of residuals, with an exact Jacobian that is sparse where it can be.
`minimize`, `minimize_many`, `minimize_sum`
    Minimize one function, many small ones, or a mean over rows of data.
`value_and_grad`
    The exact gradient of a NumPy function.
`AdaDelta`, `RMSProp`, `AdaGrad`, `Adam`, `JitRule`
    Step arrays in place, in your own loop.
`fastada.torch`, `fastada.plot`
    Drop-in torch optimizers, and plots. These need torch and Matplotlib.
"""

from importlib import import_module
from threading import RLock
from typing import TYPE_CHECKING, Any

from fastada import interop  # noqa: F401 (It registers the arrays of Dask and xarray.)

if TYPE_CHECKING:
    from fastada import schedules
    from fastada.fitting.curve import curve_fit
    from fastada.fitting.fit import fit
    from fastada.fitting.likelihood import fit_likelihood
    from fastada.fitting.many import curve_fit_many
    from fastada.fitting.result.result import FitResult
    from fastada.fitting.squares import least_squares
    from fastada.optimize import methods
    from fastada.optimize.gradient import value_and_grad
    from fastada.optimize.many import minimize_many
    from fastada.optimize.single import minimize
    from fastada.optimize.sums import minimize_sum
    from fastada.optimizers import AdaDelta, AdaGrad, Adam, JitRule, RMSProp

__all__ = [
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "FitResult",
    "JitRule",
    "RMSProp",
    "curve_fit",
    "curve_fit_many",
    "fit",
    "fit_likelihood",
    "least_squares",
    "methods",
    "minimize",
    "minimize_many",
    "minimize_sum",
    "schedules",
    "value_and_grad",
]

# Each name loads when first used, so that a call pays only for its own modules.
_HOMES = {
    **dict.fromkeys(["AdaDelta", "AdaGrad", "Adam", "JitRule", "RMSProp"], "optimizers"),
    "curve_fit": "fitting.curve",
    "curve_fit_many": "fitting.many",
    "fit": "fitting.fit",
    "FitResult": "fitting.result.result",
    "fit_likelihood": "fitting.likelihood",
    "least_squares": "fitting.squares",
    "minimize": "optimize.single",
    "minimize_many": "optimize.many",
    "minimize_sum": "optimize.sums",
    "value_and_grad": "optimize.gradient",
}
_MODULES = {
    "methods": "optimize.methods",
    "schedules": "schedules",
    "plot": "plot",
    "torch": "torch",
}
_LOADING = RLock()  # Threads that enter a package by different modules can deadlock.


def __getattr__(name: str) -> Any:
    if name not in _HOMES and name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with _LOADING:
        module = import_module(f"{__name__}.{_HOMES.get(name) or _MODULES[name]}")
    return globals().setdefault(name, getattr(module, name) if name in _HOMES else module)


def __dir__() -> list[str]:
    return __all__
