"""Solve the rows of `minimize_many` on a GPU, each from start to end in one thread."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastada.backends.cuda.compiler import row_caller
from fastada.backends.cuda.copies import fill, on_device
from fastada.backends.cuda.driver import Device
from fastada.backends.cuda.kernels import Kernel, largest_local
from fastada.backends.cuda.libraries import DEFAULT_STREAM
from fastada.backends.cuda.memory import DeviceArray, empty, to_device
from fastada.backends.cuda.package import cuda
from fastada.backends.devices import is_device_array
from fastada.inputs.arrays import Array, FloatArray, unmasked
from fastada.inputs.bounds import Box
from fastada.optimize.many.batch import NFEV, NIT, NJEV, PASS_THE_MASK, STATUS, Batch, Progress
from fastada.solvers.controls import CONTROLS
from fastada.solvers.fixed import follow_schedule
from fastada.solvers.machine import RUN, Machine, advance, take_over
from fastada.solvers.rows import Results, load_row, store_row
from fastada.solvers.state import FIRST_PAIR, TRIAL, TRIAL_G, Work
from fastada.solvers.status import EVALUATE, ITERATED, LIMIT, NOISY, RAISED

THREADS = 128
# Between launches Python can show progress, and take Ctrl-C.
ROWS_PER_LAUNCH = 2**20

RUN_WORDS = RUN.itemsize // 8
# The words of the check and of the other parts that plain steps never read.
_CHECK_WORDS = tuple(RUN.fields[name][1] // 8 for name in ("matrix", "stage"))  # type: ignore[index]

# Bound when compiling: the shapes of a thread's arrays, and the type of x.
WORK_SHAPE, X_SHAPE, X_SIZE, X_TYPE = (1, 1), (1, 1), 1, np.float64
UNREAD_FROM = UNREAD_TO = 0


def solve_on_device(batch: Batch, progress: Progress, device: Device) -> None:
    first_run = batch.new_run(batch.settings.control)[0]
    _work_shape(batch, _only_steps(batch.settings.control, first_run))
    if batch.starts.ndim - 1 not in _INDEXERS:
        raise ValueError(f"on a GPU a problem's x is limited to {len(_INDEXERS)} axes")
    x, *_, counts = answers = tuple(empty(device, a.shape, a.dtype) for a in batch.answers)
    x.write(batch.answers.x)
    counts[STATUS].write(batch.status)
    fill(counts[NIT:], 0, DEFAULT_STREAM)
    bounds = tuple(to_device(device, _distinct_rows(side)) for side in (batch.lower, batch.upper))
    args = batch.objective.args
    data = _upload("args", args, device), _upload("batched_args", batch.batched, device)

    def solve(control: str, waiting: int, progress: Progress) -> None:
        template = batch.new_run(control)
        table = batch.settings.coefficient_table(control)
        kernel = _kernel(batch, control, template[0])
        words = to_device(device, template.view(np.float64))
        shared = words, to_device(device, table), bounds, *data, answers
        for first in range(0, len(batch.status), ROWS_PER_LAUNCH):
            count = min(ROWS_PER_LAUNCH, len(batch.status) - first)
            launch = kernel.bind(device, first, count, waiting, *shared)
            launch(-(-count // THREADS), THREADS, DEFAULT_STREAM)
            device.synchronize(DEFAULT_STREAM)
            progress(count)
        counts[STATUS].read(out=batch.status)

    solve(batch.settings.control, EVALUATE, progress)
    batch.annealed = batch.status == NOISY
    if batch.annealed.any():
        solve("anneal", NOISY, lambda count: None)
    if (batch.status == RAISED).any():
        raise ValueError("the gradient must have as many elements as x0")
    for array, result in zip(batch.answers[:3], answers[:3], strict=True):
        result.read(out=array)
    counts[NIT:].read(out=batch.answers.counts[NIT:])


def _distinct_rows(side: FloatArray) -> FloatArray:
    return side if side.strides[0] else side[:1]


def _upload(label: str, value: object, device: Device) -> Any:
    if isinstance(value, tuple):
        return tuple(_upload(label, item, device) for item in value)
    if not is_device_array(value):
        if value is None or np.isscalar(value):
            return value
        value = unmasked(label, value, PASS_THE_MASK)
        if value.dtype.kind not in "biufcV":
            raise TypeError(f"on a GPU {label} must hold numbers, got dtype {value.dtype}")
    array: DeviceArray = on_device(label, value, device, DEFAULT_STREAM)
    return array if array.ndim else array.read()[()]


def _only_steps(control: str, run: np.void) -> bool:
    return control == "fixed" and run["tol"] == 0.0


def _work_shape(batch: Batch, only_steps: bool) -> tuple[int, int]:
    """Return the shape of a thread's work array, or raise if a thread cannot hold it."""

    def rows(size: int) -> int:
        return FIRST_PAIR + (0 if only_steps else 2 * batch.settings.memory(size))

    size = batch.size
    if size > (limit := largest_local(lambda n: RUN.itemsize + 8 * n * (rows(n) + 1))):
        raise ValueError(
            f"on a GPU, with these options, a problem is limited to {limit} variables, got {size}"
        )
    return rows(size), size


def _kernel(batch: Batch, control: str, run: np.void) -> Kernel:
    fun, jac, args = batch.objective
    shape, only_steps = batch.starts.shape[1:], _only_steps(control, run)
    counts = len(args), len(batch.batched)
    bindings = {
        **batch.settings.rule(control).bindings,
        **CONTROLS[control].bindings,
        **(_COMPLEX if batch.starts.dtype.kind == "c" else {}),
        "WORK_SHAPE": _work_shape(batch, only_steps),
        "X_SHAPE": shape,
        "X_SIZE": math.prod(shape),
        "_index": _INDEXERS[len(shape)],
        "_evaluate": _separately if callable(jac) else _together if jac is True else _evaluate,
        "call_fun": row_caller(fun, *counts),
    }
    if callable(jac):
        bindings["call_jac"] = row_caller(jac, *counts)
    # Code that cannot be reached still costs: any computed index keeps arrays out of registers.
    if not run["differencing"]:
        bindings["take_difference"] = _no_difference
    if only_steps:
        bindings |= {"check_best": _step_on}
        # A loop over the whole record is too long to be unrolled.
        bindings["UNREAD_FROM"], bindings["UNREAD_TO"] = _CHECK_WORDS
        if not run["differencing"] and (run["sign"], run["weight_decay"]) == (1.0, 0.0):
            bindings["_declare"] = _declare_plain
    return Kernel(_solve_row, compact=not only_steps, **bindings)


def _solve_row(
    first: int,
    count: int,
    waiting: int,
    template: FloatArray,
    table: FloatArray,
    bounds: Box,
    args: tuple[object, ...],
    batched: tuple[Array, ...],
    answers: Results,
) -> None:
    """Solve this thread's row, if its status is `waiting`."""
    row, (starts, _, _, counts) = first + cuda.grid(1), answers
    if row >= first + count or counts[STATUS, row] != waiting:
        return
    # Not every CUDA package has local arrays of records, or copies one but a byte at a time.
    words = cuda.local.array(RUN_WORDS, np.float64)
    for k in range(UNREAD_FROM):
        words[k] = template[k]
    for k in range(UNREAD_TO, RUN_WORDS):
        words[k] = template[k]
    runs = words.view(RUN)
    w, x = cuda.local.array(WORK_SHAPE, np.float64), cuda.local.array(X_SHAPE, X_TYPE)
    run = runs[0]
    _declare(run)
    if not take_over(run, counts[NIT, row], counts[NFEV, row], counts[NJEV, row]):
        counts[STATUS, row] = LIMIT
        return
    lower, upper = bounds  # A row for each problem, or one for all.
    lower, upper = lower[min(row, lower.shape[0] - 1) :], upper[min(row, upper.shape[0] - 1) :]
    load_row(w, starts[row:], lower, upper, 0)
    status = EVALUATE
    while ITERATED <= status <= EVALUATE:
        follow_schedule(run, table, 1)
        value, fits = _evaluate(run, w, x, args, batched, row)
        status = advance(runs, w, value) if fits else RAISED
    store_row(run, w, status, answers, row)


def call_fun(x: Array, args: tuple[object, ...], batched: tuple[Array, ...], row: int) -> Any:
    """Stand in for the objective, on one row."""
    raise NotImplementedError("compile with a binding")


call_jac = call_fun


def _evaluate(
    run: Machine, w: Work, x: Array, args: tuple[object, ...], batched: tuple[Array, ...], row: int
) -> tuple[Any, bool]:
    """Return the value at the trial, and whether the gradient had the right length."""
    _load_trial(w, x)
    return np.float64(call_fun(x, args, batched, row)), True


def _together(
    run: Machine, w: Work, x: Array, args: tuple[object, ...], batched: tuple[Array, ...], row: int
) -> tuple[Any, bool]:
    _load_trial(w, x)
    value, gradient = call_fun(x, args, batched, row)
    return np.float64(value), _take_gradient(w, gradient)


def _separately(
    run: Machine, w: Work, x: Array, args: tuple[object, ...], batched: tuple[Array, ...], row: int
) -> tuple[Any, bool]:
    _load_trial(w, x)
    value = np.float64(call_fun(x, args, batched, row))
    if not math.isfinite(value):
        run.njev -= 1
        return value, True
    _load_trial(w, x)  # The objective may have changed its copy.
    return value, _take_gradient(w, call_jac(x, args, batched, row))


def _take_gradient(w: Work, gradient: Sequence[float]) -> bool:
    for i in range(min(len(gradient), X_SIZE)):
        _store_slope(w, i, gradient[i])
    return len(gradient) == X_SIZE


def _load_trial(w: Work, x: Array) -> None:
    for i in range(X_SIZE):
        x[_index(i)] = w[TRIAL, i]


def _store_slope(w: Work, i: int, slope: float) -> None:
    w[TRIAL_G, i] = np.float64(slope)


def _load_complex_trial(w: Work, x: Array) -> None:
    for i in range(X_SIZE):
        x[_index(i)] = complex(w[TRIAL, 2 * i], w[TRIAL, 2 * i + 1])


def _store_complex_slope(w: Work, i: int, slope: complex) -> None:
    w[TRIAL_G, 2 * i], w[TRIAL_G, 2 * i + 1] = np.float64(slope.real), np.float64(slope.imag)


_COMPLEX = {
    "X_TYPE": np.complex128,
    "_load_trial": _load_complex_trial,
    "_store_slope": _store_complex_slope,
}


def _index(i: int) -> Any:
    """Return the index in x of element `i`. No way to flatten x serves both CUDA packages."""
    return i


def _index_of_two(i: int) -> Any:
    return i // X_SHAPE[-1], i % X_SHAPE[-1]


def _index_of_three(i: int) -> Any:
    row, column = _index_of_two(i)
    return row // X_SHAPE[-2], row % X_SHAPE[-2], column


_INDEXERS = {1: _index, 2: _index_of_two, 3: _index_of_three}


def _declare(run: Machine) -> None:
    """Assign settings the values that they have, so that the compiler knows them."""


def _declare_plain(run: Machine) -> None:
    run.sign, run.weight_decay, run.tol = 1.0, 0.0, 0.0
    run.differencing = run.watch_noise = False


def _no_difference(run: Machine, own: object, w: Work, value: float) -> bool:
    return True


def _step_on(run: Machine, w: Work, value: float) -> int:
    return EVALUATE
