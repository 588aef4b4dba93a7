"""The inverse Hessian of a function at a point, by central differences.

Each step is the one at which the curvature changes least with the step's length, so no units need
be known. Differences along the axes lose the digits of a narrow valley. They are therefore taken
again along the eigenvectors found, until the matrix in that basis is well conditioned.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import qr

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_EPS = float(np.finfo(np.float64).eps)
_FIRST_STEP = 1e-4  # Of a variable's size.
_RATIO = 4.3  # Between steps. It is not round, so rounding errors do not agree by chance.
_RUNGS = 16  # In either direction: ten orders of magnitude.
_ACCURATE, _MEASURED = 1e-6, 0.1  # Relative errors: what is sought, and what counts at all.
_CONFIRMED = 1e-3  # What counts across the axes, where long steps meet cancellation.
_WELL_CONDITIONED = 0.1  # The least eigenvalue of a matrix with a unit diagonal.
_SPREAD = 100.0  # Between the second differences of the steps of one matrix.
_WORST = 1e21  # The greatest condition number, after scaling, that is not taken for rounding.
_ROUNDS = 3


class Step(NamedTuple):
    vector: Floats
    #: The second difference over it, and the relative error of that.
    response: float
    error: float


class Curvature:
    """Second differences near `x`, from a gradient if there is one, and within the bounds."""

    def __init__(
        self,
        value: Callable[[Floats], float],
        gradient: Callable[[Floats], Floats] | None,
        x: Floats,
        bounds: tuple[Floats, Floats],
    ) -> None:
        self._value, self._gradient, self.x, self._bounds = value, gradient, x, bounds
        self.free = np.flatnonzero(bounds[0] < bounds[1])
        self._at_x = value(x)

    def inverse(self) -> Floats:
        """Return the inverse Hessian. Where nothing bends, the variance is infinite."""
        axes = dict(zip(self.free.tolist(), self._along_axes(), strict=True))
        loose = [i for i, step in axes.items() if step.error > _MEASURED]
        axes = {i: step for i, step in axes.items() if i not in loose}
        result = np.zeros((len(self.x),) * 2)
        while axes:
            indices = np.array(list(axes))
            units = np.array([s.vector[i] / math.sqrt(abs(s.response)) for i, s in axes.items()])
            directions, values = self._conjugated(list(axes.values()), indices, units)
            if values.all():
                result = directions.T / values @ directions
                break
            # Holding one variable of each level direction leaves the others' errors as they are.
            level = directions[values == 0][:, indices] / units
            level /= abs(level).max(axis=1, keepdims=True)
            loose += indices[abs(level).max(axis=0) > _CONFIRMED].tolist()
            _, triangle, order = qr(level, pivoting=True)
            for i in indices[order[: np.count_nonzero(abs(triangle.diagonal()) > _MEASURED)]]:
                del axes[i]
        result[loose] = result[:, loose] = math.nan
        result[loose, loose] = math.inf
        return result

    def _conjugated(
        self, steps: list[Step], indices: Indices, units: Floats
    ) -> tuple[Floats, Floats]:
        """Return conjugate directions and their curvatures; or else some level ones, and zeros."""
        narrow = np.empty((0, len(self.x)))
        for _ in range(_ROUNDS):
            roots = np.sqrt([abs(step.response) for step in steps])
            matrix = self._matrix(steps) / np.outer(roots, roots)
            if len(narrow) and not abs(matrix - matrix.T).max() <= 10 * _CONFIRMED:
                break  # The gradient's rounding, times a very long step.
            values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
            directions = (vectors.T / roots) @ [step.vector for step in steps]
            is_narrow = abs(values) < _WELL_CONDITIONED
            if not len(narrow := directions[is_narrow]):
                return directions, values
            lengths = np.median(roots) / np.sqrt(np.maximum(abs(values), _ACCURATE))
            steps = [self.best_step(vector) for vector in directions * lengths[:, None]]
            steps = self._alike(steps, roots.min() ** 2)
            is_level = is_narrow & [
                not step.error <= _CONFIRMED
                or abs(step.vector[indices] / units).max() ** 2 > _WORST * abs(step.response)
                for step in steps
            ]
            if any(is_level):
                return directions[is_level], np.zeros(sum(is_level))
        # A level direction is never found exactly, so each round sees a new valley.
        return narrow, np.zeros(len(narrow))

    def _along_axes(self) -> list[Step]:
        """Return a step for each free variable."""
        sizes = np.where(self.x, abs(self.x), 1.0)[self.free]
        axes = _FIRST_STEP * np.eye(len(self.x))[self.free]
        steps = [self.best_step(size * axis) for size, axis in zip(sizes, axes, strict=True)]
        for i, step in enumerate(steps):
            # A variable that belongs at zero is off it by a rounding error, which is no size.
            if sizes[i] < _FIRST_STEP:
                other = self.best_step(axes[i])
                steps[i] = other if other.error <= max(step.error, _ACCURATE) else step
        least = min((abs(s.response) for s in steps if s.error <= _MEASURED), default=math.inf)
        pairs = zip(self._alike(steps, least), steps, strict=True)
        return [short if short.error <= _CONFIRMED else step for short, step in pairs]

    def _alike(self, steps: list[Step], least: float) -> list[Step]:
        """Shorten the steps of great effect, whose errors would swamp their cross terms."""
        most = _SPREAD * least

        def shortened(step: Step) -> Step:
            short = self._measure(step.vector * math.sqrt(most / abs(step.response)))
            change = abs(abs(short.response) / most - 1)
            return short._replace(error=max(step.error, change) if change < 1 else math.inf)

        return [shortened(step) if abs(step.response) > most else step for step in steps]

    def best_step(self, first: Floats) -> Step:
        """Return the multiple of `first` that measures the curvature along it best."""
        origin = self._measure(first)
        best = origin._replace(error=math.inf)
        for ratio in 1 / _RATIO, _RATIO:
            last = origin
            for _ in range(_RUNGS):
                step = self._measure(last.vector * ratio)
                change = abs(last.response * ratio**2 / step.response - 1) if step.response else 1
                short = step if ratio < 1 else last
                error = max(change, short.error) if math.isfinite(change) else math.inf
                if error < best.error:
                    best = short._replace(error=error)
                if best.error <= _ACCURATE:
                    return best
                # Rounding only grows towards shorter steps, and truncation towards longer ones.
                is_past = best.error < 1e-3 and error > 10 * best.error
                if is_past or (ratio < 1 and step.error > min(best.error, _MEASURED)):
                    break
                last = step
        return best

    def product(self, step: Floats) -> Floats:
        """Return the Hessian times a short `step`, from the gradient."""
        assert self._gradient is not None
        ahead, _, behind = self._around(step)
        return (self._gradient(ahead) - self._gradient(behind)) / 2

    def _measure(self, step: Floats) -> Step:
        """Return the second difference, with only the error that rounding is known to give."""
        if (2 * abs(step) > self._bounds[1] - self._bounds[0]).any():
            return Step(step, math.nan, 0.0)
        rounding = _EPS * abs(self.x) @ (step != 0) / abs(step).sum()
        if self._gradient:
            response = float(step @ self.product(step))
        else:
            response = self._second_difference(step)
            rounding += 2 * _EPS * abs(self._at_x / response) if response else 0.0
        return Step(step, response, rounding if response else math.inf)

    def _second_difference(self, step: Floats) -> float:
        ahead, centre, behind = self._around(step)
        middle = self._at_x if np.array_equal(centre, self.x) else self._value(centre)
        return (self._value(ahead) - middle) + (self._value(behind) - middle)

    def _around(self, step: Floats) -> tuple[Floats, Floats, Floats]:
        """Return three points in line. Next to a bound, the middle one moves in from it."""
        lower, upper = self._bounds
        centre = self.x.clip(lower + abs(step), upper - abs(step))
        return (centre + step).clip(lower, upper), centre, (centre - step).clip(lower, upper)

    def _matrix(self, steps: list[Step]) -> Floats:
        basis = np.array([step.vector for step in steps])
        if self._gradient:
            return np.array([self.product(vector) for vector in basis]) @ basis.T
        matrix = np.diag([step.response for step in steps])
        for i, j in zip(*np.tril_indices(len(steps), -1), strict=True):
            # Half the sum stays where both steps are known to be local and within the bounds.
            both = 4 * self._second_difference((basis[i] + basis[j]) / 2)
            matrix[i, j] = matrix[j, i] = (both - matrix[i, i] - matrix[j, j]) / 2
        return matrix
