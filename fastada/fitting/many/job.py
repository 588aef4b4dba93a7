"""What all the fits of one call share: the model, its graph and the settings."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastada.fitting.data.forms import is_split
from fastada.fitting.data.parameters import Model
from fastada.fitting.data.points import clean
from fastada.fitting.many.results import Results
from fastada.fitting.many.stack import Stack
from fastada.fitting.objectives.models import require_faithful
from fastada.fitting.objectives.objective import edge_flags
from fastada.fitting.options import Options
from fastada.fitting.search.descent import blank_run, evaluation_limits, tolerance_for
from fastada.solvers.status import CONVERGED
from fastada.tracing import Trace, Untraceable
from fastada.tracing.elementwise.jumps import jumping, may_jump
from fastada.tracing.elementwise.model import MAX_CHECKED_POINTS, record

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
    edges: int = 0  # As in `Run`.

    @property
    def parts(self) -> int:
        """2 if each series is a real part and then an imaginary one, and otherwise 1."""
        return 1 + is_split(self.model)

    def settings(self, dtype: Any) -> tuple[NDArray[Any], int]:
        """Return the record that each series opens its ledger with, and the limit on a descent."""
        return _settings(self.options, len(self.stack.free), self.is_absolute, self.edges, dtype)

    def trace(self) -> Trace:
        """Return the graph with its derivatives, to `confirm` later. Raises `Untraceable`."""
        stack = self.stack
        if not stack.x_rows:
            raise Untraceable("xdata is not an array with a value for each point")
        graph = record(self.model, stack.tables.x.item[:-1], stack.size)
        return graph.differentiated(stack.free.tolist())

    def with_edges(self, trace: Trace) -> "Job":
        """Note the parameters that place a jump in the model, going by the first series."""
        stack, free = self.stack, tuple(self.stack.free.tolist())
        if not may_jump(trace, free):
            return self
        rows, start = clean(stack.x_of(0)), stack.tables.start.floats(0, 1)[0]
        with np.errstate(all="ignore"):
            return self._replace(edges=edge_flags(jumping(trace, free, rows, start)))

    def confirm(self, trace: Trace, row: int, answer: Any = None, nearby: bool = True) -> None:
        """Raise `Untraceable` unless the graph is the model at this fit's start, or its answer."""
        stack, x = self.stack, self.stack.x_of(row)
        point = stack.tables.start.floats(row, row + 1)[0] if answer is None else clean(answer)
        if x.size and all(map(math.isfinite, point.tolist())):
            x = clean(x[:, :: -(-x.shape[1] // MAX_CHECKED_POINTS)])
            with np.errstate(all="ignore"):
                require_faithful(self.model, trace, x, stack.model_x(x), point, nearby)

    def confirm_answers(self, trace: Trace, status: NDArray[np.int8], results: Results) -> None:
        """Confirm the graph at a few answers, spread over the fits, as `curve_fit` does at one."""
        stride = max(-(-len(status) // _CONFIRMED), _LEAST_STRIDE)
        for row in range(0, len(status), stride):
            if status[row] != CONVERGED:
                row += int((status[row : row + stride] == CONVERGED).argmax())
            if status[row] != CONVERGED:
                self.confirm(trace, row)
                continue
            x, errors = np.asarray(results.x[row]), np.asarray(results.stderr[row])
            is_clear = all(e < abs(p) for e, p in zip(errors.tolist(), x.tolist(), strict=True))
            self.confirm(trace, row, x, nearby=not is_clear)


@lru_cache
def _settings(
    options: Options, size: int, is_absolute: bool, edges: int, dtype: Any
) -> tuple[Any, int]:
    eps = float(np.finfo(dtype).eps)
    (patience, maxfun), tol = evaluation_limits(options.maxfev, size), options.ftol or 0.0
    settings = (eps, 100 * eps, True), tolerance_for(tol, 1), maxfun, edges, 0, dtype
    return blank_run(options.method, 1.0 if is_absolute else math.inf, *settings), patience
