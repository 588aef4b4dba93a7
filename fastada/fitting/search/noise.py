"""Measure the noise in a model's own values, as from an adaptive solver, and step clear of it.

All that is asked of the data are sums over their points, so that they may lie in chunks.
"""

import math
from copy import copy
from functools import partial
from itertools import product

import numpy as np

from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.called import CalledModel
from fastada.fitting.objectives.objective import Objective
from fastada.solvers.levenberg.state import DIAGONAL, LOWER, UPPER, Runs, Work, X

_SAMPLES = 7  # On a line, for differences up to the sixth.
_MAX_RESCALINGS, _MAX_GROWTH = 16, 4.0
_CLEARANCE = 4  # The least change over a step, in units of the noise.
_RIPPLE_SPACINGS, _RIPPLE_LINES = (0.5, 1.5), 4  # In standard errors; for so many parameters.
_MAX_BEND = 20  # A second difference of so many times the change means that steps are too long.


class NoisyObjective(Objective):
    """Central differences along the principal axes of the fit, which are kept up to date.

    Each step changes the values by a set multiple of their noise. Steps along single parameters
    would not do: where those are correlated, the noise would pass for information.

    Attributes
    ----------
    is_clear
        Whether the latest steps all stood clear of the noise.
    """

    def __init__(self, inner: Objective, spacing: Floats, noise: float, size: float) -> None:
        self._inner, self._steps, self.noise, self.is_clear = inner, np.diag(spacing), noise, False
        self.count, self.precision, self.may_reorthogonalise = (
            inner.count,
            inner.precision,
            inner.may_reorthogonalise,
        )
        self.resolution = Objective.resolution if inner.may_reorthogonalise else inner.resolution
        if inner.is_likelihood:
            # In standard errors. A second difference is then good to a tenth.
            self.change = max(_CLEARANCE * noise, 5 * math.sqrt(noise))
        else:
            # The cube root balances noise against truncation in a central difference.
            self.change = _CLEARANCE * noise * max(size / noise / 300, 1) ** (1 / 3)
        self._adapts = inner.is_likelihood or noise < size / 10

    def widened(self) -> "NoisyObjective":
        """Return the same with longer steps, which stay as they are."""
        other = copy(self)
        other._steps, other._adapts = 1.5 * self._steps, False
        return other

    def sums(self, runs: Runs, w: Work) -> Floats:
        n = w.shape[1]
        for _ in range(_MAX_RESCALINGS):
            room = (w[UPPER] - w[LOWER]) / 4
            self._steps /= np.fmax(np.max(abs(self._steps) / room, axis=1, keepdims=True), 1)
            sums, response = self._inner.wide_sums(runs, w, self._steps)
            if not response.any():  # The trial is refused on its value alone.
                break
            self.is_clear = False
            if not (self._adapts and np.isfinite(response).all()):
                break
            squares, axes = np.linalg.eigh(response[1:].reshape(n, n))
            factors = self.change / np.sqrt(np.maximum(squares, (self.change / _MAX_GROWTH) ** 2))
            self.is_clear = bool(np.all(abs(np.log(factors)) < 0.6))
            if math.sqrt(response[0]) > _MAX_BEND * self.change and factors.min() > 0.5:
                break
            self._steps = factors[:, None] * (axes.T @ self._steps)
            if self.is_clear:
                break
        return sums


def clear_of_noise(
    objective: Objective, w: Work, errors: Floats, reach: float, rng: np.random.Generator
) -> NoisyObjective | None:
    """Return an objective with wide differences if the model is noisy near X, and else None.

    `errors` are those of each parameter alone. `reach`, up to 1, scales the moves that are tried.
    """
    p = w[X]
    above, below = w[UPPER] - p, p - w[LOWER]
    spacing = reach * np.fmin(50 * errors, 7e-3 * np.where(p, abs(p), 1.0))
    spacing = np.maximum(spacing, 64 * np.spacing(abs(p)))
    spacing = np.minimum(spacing, np.maximum(above, below) / (_SAMPLES + 1))

    def sampled() -> tuple[float, float]:
        # No regular direction would do: scaling all the rates leaves a solver's errors alone.
        move = spacing * rng.uniform(0.5, 1, len(p)) * rng.permutation(np.resize([1, -1], len(p)))
        move = np.where((-below <= _SAMPLES * move) & (_SAMPLES * move <= above), move, -move)
        return _noise_along(objective, p, move)

    noise, size = sampled()
    if not noise:
        return None
    return NoisyObjective(objective, spacing, max(noise, sampled()[0], sampled()[0]), size)


def is_ripple(objective: Objective, w: Work, covariance: Floats) -> bool:
    """Is the model noisy within a few standard errors of the minimum at X?

    Noise may be smooth from near, and have minima of its own. Their errors are too small, as they
    measure a ripple's width. That shows best along the directions that are least determined.
    """
    weakest = np.argsort(-covariance.diagonal() * w[DIAGONAL])[:_RIPPLE_LINES]
    for i, errors in product(weakest, _RIPPLE_SPACINGS):
        move = errors * covariance[i] / math.sqrt(covariance[i, i])
        start = w[X] - _SAMPLES // 2 * move
        ends = np.array([start, 2 * w[X] - start])
        if (
            np.all((w[LOWER] <= ends) & (ends <= w[UPPER]))
            and _noise_along(objective, start, move)[0]
        ):
            return True
    return False


def _noise_along(objective: Objective, p: Floats, move: Floats) -> tuple[float, float]:
    """Return the norms of the noise, which is zero for a smooth model, and of the values."""
    move = (p + move) - p  # So that rounding the parameters adds no noise.
    sums = objective.over_points(partial(_difference_table, p.copy(), move))
    rough, size, fourth, sixth = sums[0], *np.sqrt(sums[1:4])
    is_noise = rough > 0.4 * objective.count and sixth > 0.55 * fourth
    if not (is_noise and fourth > max(10 * objective.precision, 1e-9) * size > 0):
        return 0.0, size
    # Noise that all events share, as from a normalisation, adds up in a likelihood.
    shared = math.sqrt(np.mean(sums[4:] ** 2)) if objective.is_likelihood else 0.0
    return max(fourth, shared), size


def _difference_table(p: Floats, move: Floats, model: CalledModel) -> Floats:
    """Return sums over the points, from their values at equal steps along a line.

    A smooth function's differences vanish as their order grows, and those of noise do not
    (More and Wild, Estimating computational noise, 2011). A kink or a step touches few points.
    The sums are the number of rough points; the squares of the values; the variance that the
    fourth differences imply, and the sixth; then the fourth differences themselves.
    """
    line = np.array([np.array(model(p + k * move), float) for k in range(_SAMPLES)])
    table = [np.diff(line, k, axis=0) / math.sqrt(math.comb(2 * k, k)) for k in (2, 4, 6)]
    second, fourth, sixth = (np.mean(rows * rows, axis=0) for rows in table)
    is_rough = (sixth > 0.01 * second) & (fourth > 1e-20 * line[0] * line[0])
    totals = is_rough.sum(), line[0] @ line[0], fourth.sum(), sixth.sum()
    return np.r_[totals, table[1].sum(axis=1)]
