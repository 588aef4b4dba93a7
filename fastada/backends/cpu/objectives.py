"""Call a user's ``@njit`` objective, and a compiled solver, from compiled code."""

from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic, overload

from fastada.backends.linking import Function


@lru_cache(maxsize=64)
def evaluator(fun: Any, jac: Any) -> Function:
    """Compile ``evaluate(x, source, args, gradient, run) -> value``, where `x` is a buffer.

    `jac` is a compiled function, True, or None for the value alone. The record `run` is
    told of float32 results, and of a `jac` that is skipped, as it may raise where the value
    is not finite.
    """

    def value_only(x: Any, source: Any, args: Any, gradient: Any, run: Any) -> float:
        return _as_float(fun(_filled(x, source), *args), run)

    def together(x: Any, source: Any, args: Any, gradient: Any, run: Any) -> float:
        value, slope = fun(_filled(x, source), *args)
        _fill_gradient(gradient, np.asarray(slope))
        return _as_float(value, run)

    def separately(x: Any, source: Any, args: Any, gradient: Any, run: Any) -> float:
        value = _as_float(fun(_filled(x, source), *args), run)
        if np.isfinite(value):
            _fill_gradient(gradient, np.asarray(jac(_filled(x, source), *args)))
        else:
            run.njev -= 1
        return value

    return numba.njit(value_only if jac is None else together if jac is True else separately)


@numba.njit
def _filled(x: Any, source: Any) -> Any:
    # The objective gets a copy, which it may change.
    for i in range(source.size):
        x.flat[i] = source[i]
    return x


@numba.njit
def _fill_gradient(gradient: Any, slope: Any) -> None:
    if slope.size != gradient.size:
        raise ValueError("the gradient must have as many elements as x0")
    for i, element in enumerate(slope.flat):
        gradient[i] = element


def _as_float(value: Any, run: Any) -> float:
    raise NotImplementedError("for compiled code")


@overload(_as_float)
def _compile_as_float(value: Any, run: Any) -> Function:
    if isinstance(value, types.Array):

        def only_element(value: Any, run: Any) -> float:
            return _as_float(value.item(), run)

        return only_element
    if not isinstance(value, types.Float | types.Integer):
        raise numba.TypingError(f"fun must return one real number, got {value}")
    precision = float(np.finfo(np.float32 if value == types.float32 else np.float64).eps)

    def converted(value: Any, run: Any) -> float:
        run.precision = precision
        return np.float64(value)

    return converted


def rows_of(arrays: tuple[Any, ...], row: int) -> tuple[Any, ...]:
    """Return one row of each array."""
    return tuple(array[row] for array in arrays)


@overload(rows_of)
def _compile_rows_of(arrays: Any, row: Any) -> Function:
    def none(arrays: Any, row: Any) -> Any:
        return ()

    def first_and_rest(arrays: Any, row: Any) -> Any:
        return (arrays[0][row],) + rows_of(arrays[1:], row)  # noqa: RUF005

    return first_and_rest if len(arrays) else none


def address_of(kernel: Any, signature: tuple[Any, ...]) -> int:
    """Compile or load `kernel`, and return where its code is, for `call_solver`."""
    kernel.compile(signature)
    compiled = kernel.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic
def call_solver(typing: Any, address: Any, runs: Any, work: Any, value: Any) -> Any:
    """Call a solver by address. Linked in, it would be optimised again for each objective."""
    arguments = (runs, work, types.float64)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention = context.call_conv
        pointer = convention.get_function_type(types.int64, arguments).as_pointer()
        function = builder.inttoptr(values[0], pointer)
        return convention.call_function(builder, function, types.int64, arguments, values[1:])[1]

    return types.int64(types.intp, *arguments), generate


def constant_address(address: int) -> Any:
    """Return an intrinsic that gives `address`, and keeps its callers out of the disk cache."""

    @intrinsic
    def load(typing: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer = context.add_dynamic_addr(builder, address, info="fastada solver")
            return builder.ptrtoint(pointer, context.get_value_type(types.intp))

        return types.intp(), generate

    return load
