"""The fused pass on a GPU. The control stays on the host, and is told a few dozen sums."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from fastada.backends.cuda.arrays import view_of
from fastada.backends.cuda.copies import contiguous, on_device
from fastada.backends.cuda.kernels import THREADS, Kernel
from fastada.backends.cuda.memory import DeviceArray, empty, to_device
from fastada.backends.cuda.package import cuda
from fastada.backends.devices import is_device_array
from fastada.fitting.data.points import Floats, Points, clean
from fastada.fitting.objectives.losses import LOG_DENSITY
from fastada.fitting.objectives.objective import Objective, Runs, Summand
from fastada.fitting.objectives.sums import (
    ONE_POINT,
    add_costs,
    add_products,
    weigh_derivatives,
    weight_of,
)
from fastada.solvers.levenberg.state import TRIAL, VALUE, Work, constant_variables, work_rows
from fastada.tracing import ScalarCode

# Each thread keeps all the sums, so more blocks would only add to the partial sums.
_BLOCKS_PER_PROCESSOR = 2
_FOLDED = 64

# Bound for each model: its code, the sizes of a thread's arrays, and the loss.
prologue: Any = None
point: Any = None
OUTPUTS = SUMS = LOSS = 0


@dataclass
class DevicePoints:
    """Contiguous arrays of any real type, shaped like those of `Points`."""

    x: DeviceArray
    y: DeviceArray
    sigma: DeviceArray
    count: int
    is_vector: bool

    def glimpse(self, size: int) -> Floats:
        columns = self.x.transpose((1, 0))[:: -(-self.count // size)]
        return clean(contiguous(columns).read().T)

    def excerpt(self, size: int) -> Points:
        x, every = self.glimpse(size), -(-self.count // size)
        y, sigma = (clean(contiguous(a[::every]).read()) for a in (self.y, self.sigma))
        return Points(x[0] if self.is_vector else x, y, sigma)

    def objective(self, summand: Summand) -> Objective:
        return DeviceObjective(summand, self)


def device_points(x: Any, y: Any, sigma: Any) -> DevicePoints | None:
    """Gather the data on the GPU that has some, unless they are not a table of points.

    Without `y`, they are the events of a likelihood.
    """
    first = view_of("the data", y if is_device_array(y) else x)
    given = {"xdata": x, "ydata": x if y is None else y, "sigma": 1.0 if sigma is None else sigma}
    if not all(is_device_array(a) or type(a) in (np.ndarray, float, int) for a in given.values()):
        return None
    x, values, sigma = (on_device(k, a, first.device, first.stream) for k, a in given.items())
    if x.ndim not in (1, 2) or not x.size or "c" in (a.dtype.kind for a in (x, values, sigma)):
        return None
    count = x.shape[-1]
    if y is not None and (values.shape != (count,) or sigma.shape not in ((), (1,), (count,))):
        return None
    rows, values, sigma = x.recast((x.size // count, count)), _flat(values), _flat(sigma)
    return DevicePoints(_readable(rows), _readable(values), _readable(sigma), count, x.ndim == 1)


def _flat(array: DeviceArray) -> DeviceArray:
    return array.recast((array.size,))


def _readable(array: DeviceArray) -> DeviceArray:
    return contiguous(array, np.float32) if array.dtype == np.float16 else array


class DeviceObjective(Objective):
    """The sum of `summand` over points on a GPU, in float64 and in a fixed order."""

    def __init__(self, summand: Summand, points: DevicePoints) -> None:
        self.count, self._summand = points.count, summand
        device, self._stream = points.y.device, points.y.stream
        n, size = len(summand.free), len(summand.new_sums())
        self._blocks = min(-(-self.count // THREADS), _BLOCKS_PER_PROCESSOR * device.processors)
        shapes = summand.parameters.shape, (work_rows(n), n), (1,)
        self._inputs = tuple(empty(device, shape, np.float64, self._stream) for shape in shapes)
        constants = to_device(device, np.append(summand.trace.constants, 0.0), self._stream)
        self._partial = empty(device, (self._blocks * THREADS, size), np.float64, self._stream)
        self._folded = empty(device, (_FOLDED, size), np.float64, self._stream)
        outputs = len(summand.trace.expression.outputs)
        kernel = _kernel(summand.trace.device_code(), n, outputs, size, summand.loss.kind)
        data, scale = (points.x, points.y, points.sigma), summand.loss.scale
        self._launch = kernel.bind(device, self._inputs, constants, scale, data, self._partial)

    def sums(self, runs: Runs, w: Work) -> Floats:
        parameters = self._summand.parameters.copy()
        parameters[self._summand.free] = w[TRIAL]
        for target, values in zip(
            self._inputs, (parameters, w, runs["reorthogonalised"]), strict=True
        ):
            target.write(values)
        self._launch(self._blocks, THREADS, self._stream)
        _FOLD(self._folded.device, self._stream, self._folded.size, self._partial, self._folded)
        return self._folded.read().sum(axis=0)


@lru_cache(maxsize=256)
def _kernel(code: ScalarCode, n: int, outputs: int, sums: int, loss: int) -> Kernel:
    constants: dict[str, Any] = {"OUTPUTS": outputs, "SUMS": sums, "LOSS": loss}
    return Kernel(
        _sweep, variables=constant_variables(n), **constants, **ONE_POINT, **code.bindings
    )


def _sweep(inputs: Any, constants: Any, scale: float, data: Any, partial: Any) -> None:
    thread, threads = cuda.grid(1), cuda.gridsize(1)
    parameters, w, reorthogonalised = inputs
    x, y, sigma = data
    sums, block = cuda.local.array(SUMS, np.float64), cuda.local.array((OUTPUTS, 1), np.float64)
    value, weight = cuda.local.array(1, np.float64), cuda.local.array(1, np.float64)
    for k in range(SUMS):
        sums[k] = 0.0
    shared = prologue(parameters, constants)
    for i in range(thread, x.shape[1], threads):
        outputs = point(shared, x, i)
        for row in range(OUTPUTS):
            block[row, 0] = outputs[row]
        for row in range(x.shape[0]):
            sums[VALUE] += 0.0 if math.isfinite(np.float64(x[row, i])) else math.nan
        value[0] = 0.0 if LOSS == LOG_DENSITY else np.float64(y[i])
        weight[0] = weight_of(np.float64(sigma[i if len(sigma) > 1 else 0]))
        add_costs(sums, w, LOSS, scale, block, value, weight, 1)
        weigh_derivatives(w, block, weight, 1)
        add_products(sums, w, reorthogonalised[0] != 0.0, block, 1)
    for k in range(SUMS):
        partial[thread, k] = sums[k]


def _fold(partial: Any, folded: Any) -> None:
    rows, size = folded.shape[0], folded.shape[1]
    for cell in range(cuda.grid(1), rows * size, cuda.gridsize(1)):
        row, k, total = cell // size, cell % size, 0.0
        for other in range(row, partial.shape[0], rows):
            total += partial[other, k]
        folded[row, k] = total


_FOLD = Kernel(_fold)
