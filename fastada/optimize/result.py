"""The result of `minimize`, with the entries that the callers of SciPy's methods read."""

from collections.abc import ItemsView, Iterator, ValuesView
from contextlib import suppress

import numpy as np
from scipy.optimize import OptimizeResult

from fastada.inputs.bounds import Box, held_slopes
from fastada.optimize.conventions import METHODS
from fastada.optimize.hess_inv import MAX_DENSE, Answer, InverseHessianOperator
from fastada.optimize.settings import Settings

_NEED_THE_OBJECTIVE = Answer, InverseHessianOperator
_KEY = "hess_inv"


class Result(OptimizeResult):
    """SciPy's result. Until it is read, the entry `hess_inv` holds an `Answer`."""

    def __getitem__(self, key: str) -> object:
        value = super().__getitem__(key)
        if isinstance(value, Answer):
            value = self[key] = value.inverse_hessian()
        return value

    def get(self, key: str, default: object = None) -> object:
        return self[key] if key in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:
        """Being overridden, this makes ``dict(result)`` read each entry through `__getitem__`."""
        return super().__iter__()

    def items(self) -> ItemsView[str, object]:
        return ItemsView(self)

    def values(self) -> ValuesView[object]:
        return ValuesView(self)

    def __repr__(self) -> str:
        shown = OptimizeResult(super().items())
        if isinstance(shown.get(_KEY), Answer):
            shown[_KEY] = "<worked out when read>"
        return repr(shown)

    def __copy__(self) -> "Result":
        return Result(super().items())

    def __reduce__(self) -> tuple[object, ...]:
        """The objective cannot travel, so the matrix goes along, if this is a minimum."""
        if super().get("success"):
            with suppress(Exception):  # The answer itself must not be lost.
                self.get(_KEY)
        kept = [item for item in super().items() if not isinstance(item[1], _NEED_THE_OBJECTIVE)]
        return OptimizeResult, (kept,)


def as_scipys(result: OptimizeResult, settings: Settings, bounds: Box | None) -> OptimizeResult:
    """Say what ran, and add what the method that was named would have added or printed."""
    result["method"] = settings.method
    if settings.named and METHODS[settings.named].has_inner_loop:
        result["nhev"] = 0
    if settings.named in ("cobyla", "cobyqa"):
        result.setdefault("maxcv", 0.0)
    elif isinstance(result.x, np.ndarray):
        _add_own_entries(result, settings, bounds)
    if settings.named and settings.options.get("disp"):
        print(f"{result.message} fun={result.fun:.10g}, nit={result.nit}, nfev={result.nfev}")
    return result


def _add_own_entries(result: OptimizeResult, settings: Settings, bounds: Box | None) -> None:
    x = result.x.ravel()
    if settings.named == "nelder-mead" and x.size <= MAX_DENSE:  # It has shrunk to a point.
        result["final_simplex"] = np.tile(x, (x.size + 1, 1)), np.full(x.size + 1, result.fun)
    elif settings.named == "powell" and x.size <= MAX_DENSE:
        result["direc"] = np.eye(x.size)
    elif settings.named == "trust-constr":
        sign = -1.0 if settings.options.get("maximize") else 1.0
        slopes = result.get("lagrangian_grad", sign * result.jac.ravel())
        v, constr = result.get("v", []), result.get("constr", [])
        if bounds:  # They come last, as one more constraint.
            held = held_slopes(x, slopes, bounds)
            slopes, v, constr = slopes - held, [*v, -held], [*constr, x.copy()]
        result.update(v=v, constr=constr, lagrangian_grad=slopes, optimality=abs(slopes).max())
        result.update(grad=result.jac, niter=result.nit)
        result.setdefault("constr_violation", 0.0)
