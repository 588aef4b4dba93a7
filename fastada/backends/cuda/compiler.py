"""Link plain functions, ours and the user's, as device functions."""

from functools import lru_cache
from types import CellType, FunctionType
from typing import Any

from fastada.backends.cuda.package import DEVICE_FUNCTION, cuda
from fastada.backends.linking import Function, link


def device_function(function: Function, **bindings: Any) -> Any:
    """Return `function` in a form that a kernel can call. For `bindings`, see `link`."""
    return link(function, _decorate, bindings)


@lru_cache(maxsize=64)
def adopt(function: Any) -> Any:
    """Return a user's plain, ``@njit`` or device function as a device function.

    The ``@njit`` functions that it calls, and the plain ones of its own module, come too.
    """
    plain = getattr(function, "py_func", function)
    if not isinstance(plain, FunctionType):
        raise TypeError(f"a GPU needs a function that Numba can compile, got {function!r}")
    if function is not plain and not _is_for_cpu(function):
        return function

    def resolve(value: Any) -> Any:
        own = isinstance(value, FunctionType) and value.__module__ == plain.__module__
        return adopt(value) if (own or _is_for_cpu(value)) and value is not function else value

    scope = plain.__globals__
    named = {name: resolve(scope[name]) for name in plain.__code__.co_names if name in scope}
    cells = tuple(CellType(resolve(cell.cell_contents)) for cell in plain.__closure__ or ())
    return _jit(FunctionType(plain.__code__, scope | named, None, plain.__defaults__, cells))


def _is_for_cpu(value: Any) -> bool:
    return type(value).__name__ == "CPUDispatcher"


def _decorate(function: Any) -> Any:
    # A GPU's own max and min drop a NaN. The solver counts on Python's, which keep a first one.
    function.__globals__.update(max=_max, min=_min)
    return _jit(function)


_jit = cuda.jit(**DEVICE_FUNCTION)


@_jit
def _max(a: Any, b: Any, c: Any = None) -> Any:
    larger = b if b > a else a
    if c is None:
        return larger
    return c if c > larger else larger


@_jit
def _min(a: Any, b: Any, c: Any = None) -> Any:
    smaller = b if b < a else a
    if c is None:
        return smaller
    return c if c < smaller else smaller
