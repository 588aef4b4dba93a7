"""Pictures of a run and of a fit. They need matplotlib: ``pip install fastada[plot]``."""

from __future__ import annotations  # Keeps `help` from spelling out ArrayLike.

import contextlib
from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

__all__ = ["fit", "history"]

_CURVE_POINTS = 1000


def history(
    result: Any, minimum: float | None = None, ax: Axes | None = None, **style: Any
) -> Axes:
    """Plot the objective at each iteration of a run, against the evaluations spent.

    Parameters
    ----------
    result : OptimizeResult
        From a run with ``options={"history": True}``.
    minimum : float, optional
        Plot the distance from this value, on a logarithmic scale.
    ax : Axes, optional
        Where to draw, perhaps beside other runs. By default, a new figure.
    **style
        For ``Axes.plot``, such as `label` and `color`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import fastada, scipy.optimize
    >>> result = fastada.minimize(scipy.optimize.rosen, [-1.2, 1], options={"history": True})
    >>> history(result, minimum=0).get_yscale()
    'log'
    """
    if "history" not in result:
        raise ValueError('the result has no history: run with options={"history": True}')
    values = result.history.fun if minimum is None else abs(result.history.fun - minimum)
    ax = ax or plt.subplots(layout="constrained")[1]
    ax.plot(result.history.nfev, values, **style)
    ax.set(xlabel="evaluations", ylabel="objective")
    if minimum is not None:
        ax.set(yscale="log", ylabel="distance from the minimum value")
    if "label" in style:
        ax.legend()
    return ax


def fit(
    model: Callable[..., Any],
    x: ArrayLike,
    y: ArrayLike,
    popt: ArrayLike,
    sigma: ArrayLike | None = None,
    axes: tuple[Axes, Axes] | None = None,
) -> tuple[Axes, Axes]:
    """Plot data with a fitted model, above the residuals ``y - model(x, *popt)``.

    Parameters
    ----------
    model : callable
        ``model(x, *popt)``, as for `curve_fit`.
    x, y : array_like
        The data, 1-D. Points that are masked or not finite are left out.
    popt : array_like
        The fitted parameters.
    sigma : array_like, optional
        The errors of `y`: one for all, one each, or a covariance matrix, whose diagonal is
        used. They are drawn as bars, and divide the residuals. A point whose error is zero,
        such as an empty bin, has no residual.
    axes : pair of Axes, optional
        Where to draw the fit and the residuals. By default, a new figure.

    Returns
    -------
    pair of Axes

    Examples
    --------
    >>> _, below = fit(lambda x, a: a * x, [1, 2, 3], [2.5, 4, 5], [2.0], sigma=0.5)
    >>> below.lines[0].get_ydata()
    array([ 1.,  0., -2.])
    """
    if isinstance(popt, tuple) and len(popt) == 2 and np.ndim(popt[1]) == 2:
        raise ValueError("popt must be the parameters alone, without their covariance")
    x, y, popt = _floats(x), _floats(y), np.atleast_1d(popt)
    if x.ndim != 1 or y.shape != x.shape:
        raise ValueError(f"x and y must be 1-D and of one length, got {x.shape} and {y.shape}")
    errors = _errors(sigma, len(y))
    kept = np.isfinite(x) & np.isfinite(y) & np.isfinite(errors)
    if not kept.any():
        raise ValueError("no point has finite x, y and sigma")
    x, y, errors = x[kept], y[kept], errors[kept]
    residuals = (y - model(x, *popt)) / np.where(errors > 0, errors, np.nan)

    top, below = axes if axes is not None else _new_panels()
    top.errorbar(x, y, None if sigma is None else errors, fmt=".", elinewidth=0.6, label="data")
    top.plot(*_curve(model, x, popt), label="fit", zorder=3)
    top.legend()
    below.plot(x, residuals, ".")
    below.axhline(0, color="black", linewidth=0.8)
    below.set_ylabel("residual" if sigma is None else "residual / sigma")
    return top, below


def _new_panels() -> Any:
    return plt.subplots(2, sharex=True, height_ratios=[3, 1], layout="constrained")[1]


def _floats(values: ArrayLike) -> NDArray[Any]:
    return np.ma.asarray(values, float).filled(np.nan)


def _errors(sigma: ArrayLike | None, count: int) -> NDArray[Any]:
    errors = _floats(1.0 if sigma is None else sigma)
    if errors.shape not in ((), (1,), (count,), (count, count)):
        raise ValueError(f"sigma has shape {errors.shape}, which does not suit {count} points")
    each = errors.diagonal() if errors.ndim == 2 else np.broadcast_to(errors, count)
    if (each < 0).any() or not each.any():
        raise ValueError("sigma must be positive")
    return np.sqrt(each) if errors.ndim == 2 else each


def _curve(model: Callable[..., Any], x: NDArray[Any], popt: Any) -> tuple[Any, Any]:
    """Evaluate the model between the data too, unless that changes its values at the data."""
    at_data = np.broadcast_to(model(x, *popt), x.shape)
    fine = np.union1d(x, np.linspace(x.min(), x.max(), _CURVE_POINTS))
    # A convolution, a running sum or a model that holds an array makes sense only on its own x.
    with contextlib.suppress(ValueError, IndexError):
        values = np.broadcast_to(model(fine, *popt), fine.shape)
        if np.allclose(values[np.searchsorted(fine, x)], at_data, rtol=1e-9, atol=0):
            return fine, values
    order = np.argsort(x)
    return x[order], at_data[order]
