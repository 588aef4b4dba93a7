"""`curve_fit_many`: one model, and a fit for each series."""

from __future__ import annotations  # Keeps `help` from spelling out ArrayLike.

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.optimize import OptimizeResult

from fastada.fitting.data.parameters import Model
from fastada.fitting.many.arguments import Arguments
from fastada.fitting.many.dispatch import fit_all
from fastada.inputs.bounds import UNBOUNDED
from fastada.inputs.kinds import LABELLED


def curve_fit_many(
    f: Model,
    xdata: Any,
    ydata: ArrayLike,
    p0: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    *,
    bounds: Any = UNBOUNDED,
    fixed: Any = None,
    shared: Any = None,
    mask: ArrayLike | None = None,
    nan_policy: str | None = None,
    loss: str = "linear",
    f_scale: float = 1.0,
    method: Any = None,
    maxfev: int | None = None,
    ftol: float | None = None,
    covariance: bool = False,
    dtype: DTypeLike = np.float64,
    device: str | None = None,
    progress: bool = False,
    dim: Any = None,
) -> OptimizeResult:
    """Fit ``f(xdata, *params)`` to each series along the last axis of `ydata`.

    Each is fitted as by `curve_fit`. One that fails gets a status, and leaves the others alone.

    Parameters
    ----------
    f : callable
        The model of one series, as for `curve_fit`. A NumPy model runs compiled on all cores,
        or if it is elementwise on a GPU. One that cannot be traced runs in a Python loop.
    xdata : array_like or object
        Shared, of shape (m,) or (k, m); or for each fit, of shape (..., m) or (..., k, m).
    ydata : array_like of shape (..., m)
        Of any layout, real or complex. For a grid in `xdata`, as from `np.meshgrid`, it has shape
        (..., h, w). Points that are masked here, in `xdata` or in `sigma` are left out. A Dask
        array gives lazy results, and an xarray DataArray labelled ones.
    p0 : array_like of shape (p,) or (..., p), optional
        The start; or a list with a number, or a map of shape (...), for each parameter.
        Without one, starts are found from the data, as in `curve_fit`.
    sigma : array_like, optional
        The standard deviations of `ydata`, in any shape that broadcasts to it.
    absolute_sigma : bool
        Whether to take `sigma` as it is, or scale it to match each fit's residuals.
    bounds : (lower, upper) or `scipy.optimize.Bounds`
        Each side is a number, or is given like `p0`. Equal bounds fix a parameter.
    fixed : sequence, optional
        The parameters that keep their value in `p0`: names, indices, or a flag for each.
    shared : sequence, optional
        The parameters that have one value for all the series, given like `fixed`. The answer and
        its errors are then those of one fit to all the data.
    mask : array_like of shape (...), optional
        True for the series to fit.
    nan_policy : {None, "omit"}
        Whether a NaN in `xdata` or `ydata` fails its series, or is left out of it.
    loss, f_scale, method, maxfev
        As for `curve_fit`. `maxfev` applies to each fit.
    ftol : float, optional
        As for `curve_fit`. By default SciPy's, 1.49e-8; or 1e-5 in float32.
    covariance : bool
        Whether to return `cov` too.
    dtype : {float64, float32}
        The type of the results, and on a GPU of the arithmetic too.
    device : {"cpu", "cuda", "cuda:1", ...}, optional
        By default, where the arrays are. Host data pass through a GPU in chunks.
    progress : bool
        Whether to show a progress bar.
    dim : str or sequence of str, optional
        The dimensions of a DataArray to fit along. By default those of `xdata`, or the last.

    Returns
    -------
    OptimizeResult
        `x` and `stderr` of shape (..., p), and if asked for, `cov` of shape (..., p, p). `fun`
        (the cost), `reduced_chi2`, `r_squared`, `success`, `status`, `nit` and `nfev` of shape
        (...). These are where `ydata` is.
        A fit that failed has NaN errors, and one that never began a NaN `x` too. `message`
        counts the ways in which the fits ended; `reason` says why `f` was not traced, or is None.
        With `shared`, the field `shared` has those parameters' `x`, `stderr` and `cov`.

    Examples
    --------
    >>> import numpy as np, fastada
    >>> t = np.linspace(0, 4, 50)
    >>> rates = np.array([[0.5, 1.0], [1.5, 2.0]])
    >>> y = np.exp(-rates[..., None] * t) + np.random.default_rng(0).normal(0, 0.005, (2, 2, 50))
    >>> result = fastada.curve_fit_many(lambda t, a, k: a * np.exp(-k * t), t, y)
    >>> result.x[..., 1].round(1)
    array([[0.5, 1. ],
           [1.5, 2. ]])
    """
    given = Arguments(
        f=f,
        xdata=xdata,
        ydata=ydata,
        p0=p0,
        sigma=sigma,
        bounds=bounds,
        mask=mask,
        absolute_sigma=absolute_sigma,
        fixed=fixed,
        shared=shared,
        nan_policy=nan_policy,
        loss=loss,
        f_scale=f_scale,
        method=method,
        maxfev=maxfev,
        ftol=ftol,
        covariance=covariance,
        dtype=dtype,
        device=device,
        progress=progress,
        dim=dim,
    )
    if LABELLED.holds(ydata):
        return LABELLED.form_of(fit_all)(given)
    if dim is not None:
        raise ValueError("dim needs ydata to be an xarray DataArray: fits run along the last axis")
    return fit_all(given)
