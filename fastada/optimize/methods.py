"""Methods for SciPy's own `minimize`, and for what is built on it.

Examples
--------
>>> import fastada, scipy.optimize
>>> result = scipy.optimize.minimize(scipy.optimize.rosen, [0, 0], method=fastada.methods.adadelta)
>>> result.x.round(6)
array([1., 1.])
"""

from dataclasses import dataclass

from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from fastada.backends.linking import Function
from fastada.optimize.single import minimize
from fastada.rules import RULES


@dataclass(frozen=True)
class Method:
    """A rule in the form that SciPy's ``method=`` takes."""

    rule_name: str

    def __call__(
        self,
        fun: Function,
        x0: ArrayLike,
        args: object = (),
        jac: Function | bool | str | None = None,
        hess: object = None,
        hessp: object = None,
        bounds: object = None,
        constraints: object = (),
        callback: Function | None = None,
        **options: object,
    ) -> OptimizeResult:
        leading = fun, x0, args, self.rule_name, jac, hess, hessp, bounds, constraints
        return minimize(*leading, callback=callback, options=options)


_METHODS = {name.replace("-", "_"): Method(name) for name in RULES}
__all__ = list(_METHODS)


def __getattr__(name: str) -> Method:
    if name not in _METHODS:
        raise AttributeError(f"no method {name!r}: choose from {', '.join(_METHODS)}")
    return _METHODS[name]


def __dir__() -> list[str]:
    return __all__
