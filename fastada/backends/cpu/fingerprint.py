"""A digest of all that decides what a function compiles to, and of nothing else.

It follows the bytecode through every global, closure and default that the code reads, into
callees and the definitions of intrinsics. It is taken from the objects in memory, which are what
gets compiled. Docstrings, comments, line numbers and paths are left out.
"""

import dis
import enum
import hashlib
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

# What these provide is known by its name and their versions.
_LIBRARIES = sys.stdlib_module_names | {"llvmlite", "numba", "numba_cuda_mlir", "numpy"}
_PLAIN = {type(None), bool, int, float, complex, str, bytes}


class Opaque(Exception):
    """A value whose effect on the compiled code cannot be told."""


def fingerprint(*values: object) -> str:
    """Return 32 hexadecimal digits that are the same in every process, or raise `Opaque`."""
    return hashlib.sha256(repr(Walk().describe(values)).encode()).hexdigest()[:32]


class Walk:
    """Turns values into plain data, which is equal only for values that compile alike."""

    def __init__(self) -> None:
        self.seen: dict[object, int] = {}

    def describe(self, value: Any) -> object:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        if isinstance(value, CodeType):
            code = _read(value)
            return code.digest, [self.describe(constant) for constant in code.constants]
        if isinstance(value, tuple | list):
            return self.describe(kind), [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return "set", sorted(map(fingerprint, value))
        if isinstance(value, dict):
            return "dict", [self.describe(item) for item in value.items()]
        if isinstance(value, np.ndarray | np.generic):
            return kind.__name__, repr(value.dtype), value.shape, value.strides, value.tobytes()
        return self.describe(kind), self.describe(_state(value))

    def _definition(self, value: Any) -> object:
        if is_library(value.__module__):
            return value.__module__, value.__qualname__
        if value in self.seen:
            return "seen", self.seen[value]
        return value.__module__, value.__name__, self.parts(value)

    def parts(self, value: FunctionType | type) -> list[object]:
        """Describe what a function or a class is made of."""
        self.seen[value] = len(self.seen)
        parts = _class_parts(value) if isinstance(value, type) else _function_parts(value)
        return [self.describe(part) for part in parts]


def _function_parts(function: FunctionType) -> Iterator[object]:
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__, vars(function))
    code, scope = _read(function.__code__), function.__globals__
    read = [scope.get(name) for name in code.globals]
    for value in read + [cell.cell_contents for cell in function.__closure__ or ()]:
        yield value
        if isinstance(value, ModuleType) and not is_library(value.__name__):
            yield [vars(value).get(name) for name in code.names]


def _class_parts(kind: type) -> Iterator[object]:
    yield kind.__bases__
    yield [getattr(kind, name, None) for name in ("_fields", "_field_defaults")]
    for name, value in vars(kind).items():
        if name[0] != "_" or (inspect.isfunction(value) and not name.startswith("__annotate")):
            yield name, value
    if issubclass(kind, types.Type):
        # No kernel names the model or the operators of a type. Its module registers them.
        yield [item for item in vars(sys.modules[kind.__module__]).items() if item[0][:2] != "__"]


def _state(value: Any) -> object:
    """Return what tells `value` from the others of its class."""
    match value:
        case ModuleType():
            return value.__name__
        case _Intrinsic():
            return value._defn, value._prefer_literal
        case Dispatcher():
            return value.py_func, value.targetoptions, value.locals
        case types.Omitted() | enum.Enum():
            return value.value
        case types.Type():
            return value.key
        case MethodType():
            return value.__func__, value.__self__
        case partial():
            return value.func, value.args, value.keywords
        case property():
            return value.fget
    if hasattr(value, "__wrapped__"):
        return value.__wrapped__
    kind = type(value)
    if kind.__module__.startswith("numba.core.") and kind.__repr__ is object.__repr__:
        return None  # One of the compiler's registries or contexts.
    if not is_library(kind.__module__) or " at 0x" in repr(value):
        raise Opaque(repr(value))
    return getattr(value, "__module__", None), repr(value)


def is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


class _Code(NamedTuple):
    digest: str
    constants: list[object]  # In the order of use, so without the docstring.
    globals: list[str]  # These two include those of nested functions.
    names: list[str]


@cache
def _read(code: CodeType) -> _Code:
    words, constants = bytearray(code.co_code), []
    for place, index in _operands(code, dis.hasconst):
        constants.append(code.co_consts[index])
        words[place] = bytes(len(words[place]))  # A docstring shifts these indices.
    loads = _operands(code, [dis.opmap["LOAD_GLOBAL"]])
    read, names = [code.co_names[operand >> 1] for _, operand in loads], list(code.co_names)
    for nested in constants:
        if isinstance(nested, CodeType):
            read += _read(nested).globals
            names += _read(nested).names
    stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    layout = code.co_argcount, code.co_kwonlyargcount, stars, code.co_varnames, code.co_freevars
    rest = repr((layout, code.co_names, code.co_exceptiontable)).encode()
    digest = hashlib.sha256(words + rest).hexdigest()
    return _Code(digest, constants, list(dict.fromkeys(read)), names)


def _operands(code: CodeType, opcodes: Iterable[int]) -> Iterator[tuple[slice, int]]:
    """Yield the bytes that hold each such instruction's operand, and its value.

    `dis.get_instructions` would take longer than loading the machine code.
    """
    wanted = re.escape(bytes(opcode for opcode in opcodes if opcode < 256))
    pattern = re.escape(bytes([dis.EXTENDED_ARG])) + b"*[" + wanted + b"]"
    for found in re.finditer(pattern, code.co_code[::2]):
        place = slice(2 * found.start() + 1, 2 * found.end(), 2)
        yield place, int.from_bytes(code.co_code[place], "big")
