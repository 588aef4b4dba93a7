"""The fitted curve at any x, with its uncertainty to first order (the delta method)."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastada.backends.tiers import choose_tier
from fastada.fitting.data.observations import fetched
from fastada.fitting.data.parameters import Model
from fastada.fitting.data.points import Floats
from fastada.fitting.result.solution import CHANGED, Solution, inverse_factor
from fastada.fitting.search.kernels import is_small_fit
from fastada.inputs.arrays import as_real_array
from fastada.inputs.kinds import computed
from fastada.inputs.masks import masked_as_nan, with_masks
from fastada.solvers.levenberg.state import LOWER, UPPER
from fastada.tracing import Untraceable
from fastada.tracing.arrays.base import call
from fastada.tracing.record.replay import replayer
from fastada.tracing.record.tangents import pusher
from fastada.tracing.recording import Signature
from fastada.tracing.sandbox.objects import Adapted
from fastada.tracing.vector import TracedVector

Values = NDArray[np.inexact]
_STEP = 1e-3  # Of a difference, in standard errors. A noisy model needs a whole one.
_UNSEEN = 1e-4  # A relative change in the curve that counts as none.


def _as_floats(value: Any) -> Any:
    """Return numbers as an array, with NaN where they are masked, and other objects as they are."""
    value = fetched("x", computed(value))
    if isinstance(value, list | tuple) and len(value) and np.ndim(value[0]) > 1:
        value = np.broadcast_arrays(*value)  # A sparse grid.
    if not isinstance(value, np.ndarray | list | tuple | range) and not np.isscalar(value):
        return value
    value = with_masks(value)
    return np.where(np.ma.getmask(value), np.nan, as_real_array("x", value).astype(float))


@np.errstate(all="ignore")
def predict(solution: Solution, x: Any) -> Values:
    """Return the curve at x, or by default at the data."""
    if not solution.tier().run(solution.curve.is_unchanged):
        raise RuntimeError(CHANGED)
    given, x = x, _input(solution, x)
    values = masked_as_nan(solution.curve.model(x, *_answer(solution))) * 1.0
    if values.size == 1 and isinstance(x, np.ndarray):
        return values.reshape(()) * np.ones(() if np.isscalar(given) else x.shape[-1:])
    return values


@np.errstate(all="ignore")
def band(
    solution: Solution, x: Any, level: float, prediction: bool, sigma: ArrayLike | None
) -> tuple[Values, Values]:
    """Return the limits of the curve, or of a new point."""
    quantile, values, curve = solution.quantile(level), predict(solution, x), solution.curve
    if prediction and curve.y is None:
        raise ValueError("a likelihood has no prediction band: its curve is that of new events")
    if sigma is not None and not (prediction and curve.scatter is not None):
        raise ValueError("sigma is for a prediction band, and not for one of counts")
    if quantile == math.inf or not values.size:
        return values - math.inf, values + math.inf
    variance = _variance(solution, _input(solution, x), values)
    variance = np.broadcast_to(variance, (len(variance), values.size)).reshape(-1, *values.shape)
    if prediction and curve.scatter is None:
        return _of_counts(values, variance[0], level)
    if prediction and curve.scatter:
        noise = _sigma_at(solution, x, sigma, values.shape)
        parts = [noise.real, noise.imag if noise.dtype.kind == "c" else noise]
        variance = variance + curve.scatter * np.square(parts[: len(variance)])
    # The parts of a complex number lie side by side.
    reach = np.stack(list(quantile * np.sqrt(variance)), axis=-1)
    reach = reach.view(complex if len(variance) == 2 else float)[..., 0]
    return values - reach, values + reach


def _input(solution: Solution, x: Any) -> Any:
    own = solution.curve.x
    x = _as_floats(own if x is None else [x] if np.isscalar(x) else x)
    is_series = hasattr(own, "iloc") and own.ndim == 1 and solution.curve.y is not None
    return type(own)(x) if is_series and np.ndim(x) == 1 else x  # As the fit gave it to the model.


def _answer(solution: Solution) -> Floats:
    return solution.parameters.with_free(solution.found.x)


def _variance(solution: Solution, x: Any, values: Values) -> Floats:
    """Return a row of variances for the real parts, and one for any imaginary parts."""
    axes, null = _axes(solution)
    model = Adapted(partial(_flat, values.dtype.kind == "c"), solution.curve.model)
    slopes = _slopes(solution, model, x, np.vstack([axes, null]))
    variance = np.sum(slopes[: len(axes)] ** 2, axis=0)
    size: float = np.max(np.abs(values), where=np.isfinite(values), initial=0.0)
    variance[(abs(slopes[len(axes) :]) > _UNSEEN * size).any(axis=0)] = math.inf
    return variance.reshape(1 + (values.dtype.kind == "c"), -1)


def _axes(solution: Solution) -> tuple[Floats, Floats]:
    """Return rows A with covariance A'A, and rows that are moves which the data cannot see.

    The Jacobian's own factor keeps digits that the covariance loses, as for a line in time.
    """
    (axes, null), covariance, x = (
        inverse_factor(solution.found),
        solution.covariance,
        solution.found.x,
    )
    null /= np.max(abs(null) / np.where(x, abs(x), 1.0), axis=1, keepdims=True)
    is_known = covariance.diagonal() < math.inf
    ratios = (covariance.diagonal() / np.sum(axes**2, axis=0))[is_known]
    if not len(ratios):
        return axes * math.sqrt(solution.curve.scatter or 1.0), null
    if not is_known.all() or np.ptp(ratios) <= 1e-6 * ratios.max():
        return axes * math.sqrt(ratios.max()), null
    errors = np.sqrt(covariance.diagonal())
    variances, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
    return np.sqrt(variances.clip(0))[:, None] * vectors.T * errors, null


def _flat(is_complex: bool, model: Model, p: Floats, x: Any) -> Any:
    values = model(x, *p)
    return call(np.stack, [values.real, values.imag]) if is_complex else values


def _slopes(solution: Solution, model: Adapted, x: Any, moves: Floats) -> Floats:
    """Return the curve's derivative along each move: from `jac`, a trace, or differences."""
    p, free, jac = _answer(solution), solution.parameters.free, solution.curve.jac
    if jac:
        return moves @ masked_as_nan(jac(x, *p)).reshape(-1, len(p)).T[free]
    directions = np.zeros((len(moves), len(p)))
    directions[:, free] = moves

    def traced() -> Floats:
        tracer = TracedVector(Signature(model, (x,)))
        tracer.bounds = p.copy(), p.copy()
        tracer.bounds[0][free], tracer.bounds[1][free] = solution.found.w[[LOWER, UPPER]]
        tracer.evaluate(p)
        tracer.confirm(p)
        return tracer.push(directions)

    if solution.curve.may_trace:
        with suppress(Untraceable):
            is_small = is_small_fit(getattr(x, "size", 1), len(free))
            return choose_tier(is_small, (replayer,), (pusher,)).run(traced)
    return np.array([_difference(solution, model, x, move) for move in moves])


def _difference(solution: Solution, model: Adapted, x: Any, move: Floats) -> Floats:
    """Take a central difference, about a centre that is far enough inside the bounds."""
    found, step = solution.found, 1.0 if solution.is_noisy else _STEP
    lower, upper = found.w[LOWER], found.w[UPPER]
    step = min(step, np.min((upper - lower) / abs(4 * move)))
    centre = np.clip(found.x, lower + 1.01 * step * abs(move), upper - 1.01 * step * abs(move))
    above, below = (
        masked_as_nan(model(solution.parameters.with_free(centre + side * move), x)).flatten()
        for side in (step, -step)
    )
    return (above - below) / (2 * step)


def _sigma_at(
    solution: Solution, x: Any, sigma: ArrayLike | None, shape: tuple[int, ...]
) -> Values:
    curve = solution.curve
    is_own = sigma is None and curve.sigma is not None
    noise = masked_as_nan(fetched("sigma", computed(curve.sigma)) if is_own else with_masks(sigma))
    if sigma is None and not is_own:
        return np.ones(shape)
    if is_own and noise.ndim == 2 and np.ndim(curve.y) == 1:
        noise = np.sqrt(noise.diagonal())
    if is_own and np.all(noise == noise.flat[0]):
        noise = noise.flat[0]
    elif is_own and x is not None:
        raise ValueError("the fit's sigma varies, so a prediction band needs sigma at these x")
    if np.any(noise.real < 0):
        raise ValueError("sigma must not be negative")
    return np.broadcast_to(noise.reshape(shape) if noise.size == math.prod(shape) else noise, shape)


def _of_counts(mean: Values, variance: Floats, level: float) -> tuple[Values, Values]:
    """With a gamma distribution for their mean, the counts are negative binomial."""
    from scipy.stats import nbinom

    variance = np.maximum(variance, 1e-9 * mean)
    counts = nbinom(mean * mean / variance, mean / (mean + variance))
    lower, upper = (np.where(mean == 0, 0.0, counts.ppf((1 + s * level) / 2)) for s in (-1, 1))
    return lower, upper
