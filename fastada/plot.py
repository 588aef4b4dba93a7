"""Pictures of a run and of a fit. They need matplotlib: ``pip install fastada[plot]``."""

from __future__ import annotations  # Keeps `help` from spelling out ArrayLike.

import contextlib
from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from fastada.fitting.data.observations import fetched
from fastada.fitting.data.points import Floats
from fastada.fitting.result.result import FitResult, solution_of
from fastada.inputs.kinds import computed

__all__ = ["fit", "history"]

_CURVE_POINTS = 1000
_SAMPLES_PER_BIN, _MAX_BINS = 32, 100
_Panels = tuple[Axes, Axes]
_Function = Callable[[Floats], Any]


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
    model: FitResult | Callable[..., Any],
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    popt: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    axes: tuple[Axes, Axes] | None = None,
    *,
    level: float = 0.95,
    bins: ArrayLike | None = None,
) -> tuple[Axes, Axes]:
    """Plot data with a fitted model, above the residuals ``y - model(x, *popt)``.

    Parameters
    ----------
    model : FitResult or callable
        A result of `fastada.fit` or `fit_likelihood`, which needs none of the next four arguments
        and adds a confidence band. Or ``model(x, *popt)``, as for `curve_fit`.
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
    level : float
        The probability of a result's band.
    bins : int or array_like, optional
        The number of bins for a likelihood's events, or their edges.

    Returns
    -------
    pair of Axes

    Examples
    --------
    >>> _, below = fit(lambda x, a: a * x, [1, 2, 3], [2.5, 4, 5], [2.0], sigma=0.5)
    >>> below.lines[0].get_ydata()
    array([ 1.,  0., -2.])
    """
    if isinstance(model, FitResult):
        if not (x is None and y is None and popt is None and sigma is None):
            raise TypeError("a result has its own data: give only axes, level and bins, by name")
        return _result(model, axes, level, bins)
    if x is None or y is None or popt is None:
        raise TypeError("give a result of fastada.fit, or a model with x, y and popt")
    if isinstance(popt, tuple) and len(popt) == 2 and np.ndim(popt[1]) == 2:
        raise ValueError("popt must be the parameters alone, without their covariance")
    parameters = np.atleast_1d(popt)
    return _series(lambda x: model(x, *parameters), x, y, sigma, axes)[0]


def _result(result: FitResult, axes: _Panels | None, level: float, bins: Any) -> _Panels:
    curve = solution_of(result, may_have_failed=True).curve
    x, y, sigma = (fetched("the data", computed(a)) for a in (curve.x, curve.y, curve.sigma))
    if y is None:
        (top, below), x, factor = _events(result.predict, curve.total, x, sigma, axes, bins)
    else:
        if curve.scatter is None:  # Counts have the variance of their mean.
            sigma = np.sqrt(result.predict())
        ((top, below), x), factor = _series(result.predict, x, y, sigma, axes), 1.0
    if result.success:
        order, limits = np.argsort(x), top.get_ylim()
        lower, upper = factor * np.array(result.band(x, level))[:, order]
        color, label = top.lines[-1].get_color(), f"{100 * level:.3g}% confidence"
        top.fill_between(x[order], lower, upper, color=color, alpha=0.3, lw=0, label=label)
        top.set_ylim(limits)  # A wide band must not squash the data.
        top.legend()
    return top, below


def _series(
    curve: _Function, x: ArrayLike, y: ArrayLike, sigma: ArrayLike | None, axes: _Panels | None
) -> tuple[_Panels, Floats]:
    """Return also the x at which the curve was drawn."""
    if np.iscomplexobj(y):
        raise ValueError("y must be real")
    x, y = _floats(x), _floats(y)
    if x.ndim != 1 or y.shape != x.shape:
        raise ValueError(f"x and y must be 1-D and of one length, got {x.shape} and {y.shape}")
    # As in the fit, the model is given the x of the points that are left out too.
    x, y, errors = np.array([x, y, _errors(sigma, len(y))])[:, np.isfinite(x)]
    kept = np.isfinite(y) & np.isfinite(errors)
    if not kept.any():
        raise ValueError("no point has finite x, y and sigma")
    try:
        fitted = np.broadcast_to(curve(x), x.shape)
    except (ValueError, ArithmeticError):  # They may be outside its domain.
        x, y, errors, kept = x[kept], y[kept], errors[kept], kept[kept]
        fitted = np.broadcast_to(curve(x), x.shape)
    residuals = (y - fitted) / np.where(errors > 0, errors, np.nan)
    bars, line = None if sigma is None else errors[kept], _refined(curve, x, fitted, x[kept])
    return _draw(axes, x[kept], y[kept], bars, residuals[kept], line), line[0]


def _events(
    density: _Function, total: float, events: Any, weights: Any, axes: _Panels | None, bins: Any
) -> tuple[_Panels, Floats, float]:
    """Draw a histogram. Return also the density's x, and its factor."""
    if np.ndim(events) != 1:
        raise ValueError(f"only events of one variable can be drawn, not shape {np.shape(events)}")
    x = _floats(events)
    w = np.ones(len(x)) if weights is None else _floats(weights)
    x, w = np.array([x, w])[:, np.isfinite(x) & np.isfinite(w) & (w != 0)]
    count = min(round(2 * len(x) ** 0.4), _MAX_BINS)
    edges = np.histogram_bin_edges(x, count if bins is None else bins)
    if is_discrete := np.all(x == x.round()):
        step = np.ceil((np.ptp(x) + 1) / count)
        edges = np.arange(x.min() - 0.5, x.max() + step, step) if bins is None else edges
    widths, fractions = np.diff(edges), (np.arange(_SAMPLES_PER_BIN) + 0.5) / _SAMPLES_PER_BIN
    fine = (edges[:-1, None] + widths[:, None] * fractions).ravel()
    fine, factor = fine.round() if is_discrete else fine, total * widths.mean()
    heights = factor * density(fine)
    observed, squares = (np.histogram(x, edges, weights=w**k)[0] for k in (1, 2))
    per_bin, expected = widths.mean() / widths, heights.reshape(len(widths), -1).mean(axis=1)
    observed, errors = observed * per_bin, np.sqrt(squares) * per_bin
    # Pearson's residuals, which an empty bin has too, for events of the bin's typical weight.
    sizes = np.histogram(x, edges, weights=abs(w))[0]
    typical = np.divide(squares, sizes, np.full(len(sizes), w @ w / abs(w).sum()), where=sizes > 0)
    spread = np.sqrt((expected + sizes * per_bin - observed) * per_bin * typical)
    residuals = (observed - expected) / np.where(spread > 0, spread, np.nan)
    panels = _draw(axes, edges[:-1] + widths / 2, observed, errors, residuals, (fine, heights))
    panels[0].set_ylabel(f"events per {widths.mean():.3g}")
    return panels, fine, factor


def _draw(
    axes: _Panels | None,
    x: Floats,
    y: Floats,
    errors: Floats | None,
    residuals: Floats,
    line: tuple[Floats, Floats],
) -> _Panels:
    top, below = axes if axes is not None else _new_panels()
    top.errorbar(x, y, errors, fmt=".", elinewidth=0.6, label="data")
    top.plot(*np.array(line)[:, np.argsort(line[0])], label="fit", zorder=3)
    top.legend()
    below.plot(x, residuals, ".")
    below.axhline(0, color="black", linewidth=0.8)
    below.set_ylabel("residual" if errors is None else "residual / sigma")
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


def _refined(curve: _Function, x: Floats, fitted: Floats, shown: Floats) -> tuple[Floats, Floats]:
    """Evaluate the model between the data too, unless that changes its values at the data."""
    places, shares = np.unique(shown), np.linspace(0, 1, _CURVE_POINTS)
    # Some follow the data's own spacing, which may be logarithmic.
    between = np.interp(shares, np.linspace(0, 1, len(places)), places)
    fine = np.unique(np.r_[places, between, np.linspace(places[0], places[-1], _CURVE_POINTS)])
    # A convolution, a running sum or a model that holds an array makes sense only on its own x.
    with contextlib.suppress(ValueError, IndexError):
        values, is_shown = np.broadcast_to(curve(fine), fine.shape), np.isin(x, shown)
        if np.allclose(values[np.searchsorted(fine, x[is_shown])], fitted[is_shown], 1e-9, 0):
            return fine, values
    return x, fitted
