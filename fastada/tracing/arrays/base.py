"""What all stand-ins share, and how a call of NumPy's or SciPy's reaches its rule."""

import sys
from collections.abc import Callable, Iterable
from math import prod
from opcode import opmap
from typing import Any, NoReturn, TypeVar

import numpy as np

from fastada.backends.linking import Function
from fastada.tracing.blame import here
from fastada.tracing.record.record import CURRENT

F = TypeVar("F", bound=Function)

#: What a call's arguments can hold: a stand-in; complex numbers; a pandas object or masked array;
#: a library's object in its wrapper; something that could not be traced; a fit's elementwise
#: stand-in; an `np.matrix`.
TRACED, COMPLEX, TABLE, WRAPPED, UNKNOWN, PROXY, MATRIX = 1, 2, 4, 8, 16, 32, 64
NUMBERS = frozenset([float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_])
#: By type. Stand-ins add themselves.
CONTENTS: dict[type, int] = dict.fromkeys([*NUMBERS, str, type(None)], 0)
CONTENTS |= dict.fromkeys([complex, np.complex128, np.complex64], COMPLEX)

#: The rule for each function of NumPy's or SciPy's, on real stand-ins.
RULES: dict[object, Function] = {}
#: How a function is applied where its arguments hold a TABLE, something WRAPPED or COMPLEX
#: numbers; under TRACED, how it is applied if it has no rule.
HANDLERS: dict[int, Callable[[Function, tuple, dict[str, Any]], Any]] = {}
#: Functions that are linear in their first argument, and those that are so in each of two.
LINEAR: set[object] = set()
BILINEAR: set[object] = set()


def rule(*functions: object, kind: set[object] | None = None) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        RULES.update(dict.fromkeys(functions, implementation))
        if kind is not None:
            kind.update(functions)
        return implementation

    return register


def contents(values: Iterable[Any]) -> int:
    found = 0
    for value in values:
        kind = type(value)
        if kind in CONTENTS:
            found |= CONTENTS[kind]
        elif kind is list or isinstance(value, tuple):
            found |= contents(value)
        elif isinstance(value, np.ndarray):
            found |= COMPLEX if value.dtype.kind == "c" else 0
    return found


def call(function: Function, *args: Any, **options: Any) -> Any:
    """Apply a function of NumPy's or SciPy's to arguments that may hold stand-ins."""
    found = contents(args) | (contents(options.values()) if options else 0)
    return (
        dispatch(found, function, args, options) if found & TRACED else function(*args, **options)
    )


def dispatch(found: int, function: Function, args: tuple, options: dict[str, Any]) -> Any:
    if found > TRACED:
        if found & UNKNOWN:
            return _first_unknown((*args, *options.values()))
        for content in PROXY, MATRIX, TABLE, WRAPPED, COMPLEX:
            if found & content:
                return HANDLERS[content](function, args, options)
    return by_rule(function, args, options)


def by_rule(function: Function, args: tuple, options: dict[str, Any]) -> Any:
    if function in RULES:
        return RULES[function](*args, **options)
    return HANDLERS[TRACED](function, args, options)


def refuse(deed: str) -> NoReturn:
    CURRENT.get().refuse(deed)


class Unknown:
    """The result of something that is not traced, or was not run because it acts on the world.

    It can be printed, logged and thrown away. Only computing the answer from it is refused.
    """

    __array_ufunc__, __pandas_priority__ = None, 10_000

    def __init__(self, deed: str, place: str | None = None) -> None:
        vars(self).update(_deed=deed, _place=place or here())
        CURRENT.get().has_effects = True

    def refuse(self, *args: object, **options: object) -> NoReturn:
        record = CURRENT.get()
        record.is_hopeless = True
        record.refuse(self._deed, self._place)

    def _itself(self, *args: object, **options: object) -> "Unknown":
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __float__(self) -> float:
        return np.nan if is_formatting() else self.refuse()

    def __format__(self, specification: str) -> str:
        return "?"

    def __exit__(self, *args: object) -> None:
        pass

    __bool__ = __index__ = __len__ = __iter__ = __hash__ = __array__ = __complex__ = refuse
    __call__ = __enter__ = __next__ = __getitem__ = __setitem__ = __round__ = _itself
    __setattr__ = _itself  # type: ignore[assignment, misc]


def _first_unknown(values: Iterable[Any]) -> Unknown:
    value = next(value for value in values if contents((value,)) & UNKNOWN)
    return value if type(value) is Unknown else _first_unknown(value)


def is_formatting() -> bool:
    """Whether the caller was asked for a float by the `%` of a string."""
    frame = sys._getframe(2)
    return frame.f_code.co_code[frame.f_lasti] == _BINARY_OP


_BINARY_OP = opmap["BINARY_OP"]
# The methods that are the function of NumPy's with the same name.
_METHODS = {
    name: getattr(np, name)
    for names in (
        "all any argmax argmin argsort clip conj conjugate cumprod cumsum diagonal dot max mean",
        "min nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var",
    )
    for name in names.split()
}
BINARY = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}
COMPARISONS = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
}
UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}


class StandIn:
    """The part of an array's interface that is the same for every kind of stand-in."""

    __slots__ = ()
    # NumPy and pandas then leave mixed arithmetic to our reflected methods.
    __array_ufunc__, __pandas_priority__ = None, 10_000
    shape: tuple[int, ...]
    # These and the other operators are set below.
    __add__: Function
    __neg__: Function
    __mul__: Function
    __rmul__: Function
    __truediv__: Function
    __rtruediv__: Function

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def T(self) -> Any:
        return call(np.transpose, self)

    @property
    def flat(self) -> Any:
        return call(np.ravel, self)

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return call(np.reshape, self, shape[0] if len(shape) == 1 else shape, order=order)

    def transpose(self, *axes: Any) -> Any:
        return call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def copy(self, order: str = "C") -> Any:
        return call(np.copy, self)

    def flatten(self, order: str = "C") -> Any:
        return call(np.ravel, self, order).copy()

    def astype(self, dtype: Any, copy: bool = True, **_: Any) -> Any:
        return call(np.array if copy else np.asarray, self, dtype)

    def view(self, dtype: Any = None) -> Any:
        if dtype is None or np.dtype(dtype) == self.dtype:
            return self[...]
        if np.dtype(dtype) == np.complex128:
            return self[..., ::2] + 1j * self[..., 1::2]
        if self.dtype.kind == "c" and np.dtype(dtype) == np.float64:
            return call(np.stack, [self.real, self.imag], -1).reshape(*self.shape[:-1], -1)
        return Unknown(f"views a variable as {np.dtype(dtype)}")

    def item(self, *index: Any) -> Any:
        return self[index] if len(index) > 1 else self.flat[index[0] if index else self._only()]

    def tolist(self) -> Any:
        return [item.tolist() for item in self] if self.shape else self

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, **_: Any) -> None:
        self[...] = call(np.sort, self, axis)

    def _only(self) -> int:
        if self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        return 0

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *args, **options: call(_METHODS[name], self, *args, **options)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        return Unknown(f"uses an array's .{name}, which is not traced")

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def __setitem__(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy()

    def __round__(self, digits: int | None = None) -> Unknown:
        return Unknown("rounds a variable")

    def __format__(self, specification: str) -> str:
        CURRENT.get().has_effects = True
        return "?"

    def __repr__(self) -> str:
        return format(self) if CURRENT.get(None) else "<a stand-in>"

    def __hash__(self) -> int:
        refuse("uses a variable as a key")

    def __float__(self) -> float:
        return np.nan if is_formatting() else self.__array__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        refuse("hands a variable to code that is not traced")

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return call(np.floor_divide, self, other), call(np.remainder, self, other)


def _define_operators() -> None:
    def forward(ufunc: np.ufunc) -> Function:
        return lambda *operands: call(ufunc, *operands)

    def reflected(ufunc: np.ufunc) -> Function:
        return lambda self, other: call(ufunc, other, self)

    def in_place(name: str) -> Function:
        def update(self: Any, other: Any) -> Any:
            result = getattr(self, name)(other)
            if not self.shape or type(result) is Unknown:
                return result
            self[...] = result
            return self

        return update

    for name, ufunc in (BINARY | COMPARISONS | UNARY).items():
        setattr(StandIn, f"__{name}__", forward(ufunc))
        setattr(Unknown, f"__{name}__", Unknown._itself)
    for name, ufunc in BINARY.items():
        setattr(StandIn, f"__r{name}__", reflected(ufunc))
        setattr(StandIn, f"__i{name}__", in_place(f"__{name}__"))
        setattr(Unknown, f"__r{name}__", Unknown._itself)


_define_operators()
CONTENTS[Unknown] = TRACED | UNKNOWN
