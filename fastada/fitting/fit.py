"""`fit`: `curve_fit`, with a result that can be published."""

from __future__ import annotations  # Keeps `help` from spelling out ArrayLike.

from collections.abc import Mapping
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from fastada.fitting.curve import solve_curve
from fastada.fitting.data.forms import Form
from fastada.fitting.data.parameters import Model
from fastada.fitting.options import read_options
from fastada.fitting.result.result import FitResult, repeatable
from fastada.fitting.result.series import conclude
from fastada.fitting.result.solution import Snapshot
from fastada.inputs.bounds import UNBOUNDED


def fit(
    f: Model,
    xdata: Any,
    ydata: ArrayLike,
    p0: ArrayLike | Mapping[str, float] | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = UNBOUNDED,
    method: Any = None,
    jac: Model | str | None = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    fixed: Any = None,
    loss: str = "linear",
    f_scale: float = 1.0,
    **kwargs: Any,
) -> FitResult:
    """Fit ``f(xdata, *params)`` to `ydata`, and return a result that prints as a table.

    The arguments are those of `curve_fit`, and so are the parameters and their covariance.
    `full_output` has no effect. A fit that finds no minimum does not raise: its `success` is
    false and its errors are NaN.

    Returns
    -------
    FitResult

    Examples
    --------
    >>> import fastada
    >>> def line(x, slope, level):
    ...     return slope * x + level
    >>> result = fastada.fit(line, [0, 1, 2, 3], [1.1, 2.9, 5.2, 6.8], {"slope": 1, "level": 0})
    >>> round(result.values["slope"], 2), round(result.errors["slope"], 2), result.dof
    (1.94, 0.09, 2)
    >>> [round(limit, 2) for limit in result.interval("slope", 0.95)]
    [1.55, 2.33]
    """
    copied, options = Snapshot(), read_options(method, loss, f_scale, dict(kwargs))
    form = Form(f, copied(xdata), copied(ydata), copied(sigma))
    finish = partial(conclude, form, jac if callable(jac) else None, copied.is_complete)
    result = solve_curve(
        finish, form, p0, absolute_sigma, bounds, method, jac, nan_policy, fixed, options
    )
    kwargs |= {"absolute_sigma": absolute_sigma, "method": method, "jac": jac, "loss": loss}
    kwargs |= {"sigma": form.sigma, "nan_policy": nan_policy, "f_scale": f_scale}
    return repeatable(result, partial(fit, *form[:3], **kwargs) if copied.is_complete else None)
