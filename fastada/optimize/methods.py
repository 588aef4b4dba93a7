"""Methods for SciPy's own `minimize`, and for what is built on it.

Examples
--------
>>> import fastada, scipy.optimize
>>> result = scipy.optimize.minimize(scipy.optimize.rosen, [0, 0], method=fastada.methods.adadelta)
>>> result.x.round(6)
array([1., 1.])
"""

from dataclasses import dataclass
from typing import Any

from scipy.optimize import OptimizeResult

from fastada.optimize.single import minimize
from fastada.rules import RULES


@dataclass(frozen=True)
class Method:
    """A rule in the form that SciPy's ``method=`` takes."""

    rule_name: str

    def __call__(
        self,
        fun: Any,
        x0: Any,
        args: Any = (),
        jac: Any = None,
        hess: Any = None,
        hessp: Any = None,
        bounds: Any = None,
        constraints: Any = (),
        callback: Any = None,
        **options: Any,
    ) -> OptimizeResult:
        return minimize(
            fun,
            x0,
            args,
            self.rule_name,
            jac,
            hess,
            hessp,
            bounds,
            constraints,
            None,
            callback,
            options,
        )


_METHODS = {name.replace("-", "_"): Method(name) for name in RULES}
__all__ = list(_METHODS)


def __getattr__(name: str) -> Method:
    if name not in _METHODS:
        raise AttributeError(f"no method {name!r}: choose from {', '.join(_METHODS)}")
    return _METHODS[name]


def __dir__() -> list[str]:
    return __all__
