"""`value_and_grad`: the gradient of a NumPy function, for a loop of the user's own."""

from __future__ import annotations  # Keeps `help` from spelling out ArrayLike.

import math
import threading
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from fastada.backends.linking import Function
from fastada.backends.tiers import choose_tier
from fastada.inputs.arrays import Array, FloatArray, as_numbers
from fastada.inputs.bounds import Box
from fastada.optimize.settings import require_few_enough
from fastada.solvers.state import EPS
from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.function import TracedFunction
from fastada.tracing.record.replay import replayer
from fastada.tracing.recording import Signature
from fastada.tracing.tracer import Inputs


class Gradient:
    """A function with its gradient, which threads may share and processes may be sent.

    Attributes
    ----------
    reason
        None while the gradient is exact. Otherwise, why it is from central differences.
    """

    def __init__(self, fun: Function, bounds: Box | None = None, may_change: bool = False) -> None:
        self.fun, self.bounds, self._may_change = fun, bounds, may_change
        self.reason: str | None = None
        self._own = threading.local()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_own": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _own=threading.local())

    @property
    def derivatives(self) -> str:
        return "differences" if self.reason else "traced"

    @property
    def function(self) -> TracedFunction:
        if not hasattr(self._own, "function"):
            self._own.function = TracedFunction(Signature(self.fun), may_change=self._may_change)
            self._own.function.bounds, self._own.count = self.bounds, 0
        return self._own.function

    def __call__(self, x: ArrayLike, *args: object) -> tuple[float, Array]:
        # Anything that the function reads may have changed since the last call.
        self.function.rebind(Signature(self.fun, after=args))
        with choose_tier(True, (replayer,)):
            return self.evaluate(np.array(as_numbers("x", x), order="C", copy=None), ())

    def evaluate(self, x: Array, inputs: Inputs) -> tuple[float, Array]:
        result = None
        if self.reason is None:
            try:
                result = self._traced(x, inputs)
            except Untraceable as doubt:
                self.reason = str(doubt)
        value, gradient = result or self._differences(x, inputs)
        return value, gradient.view(x.dtype).reshape(x.shape)

    def _traced(self, x: Array, inputs: Inputs) -> tuple[float, FloatArray] | None:
        """Return None at a point where only the real function is finite, as by a handler."""
        function, calls = self.function, self.function.calls
        value, gradient = function.evaluate(x, inputs)
        self._own.count += 1
        if not function.is_replayed_alone:
            return value, gradient
        if not math.isfinite(value):
            value = function.real(x, inputs)
            return None if math.isfinite(value) else (value, gradient)
        # No run ends here, so check each new record, and after that ever more seldom.
        if function.calls > calls or self._own.count.bit_count() == 1:
            function.confirm(x, inputs, value)
        return value, gradient

    def _differences(self, x: Array, inputs: Inputs) -> tuple[float, FloatArray]:
        def at(point: FloatArray) -> float:
            try:
                return self.function.real(point.view(x.dtype).reshape(x.shape), inputs)
            except Untraceable as fault:
                raise ValueError(str(fault)) from None

        centre = x.reshape(-1).view(np.float64)
        require_few_enough(centre.size)
        value = at(centre)
        if math.isfinite(value) and not math.isclose(at(centre), value, rel_tol=1e-12):
            raise ValueError(f"fun is random and has no differences, but {self.reason}")
        return value, central_differences(at, centre, self.bounds)


def central_differences(
    fun: Callable[[FloatArray], float], x: FloatArray, bounds: Box | None
) -> FloatArray:
    steps = EPS ** (1 / 3) * np.where(x == 0, 1.0, abs(x).clip(1e-3 * abs(x).max()))
    ends = np.array([x - steps, x + steps]).clip(*bounds or (-np.inf, np.inf))
    gradient, point = np.zeros(x.size), x.copy()
    for i, (low, high) in enumerate(ends.T):
        if low < high:
            point[i] = high
            rise, point[i] = fun(point), low
            gradient[i], point[i] = (rise - fun(point)) / (high - low), x[i]
    return gradient


def value_and_grad(fun: Callable[..., object]) -> Gradient:
    """Return a function that gives the value of `fun` and its exact gradient.

    Parameters
    ----------
    fun : callable
        ``fun(x, *args) -> float``, in ordinary NumPy.

    Returns
    -------
    callable
        ``(x, *args) -> (value, gradient)``, where the gradient has the shape of `x`. Where `fun`
        cannot be traced, the gradient is from central differences: the attribute `derivatives` then
        changes from "traced" to "differences", and `reason` says why.

    Examples
    --------
    >>> value_and_grad(lambda x, a: np.sum((x - a) ** 2))([1.0, 3.0], 1.0)
    (4.0, array([0., 4.]))
    """
    if not callable(fun):
        raise TypeError(f"fun must be callable, got {fun!r}")
    return Gradient(fun)
