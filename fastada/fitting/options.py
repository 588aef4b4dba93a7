"""Read the options of a fit, including those that SciPy passes on to its own solvers."""

import math
from typing import Any, NamedTuple

from fastada.fitting.objectives.losses import LOSSES, POISSON
from fastada.fitting.objectives.objective import Loss
from fastada.inputs.options import DEFAULT_RULE, read_rule, whole_number
from fastada.rules.options import NON_NEGATIVE, POSITIVE, choice

_SCIPY_METHODS = ("lm", "trf", "dogbox")
# These tune how SciPy's solvers travel, or when they give up digits. None changes the minimum.
_WITHOUT_EFFECT = frozenset(
    ["xtol", "gtol", "factor", "diag", "x_scale", "tr_solver", "tr_options", "jac_sparsity"]
) | {"verbose", "workers"}


class Options(NamedTuple):
    method: str = DEFAULT_RULE
    loss: Loss = Loss(0)
    maxfev: int | None = None
    ftol: float | None = None
    difference_step: float | None = None
    col_deriv: bool = False
    perseveres: bool = True  # As in `FitSettings`.


_DEFAULTS = Options()


def read_method(method: object) -> str:
    """Return the name of a rule. SciPy's methods stand for the default."""
    return read_rule(method, _SCIPY_METHODS)


def read_loss(loss: object, f_scale: object) -> Loss:
    kind, scale = LOSSES.index(choice("loss", loss, LOSSES)), POSITIVE.number("f_scale", f_scale)
    return Loss(kind, 0.0 if kind == POISSON else scale)


def read_limit(maxfev: object) -> int | None:
    """As in SciPy, zero means the default."""
    return min(whole_number("maxfev", maxfev, 1), 2**29) if maxfev else None


def read_options(method: object, loss: object, f_scale: object, given: dict[str, Any]) -> Options:
    """Check `curve_fit`'s options; `given` holds its further keywords, and is emptied."""
    if method is None and not given and (loss, f_scale) == ("linear", 1.0):
        return _DEFAULTS
    if "args" in given:
        raise ValueError("'args' is not a supported keyword argument.")
    limits = given.pop("max_nfev", None), given.pop("maxfev", None)
    ftol, epsfcn, step = (given.pop(name, None) for name in ("ftol", "epsfcn", "diff_step"))
    col_deriv = bool(given.pop("col_deriv", False))
    if unknown := sorted(given.keys() - _WITHOUT_EFFECT):
        raise TypeError(f"curve_fit() got an unexpected keyword argument {unknown[0]!r}")
    if epsfcn:
        step = math.sqrt(max(POSITIVE.number("epsfcn", epsfcn), math.ulp(1.0)))
    return Options(
        read_method(method),
        read_loss(loss, f_scale),
        read_limit(limits[0] or limits[1]),
        NON_NEGATIVE.number("ftol", ftol) if ftol else None,
        None if step is None else POSITIVE.number("diff_step", _largest(step)),
        col_deriv,
    )


def _largest(step: Any) -> Any:
    return max(step) if hasattr(step, "__len__") else step
