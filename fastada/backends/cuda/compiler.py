"""Link plain functions, ours and the user's, as device functions."""

import builtins
import inspect
from functools import lru_cache, partial
from itertools import count
from types import CellType, CodeType, FunctionType
from typing import Any, cast

import numpy as np

from fastada.backends.cuda.package import IS_MLIR, cuda
from fastada.backends.linking import Function, link, marked, names_in

LONG_BYTECODE = 200  # About five lines.


def kernel_body(function: Function, compact: bool, **bindings: object) -> Function:
    """Return `function` as a device function that becomes part of the kernel that calls it."""
    return link(function, _decorate_compact if compact else _decorate, bindings, _decorate_inlined)


def adopt(function: object) -> Function:
    """Return a user's plain, ``@njit`` or device function as a device function.

    The ``@njit`` functions that it calls, and the plain ones of its own module, come too.
    Compiled code freezes what it captures, so a change in that gives another function.
    """
    plain = getattr(function, "py_func", function)
    if not isinstance(plain, FunctionType):
        raise TypeError(f"a GPU needs a function that Numba can compile, got {function!r}")
    if function is not plain and not _is_for_cpu(function):
        return cast(Function, function)

    def resolve(value: object) -> _Captured:
        own = isinstance(value, FunctionType) and value.__module__ == plain.__module__
        callee = (own or _is_for_cpu(value)) and value is not function
        return _Captured(adopt(value) if callee else value)

    scope = plain.__globals__ | {"__name__": plain.__module__}
    names = ["__name__", *(name for name in names_in(plain.__code__) if name in scope)]
    named = tuple((name, resolve(scope[name])) for name in names)
    cells = tuple(resolve(cell.cell_contents) for cell in plain.__closure__ or ())
    return _rebuild(plain.__code__, named, cells, tuple(map(_Captured, plain.__defaults__ or ())))


def row_caller(function: Function, shared: int, batched: int) -> Function:
    """Return ``call(x, args, arrays, row)``, which adds a row of each array to the arguments."""
    return _row_caller(adopt(function), shared, batched)


@lru_cache(maxsize=64)
def _row_caller(callee: Function, shared: int, batched: int) -> Function:
    arguments = [f"args[{k}]" for k in range(shared)]
    arguments += [f"arrays[{k}][row]" for k in range(batched)]
    scope = {"callee": callee, "__name__": __name__}
    exec(f"def call(x, args, arrays, row): return callee(x, {', '.join(arguments)})", scope)
    return _jit_users(scope["call"])


class _Captured:
    """A value that a function captures, compared by its contents now."""

    def __init__(self, value: object) -> None:
        self.value, self._key = value, self._contents(value)

    def _contents(self, value: object) -> object:
        if isinstance(value, tuple):
            return tuple(map(self._contents, value))
        if isinstance(value, np.ndarray) or np.isscalar(value):
            array = np.asarray(value)
            return type(value), array.dtype, array.shape, array.tobytes()
        return id(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Captured) and self._key == other._key


@lru_cache(maxsize=256)
def _rebuild(
    code: CodeType,
    named: tuple[tuple[str, _Captured], ...],
    cells: tuple[_Captured, ...],
    defaults: tuple[_Captured, ...],
) -> Function:
    scope = {name: captured.value for name, captured in named} | {"__builtins__": builtins}
    closure = tuple(CellType(captured.value) for captured in cells)
    values = tuple(captured.value for captured in defaults) or None
    return _jit_users(FunctionType(code, scope, None, values, closure))


def _jit_users(function: Any) -> Function:
    # Symbols are named after functions, and two lambdas have one name.
    function.__name__ = function.__qualname__ = f"{function.__name__.strip('<>')}_{next(_numbers)}"
    function.inline = not function.__code__.co_flags & inspect.CO_VARARGS
    return _jit(function)


_numbers = count()


def _is_for_cpu(value: object) -> bool:
    return type(value).__name__ == "CPUDispatcher"


def _decorate(function: Function, compact: bool = False) -> Function:
    # A GPU's own max and min drop a NaN. The solver counts on Python's, which keep a first one.
    function.__globals__.update(max=_max, min=_min)
    if compact and len(function.__code__.co_code) > LONG_BYTECODE and not _must_inline(function):
        return cuda.jit(device=True, inline="never")(function)
    return _jit(function)


_decorate_compact = partial(_decorate, compact=True)


def _decorate_inlined(function: Function) -> Function:
    return _decorate(marked(inline=True)(function))


def _jit(function: Function) -> Function:
    # Numba's own inlining is slow and cannot pass on *args, but "never" would bind LLVM too.
    inline = "always" if _must_inline(function) else lambda *call: False
    return cuda.jit(device=True, inline=inline)(function)


def _must_inline(function: Function) -> bool:
    """In numba-cuda-mlir, a true call can neither declare shared memory nor return a 1-tuple."""
    if not IS_MLIR:  # Inlined beside `carray`, stores to its arrays would be deleted as dead.
        return False
    is_rule = function.__module__.startswith("fastada.rules.")
    return getattr(function, "inline", is_rule) or "shared" in function.__code__.co_names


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
