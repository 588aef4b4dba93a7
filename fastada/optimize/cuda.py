"""`minimize` from a device `x0`: vectors stay on the GPU, and only sums come to the host."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy.optimize import OptimizeResult

from fastada.backends import devices
from fastada.backends.cuda.arrays import empty_like, view_of
from fastada.backends.cuda.copies import copy
from fastada.backends.cuda.kernels import Kernel
from fastada.backends.cuda.memory import DeviceArray
from fastada.backends.cuda.package import cuda
from fastada.backends.cuda.vectors import Work, on_host
from fastada.backends.stamps import Recipe
from fastada.backends.tiers import Tier, compiled_tier
from fastada.backends.vectors import lanes, vector_op
from fastada.inputs.arrays import MAX_VARIABLES, FloatArray
from fastada.inputs.bounds import Box
from fastada.optimize.kernels import Solver, hosted_solver
from fastada.optimize.paused import Paused
from fastada.optimize.session import UNUSABLE_START, Session
from fastada.solvers.points import clip
from fastada.solvers.state import LOWER, TRIAL, UPPER, G


class Row:
    """A row of the work array in the shape and type of `x0`."""

    def __init__(self, array: DeviceArray, like: DeviceArray) -> None:
        self._array, self._like = array, like
        self.shape, self.dtype, self.size = array.shape, array.dtype, array.size

    def copy(self) -> Any:
        """Return it as a new array of the library that `x0` came from."""
        result, view = empty_like(self._like, self.shape, self.dtype)
        with view.device.joined(self._array.stream, [view.stream]):
            copy(self._array, view, self._array.stream)
        return result

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self._array.__array__(dtype)

    def __setitem__(self, everything: object, values: ArrayLike) -> None:
        target, stream = self._array, self._array.stream
        if not isinstance(values, DeviceArray):
            target.write(values)
            return
        with target.device.joined(stream, [values.stream]):
            copy(values, target.recast(values.shape), stream)


class DeviceSession(Session):
    """A session whose work array is on the GPU that holds `x0`."""

    @staticmethod
    def read_start(x0: object) -> Any:
        start = view_of("x0", x0)
        if start.size == 0:
            raise ValueError(UNUSABLE_START)
        if start.size > MAX_VARIABLES:
            raise ValueError(f"x0 has {start.size} elements; the limit is {MAX_VARIABLES}")
        return start if start.ndim else start.recast((1,))

    def choose_tier(self, *needs: Recipe) -> Tier:
        return compiled_tier()

    @property
    def solver(self) -> Solver:
        return hosted_solver(self.settings.rule(self.control), self.control, on_host)

    def view(self, row: int) -> Any:
        return Row(self.work[row].recast(self.shape, self.dtype), self._like)

    def read_gradient(self, gradient: object) -> Any:
        if not devices.is_device_array(gradient):
            return super().read_gradient(gradient)
        array = view_of("the gradient", gradient, self.work.array.device)
        self._check_gradient(array)
        return array

    def resume(self, paused: Paused) -> None:
        earlier, w = paused["vectors"], self.work.array
        if earlier.array.device != w.device:
            home = earlier.array.device
            raise ValueError(f"the result to resume is on {home}, but x0 is on {w.device}")
        # The earlier run's stream may be gone: CuPy destroys one with its object.
        super().resume({**paused, "vectors": earlier.on_stream(w.stream)})

    def _resized_work(self, rows: int) -> Work:
        w = self.work.array
        return Work(w.device, (rows, w.shape[1]), w.stream)

    def result(self, status: int) -> OptimizeResult:
        result, w = super().result(status), self.work.array
        w.device.synchronize(w.stream)  # It may be resumed on any other stream.
        return result

    def _new_work(self, x0: Any, bounds: Box | None, shape: tuple[int, int]) -> Work:
        self._like = x0
        self.work = w = Work(x0.device, shape, x0.stream)
        w[LOWER], w[UPPER] = bounds or (-math.inf, math.inf)
        self.view(TRIAL)[...] = x0
        if _clip_start(w):
            raise ValueError(UNUSABLE_START)
        return w

    def _gradient(self, sign: float, blank_pinned: bool) -> Any:
        gradient, w = self.view(G).copy(), self.work.array
        view = view_of("the gradient", gradient)
        flat = view.recast(w.shape[1:], np.float64)
        with w.device.joined(w.stream, [view.stream]):
            _PRESENT_GRADIENT(w.device, w.stream, flat.size, flat, w, sign, blank_pinned)
        return gradient


@vector_op
def _clip_trial(w: FloatArray) -> float:
    """Move the trial within its bounds. Return the count of its non-finite elements before."""
    count = 0.0
    for i in lanes(w):
        count += 0.0 if math.isfinite(w[TRIAL, i]) else 1.0
        w[TRIAL, i] = clip(w[TRIAL, i], w[LOWER, i], w[UPPER, i])
    return count


def _present_gradient(gradient: FloatArray, w: FloatArray, sign: float, blank_pinned: bool) -> None:
    for i in range(cuda.grid(1), len(gradient), cuda.gridsize(1)):
        pinned = blank_pinned and w[LOWER, i] == w[UPPER, i]
        gradient[i] = math.nan if pinned else sign * gradient[i]


_clip_start, _PRESENT_GRADIENT = on_host(_clip_trial), Kernel(_present_gradient)
