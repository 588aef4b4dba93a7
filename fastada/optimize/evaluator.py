"""Call a user's ``@njit`` objective from compiled code."""

from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload

from fastada.backends.linking import Function
from fastada.inputs.arrays import Array
from fastada.solvers.machine import Machine

Args = tuple[object, ...]


@lru_cache(maxsize=64)
def evaluator(fun: Function, jac: Any) -> Function:
    """Compile ``evaluate(x, source, args, gradient, run) -> value``, where `x` is a buffer.

    The record `run` is told of float32 results, and of a `jac` that is skipped, as it may raise
    where the value is not finite.
    """

    def value_only(x: Array, source: Array, args: Args, gradient: Array, run: Machine) -> float:
        return _as_float(fun(_filled(x, source), *args), run)

    def together(x: Array, source: Array, args: Args, gradient: Array, run: Machine) -> float:
        value, slope = fun(_filled(x, source), *args)
        _fill_gradient(gradient, np.asarray(slope))
        return _as_float(value, run)

    def separately(x: Array, source: Array, args: Args, gradient: Array, run: Machine) -> float:
        value = _as_float(fun(_filled(x, source), *args), run)
        if np.isfinite(value):
            _fill_gradient(gradient, np.asarray(jac(_filled(x, source), *args)))
        else:
            run.njev -= 1
        return value

    return numba.njit(separately if callable(jac) else together if jac is True else value_only)


@numba.njit
def _filled(x: Array, source: Array) -> Array:
    # The objective gets a copy, which it may change.
    for i in range(source.size):
        x.flat[i] = source[i]
    return x


@numba.njit
def _fill_gradient(gradient: Array, slope: Array) -> None:
    if slope.size != gradient.size:
        raise ValueError("the gradient must have as many elements as x0")
    for i, element in enumerate(slope.flat):
        gradient[i] = element


def _as_float(value: float, run: Machine) -> float:
    raise NotImplementedError("for compiled code")


@overload(_as_float, strict=False)
def _compile_as_float(value: types.Type, run: types.Type) -> Function:
    if isinstance(value, types.Array):

        def only_element(value: Array, run: Machine) -> float:
            return _as_float(value.item(), run)

        return only_element
    if not isinstance(value, types.Float | types.Integer):
        raise numba.TypingError(f"fun must return one real number, got {value}")
    precision = float(np.finfo(np.float32 if value == types.float32 else np.float64).eps)

    def converted(value: float, run: Machine) -> float:
        run.precision = precision
        return np.float64(value)

    return converted


def rows_of(arrays: tuple[Array, ...], row: int) -> Args:
    """Return one row of each array."""
    return tuple(array[row] for array in arrays)


@overload(rows_of, strict=False)
def _compile_rows_of(arrays: types.BaseTuple, row: types.Type) -> Function:
    def none(arrays: tuple[Array, ...], row: int) -> Args:
        return ()

    def first_and_rest(arrays: tuple[Array, ...], row: int) -> Args:
        return (arrays[0][row],) + rows_of(arrays[1:], row)  # noqa: RUF005

    return first_and_rest if len(arrays) else none
