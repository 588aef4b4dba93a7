"""The objective and the constraints as one vector of values, whose row 0 is the objective."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from fastada.inputs.arrays import FloatArray
from fastada.inputs.bounds import Box
from fastada.inputs.options import UNLIMITED
from fastada.optimize.constraints.differences import errors_of, forward_differences, relative_noise
from fastada.optimize.constraints.functions import Caller, Given, Traced, stacked
from fastada.optimize.constraints.reading import Constraint, Matrix, read_limits
from fastada.optimize.constraints.replay import Replay
from fastada.optimize.start import BadStart
from fastada.optimize.undefined import is_undefined
from fastada.solvers.status import LIMIT, STOPPED

_REFUSALS = ArithmeticError, AssertionError, LookupError, ValueError
_WORK = 2_000_000  # The numbers that compiled code computes at a time.
_MOST_TRACED = 2**20  # The products that it would take to find a matrix again from its record.
_MOST_DENSE = 2**20  # The elements of a Jacobian, if it could be sparse.


class Point(NamedTuple):
    x: FloatArray
    values: FloatArray


class Interrupted(Exception):
    """A limit or the callback has ended the run, with this status."""

    def __init__(self, status: int) -> None:
        self.status = status


class Problem:
    """Minimize ``values[0]``, with ``lower <= values <= upper``, and x within its bounds.

    It is made by calling each function at the start. Those without derivatives are differenced,
    unless `trace` is called.
    """

    def __init__(
        self, functions: Sequence[Constraint], caller: Caller, x0: FloatArray, bounds: Box
    ) -> None:
        self.caller, self.bounds = caller, bounds
        parts = [caller.values(function, x0) for function in functions]
        self.start = Point(x0, np.concatenate(parts))
        self.counts = [len(part) for part in parts]
        self.lower, self.upper = read_limits(functions, self.counts)
        if not math.isfinite(self.start.values.sum()):
            for function, part in zip(functions, parts, strict=True):
                if not np.isfinite(part).all():
                    raise BadStart(f"{function.name} is NaN or infinite at x0: it is {part}")
        self.nit, self.nfev, self.njev, self.maxiter, self.maxfun = 0, 1, 0, UNLIMITED, UNLIMITED
        #: The latest iterate, and what is to be told of each. That returns True to stop.
        self.point = self.start
        self.observe: Callable[[Point], bool] | None = None
        self._functions = functions
        self._latest: FloatArray | None = x0
        self.traced: Traced | None = None
        self._wide_steps: FloatArray | None = None
        self.errors = errors_of(caller.precision)
        self.use_differences()

    def use_differences(self) -> None:
        given = [f for f in self._functions if f.matrix is not None or f.has_jac]
        rest = [f for f in self._functions if f.matrix is None and not f.has_jac]
        if self.traced:
            self.traced = self._latest = None
        self._regroup([Given(functions, self.caller) for functions in (given, rest) if functions])
        self.is_differenced = bool(rest)  # They are the last group.
        self._is_noise_known = False

    def trace(self, may_change: bool) -> None:
        """Trace the functions that have no `jac`, or raise `Untraceable`."""
        is_given = [f.has_jac or _is_costly(f.matrix) for f in self._functions]
        given = [f for f, flag in zip(self._functions, is_given, strict=True) if flag]
        rest = [f for f, flag in zip(self._functions, is_given, strict=True) if not flag]
        traced = self.traced = Traced(rest, self.caller, self.bounds, may_change)
        self._regroup([Given(given, self.caller), traced] if given else [traced])
        self.is_differenced = False
        traced.tracer.evaluate(self.start.x, real=self.start.values[self._groups[-1][1]])

    def _regroup(self, groups: Sequence[Given | Traced]) -> None:
        """Find the rows of each group."""
        self._kept: tuple[FloatArray, Matrix] | None = None  # The latest Jacobian, after its x.
        self._groups: list[tuple[Given | Traced, slice | np.ndarray]] = [(groups[0], slice(None))]
        if len(groups) > 1:
            first = {function.name for function in groups[0].functions}
            is_first = np.repeat([f.name in first for f in self._functions], self.counts)
            self._groups = [
                (groups[0], is_first.nonzero()[0]),
                (groups[1], (~is_first).nonzero()[0]),
            ]

    @contextmanager
    def looking_wide(self, steps: FloatArray) -> Iterator[None]:
        """Take Jacobians from central differences, whose steps are far above any noise."""
        errors, self.errors = self.errors, errors_of(self.caller.precision)
        self._wide_steps, self._kept = steps, None
        try:
            yield
        finally:
            self.errors, self._wide_steps, self._kept = errors, None, None

    def at(self, x: FloatArray, is_probe: bool = False) -> Point:
        """Evaluate. Where a function is undefined, all the values are NaN.

        A probe may be where SLSQP would never go, off the linear constraints for one, so a
        function is allowed to refuse it.
        """
        self.count(1)
        try:
            if len(self._groups) == 1:
                values = self._groups[0][0].values(x)
            else:
                values = np.empty(len(self.lower))
                for group, rows in self._groups:
                    values[rows] = group.values(x)
        except Exception as error:
            if not (is_undefined(error) or (is_probe and isinstance(error, _REFUSALS))):
                raise
            return Point(x, self.lower * np.nan)
        self._latest = x
        return Point(x, values)

    def count(self, values: int, gradients: int = 0) -> None:
        """Count evaluations, at points that are not kept."""
        if self.nfev + values > self.maxfun:
            raise Interrupted(LIMIT)
        self.nfev, self.njev, self._latest = self.nfev + values, self.njev + gradients, None

    def iterate(self, point: Point, steps: int = 1) -> None:
        if self._wide_steps is not None:  # Such steps count only if they end lower.
            return
        self.point, self.nit = point, self.nit + steps
        if self.observe and self.observe(point):
            raise Interrupted(STOPPED)
        if self.nit >= self.maxiter:
            raise Interrupted(LIMIT)

    def replay(self) -> Replay | None:
        """Return a record of all the functions, if compiled code may replay it."""
        traced = self.traced if len(self._groups) == 1 and self._wide_steps is None else None
        return traced.replay() if traced and traced.tracer.compiled_recording(()) else None

    def budget(self) -> int:
        """Return the replays that compiled code may make, before Python looks for Ctrl-C."""
        assert self.traced
        numbers = self.traced.tracer.recordings[0].record.size + 100 * len(self.start.x)
        return min(self.maxfun - self.nfev, 1 + _WORK // numbers)

    def spare_iterations(self) -> int:
        """Return how many may be taken unseen."""
        return 0 if self.observe else self.maxiter - self.nit

    def gradient(self, x: FloatArray, weights: FloatArray) -> FloatArray:
        """Return that of ``weights @ values``, just after `at`, if nothing is differenced."""
        self.njev += 1
        (group, rows), *others = self._groups
        total = group.gradient(x, weights[rows])
        for group, rows in others:
            total += group.gradient(x, weights[rows])
        return total

    def is_smooth(self) -> bool:
        """Whether a record of all the functions shows that they are."""
        traced = self.traced if len(self._groups) == 1 else None
        return traced is not None and traced.tracer.recordings[0].is_smooth()

    def may_have_steps(self, sizes: FloatArray) -> bool:
        if self.traced:
            return not self.is_smooth()
        return not first_row(self.jacobian(self.point, sizes)).all()

    def objective_gradient(self, point: Point, sizes: FloatArray) -> FloatArray:
        if self.is_differenced:
            return first_row(self.jacobian(point, sizes))
        return self.gradient(point.x, np.eye(1, len(point.values))[0])

    def jacobian(self, point: Point, sizes: FloatArray) -> Matrix:
        """Return a row for each value. `sizes` are those of the variables, for differences."""
        if self._kept and self._kept[0] is point.x:
            return self._kept[1]
        if (steps := self._wide_steps) is not None:
            sides = [
                forward_differences(self._probe, *point, side, self.bounds)
                for side in (steps, -steps)
            ]
            self._kept = point.x, (sides[0] + sides[1]) / 2
            return self._kept[1]
        if point.x is not self._latest:  # A `jac` may use what its function last computed.
            self.at(point.x)
        self.njev += 1
        blocks = [
            self._differences(point, rows, sizes)
            if self.is_differenced and group is self._groups[-1][0]
            else group.jacobian(point.x)
            for group, rows in self._groups
        ]
        matrix = blocks[0]
        if len(blocks) > 1:
            matrix = stacked(blocks)[np.concatenate([rows for _, rows in self._groups]).argsort()]
        if math.prod(matrix.shape) <= _MOST_DENSE:
            matrix = dense(matrix)
        self._kept = point.x, matrix
        return matrix

    def confirmed(self, point: Point) -> FloatArray:
        """Return the real functions' values. Raise `Untraceable` if a record differs from them."""
        values = point.values.copy()
        if self.traced and not self.traced.tracer.watched:
            self._latest = None
            values[self._groups[-1][1]] = self.traced.confirm(point.x)
        return values

    def finds_noise(self, point: Point, sizes: FloatArray) -> bool:
        """Measure it, unless it is known. Return whether that shows more than rounding."""
        if self._is_noise_known or (self.traced and len(self._groups) == 1):
            return False
        noise = relative_noise(self._probe, *point, np.maximum(sizes, abs(point.x)), self.bounds)
        has_constraints = self._groups[-1][0].functions[-1] is not self.caller.objective
        self.errors = errors_of(
            self.caller.precision, noise, self.is_differenced and has_constraints
        )
        self._is_noise_known = True
        return self.errors.precision > self.caller.precision

    def _differences(self, point: Point, rows: slice | np.ndarray, sizes: FloatArray) -> FloatArray:
        x, values, sizes = point.x, point.values[rows], np.maximum(sizes, abs(point.x))
        self.finds_noise(point, sizes)
        # An objective that turns into a penalty, such as 1e10, changes by more than itself.
        jump = math.inf if self.caller.objective.has_jac else abs(values[0])
        steps = math.sqrt(self.errors.precision) * sizes
        return forward_differences(self._differenced_at, x, values, steps, self.bounds, jump)

    def _probe(self, x: FloatArray) -> FloatArray:
        return self.at(x, is_probe=True).values

    def _differenced_at(self, x: FloatArray) -> FloatArray:
        group, rows = self._groups[-1]
        self.count(0 if self.caller.objective.has_jac else 1)
        try:
            return group.values(x)
        except Exception as error:
            if not is_undefined(error):
                raise
            return self.lower[rows] * np.nan

    def violations(self, values: FloatArray) -> FloatArray:
        return np.maximum(np.maximum(self.lower - values, values - self.upper), 0.0)


def _is_costly(matrix: Matrix | None) -> bool:
    """A small matrix costs less within the record than beside it."""
    return matrix is not None and (issparse(matrix) or matrix.size * len(matrix) > _MOST_TRACED)


def dense(matrix: Matrix) -> FloatArray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def first_row(matrix: Matrix) -> FloatArray:
    return dense(matrix[:1])[0]
