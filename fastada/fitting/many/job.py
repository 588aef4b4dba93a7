"""What all the fits of one call share: the model, its graph and the settings."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastada.fitting.descent import blank_run, evaluation_limits, tolerance_for
from fastada.fitting.many.stack import Stack
from fastada.fitting.models import Model
from fastada.fitting.options import Options
from fastada.fitting.points import Floats, clean
from fastada.solvers.status import CONVERGED
from fastada.tracing import Trace, Untraceable
from fastada.tracing.check import require_agreement
from fastada.tracing.interpreter import assemble, evaluate
from fastada.tracing.model import MAX_CHECKED_POINTS, record

Progress = Callable[[int], Any]
_CONFIRMED, _LEAST_STRIDE = 8, 64


def unreported(count: int) -> None:
    """Take progress that nobody is shown."""


class Job(NamedTuple):
    model: Model
    stack: Stack
    options: Options
    is_absolute: bool
    covariance: bool
    dtype: np.dtype[Any]

    def settings(self, dtype: Any) -> tuple[NDArray[Any], int]:
        """Return the record that each series opens its ledger with, and the limit on a descent."""
        return _settings(self.options, len(self.stack.free), self.is_absolute, dtype)

    def trace(self) -> Trace:
        """Return the graph with its derivatives, to `confirm` later. Raises `Untraceable`."""
        stack = self.stack
        if not stack.x_rows:
            raise Untraceable("xdata is not an array with a value for each point")
        graph = record(self.model, stack.tables.x.item[:-1], stack.size)
        return graph.differentiated(stack.free.tolist())

    def confirm(self, trace: Trace, row: int, parameters: Floats | None = None) -> None:
        """Raise `Untraceable` unless the graph is the model on this fit's x, near its start."""
        x, starts = self.stack.x_of(row), self.stack.tables.start
        parameters = starts.floats(row, row + 1)[0] if parameters is None else clean(parameters)
        if x.size and all(map(math.isfinite, parameters.tolist())):
            x = clean(x[:, :: -(-x.shape[1] // MAX_CHECKED_POINTS)])
            traced = partial(evaluate, assemble(trace.expression), trace.constants, x)
            require_agreement(self.model, traced, self.stack.model_x(x), parameters)

    def confirm_answers(self, trace: Trace, status: NDArray[np.int8], x: Any) -> None:
        """Confirm the graph at a few answers, spread over the fits, as `curve_fit` does at one."""
        stride = max(-(-len(status) // _CONFIRMED), _LEAST_STRIDE)
        for first in range(0, len(status), stride):
            row = first
            if status[row] != CONVERGED:
                row += int((status[first : first + stride] == CONVERGED).argmax())
            self.confirm(trace, row, np.asarray(x[row]) if status[row] == CONVERGED else None)


@lru_cache
def _settings(options: Options, size: int, is_absolute: bool, dtype: Any) -> tuple[Any, int]:
    eps = float(np.finfo(dtype).eps)
    runs = blank_run(options.method, 1.0 if is_absolute else math.inf, eps, 100 * eps, True, dtype)
    patience, runs["maxfun"] = evaluation_limits(options.maxfev, size)
    runs["tol"] = tolerance_for(options.ftol or 0.0, 1)
    return runs, patience
