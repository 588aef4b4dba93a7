"""Measure the noise in a model's own values, as from an adaptive solver, and step clear of it."""

import math

import numpy as np

from fastada.fitting.models import CalledModel
from fastada.fitting.points import Floats

_SAMPLES = 7
_MAX_RESCALINGS, _MAX_GROWTH = 16, 4.0
_CLEARANCE = 4  # The least change over a step, in units of the noise.


class WideDifferences:
    """Central differences along the principal axes of the fit, which are kept up to date.

    Each step changes the values by a set multiple of their noise. Steps along single parameters
    would not do: where those are correlated, the noise would pass for information.
    """

    def __init__(self, model: CalledModel, spacing: Floats, noise: float, size: float) -> None:
        self._model, self._steps = model, np.diag(spacing)
        self._change = _CLEARANCE * noise * max(size / noise / 300, 1) ** (1 / 3)
        self._is_hopeless = noise > size / 10
        #: Whether the latest steps all stood clear of the noise.
        self.is_clear = False

    def derivatives(self, p: Floats, values: Floats, out: Floats) -> None:
        for _ in range(_MAX_RESCALINGS):
            steps = self._steps
            ends = np.array([self._straddle(p, step) for step in steps], float)
            changes = (ends[:, 0] - ends[:, 1]) / 2
            out[:], self.is_clear = np.linalg.solve(steps, changes), False
            if self._is_hopeless or not np.isfinite(changes).all():
                return
            axes, sizes, _ = np.linalg.svd(changes, full_matrices=False)
            factors = self._change / np.maximum(sizes, self._change / _MAX_GROWTH)
            self.is_clear = bool(np.all(abs(np.log(factors)) < 0.6))
            is_bent = np.linalg.norm(ends.sum(axis=1) - 2 * values) > 20 * self._change
            if len(sizes) < len(p) or (is_bent and factors.min() > 0.5):
                return
            self._steps = factors[:, None] * (axes.T @ steps)
            if self.is_clear:
                return

    def _straddle(self, p: Floats, step: Floats) -> list[Floats]:
        """Return the values on either side of a centre near `p`, shortening a step to fit."""
        lower, upper = self._model.parameters.lower, self._model.parameters.upper
        step /= max(np.max(2 * abs(step) / (upper - lower)), 1)
        centre = np.clip(p, lower + abs(step), upper - abs(step))
        ends = np.clip([centre + step, centre - step], lower, upper)
        return [np.array(self._model(end)) for end in ends]


def clear_of_noise(
    model: CalledModel, p: Floats, errors: Floats, reach: float, rng: np.random.Generator
) -> WideDifferences | None:
    """Return differences for a model that is noisy near `p`, and else None.

    `errors` are those of each parameter alone. `reach`, up to 1, scales the moves that are tried.
    """
    above, below = model.parameters.upper - p, p - model.parameters.lower
    spacing = reach * np.fmin(50 * errors, 7e-3 * np.where(p, abs(p), 1.0))
    spacing = np.maximum(spacing, 64 * np.spacing(abs(p)))
    spacing = np.minimum(spacing, np.maximum(above, below) / (_SAMPLES + 1))
    values = np.array(model(p), float)

    def sampled() -> float:
        # No regular direction would do: scaling all the rates leaves a solver's errors alone.
        move = spacing * rng.uniform(0.5, 1, len(p)) * rng.permutation(np.resize([1, -1], len(p)))
        move = np.where((-below <= _SAMPLES * move) & (_SAMPLES * move <= above), move, -move)
        move = (p + move) - p  # So that rounding the parameters adds no noise.
        line = [np.array(model(p + k * move), float) for k in range(1, _SAMPLES)]
        return _noise_along(np.array([values, *line]))

    noise, size = sampled(), float(np.linalg.norm(values))
    if not noise > max(10 * model.precision, 1e-9) * size > 0:
        return None
    return WideDifferences(model, spacing, max(noise, sampled(), sampled()), size)


def _noise_along(line: Floats) -> float:
    """Return the norm of the noise in rows of values, taken at equal steps.

    A smooth function's differences vanish as their order grows, and those of noise do not
    (More and Wild, Estimating computational noise, 2011). A kink or a step touches few points.
    """
    second, fourth, sixth = (
        np.sqrt(np.mean(np.diff(line, order, axis=0) ** 2, axis=0) / math.comb(2 * order, order))
        for order in (2, 4, 6)
    )
    is_rough = (sixth > 0.1 * second) & (fourth > 1e-10 * abs(line[0]))
    is_noise = is_rough.mean() > 0.4 and np.linalg.norm(sixth) > 0.55 * np.linalg.norm(fourth)
    return float(np.linalg.norm(fourth)) if is_noise else 0.0
