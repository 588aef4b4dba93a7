"""NumPy, SciPy, pandas and `math`, as a function in the sandbox sees them.

A call that is given no stand-in is the real one. Any other goes to its rule, or to `sources`.
"""

import inspect
import sys
from functools import partial
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fastada.tracing.arrays.array import Array, as_array
from fastada.tracing.arrays.base import (
    CONTENTS,
    HANDLERS,
    MATRIX,
    NUMBERS,
    PROXY,
    RULES,
    TABLE,
    TRACED,
    UNKNOWN,
    WRAPPED,
    Unknown,
    call,
    contents,
    dispatch,
)
from fastada.tracing.arrays.elementwise import Data, apply
from fastada.tracing.arrays.matrices import Matrix
from fastada.tracing.arrays.scalar import Scalar, unary
from fastada.tracing.arrays.tables import as_table
from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.elementwise.operations import COMMON
from fastada.tracing.elementwise.proxy import Proxy
from fastada.tracing.elementwise.vocabulary import FORMULAS
from fastada.tracing.primitives.creation import BUFFERS
from fastada.tracing.record.record import CURRENT
from fastada.tracing.sandbox.draws import GENERATORS, GLOBAL, Draws
from fastada.tracing.sandbox.objects import SPECIAL, ClassShadow
from fastada.tracing.sandbox.origins import LIBRARY, origin

ATOMS = frozenset([*NUMBERS, complex, str, bytes, type(None), range, slice, frozenset, np.finfo])
#: By the identity of the original: those of modules, functions and classes, which never change.
SHARED: dict[int, tuple[object, Any]] = {}

# These write files, draw, or change the object that they belong to.
_ACTING = {
    *("save", "savez", "savez_compressed", "savetxt", "savemat", "tofile", "seterr", "plot"),
    *("set_printoptions", "to_csv", "to_pickle", "to_excel", "to_parquet", "to_hdf", "to_json"),
}
_MUTATING = {"insert", "pop", "update", "setdiag", "sort", "fill", "__setitem__"}
_SEEDING = {"default_rng", "RandomState", "Random"}


def share(original: object, stand_in: Any) -> Any:
    SHARED[id(original)] = original, stand_in
    return stand_in


def is_function(value: object) -> bool:
    kinds = np.ufunc, type(np.ma.sum)  # In older NumPy the latter is a class of its own.
    return inspect.isroutine(value) or isinstance(value, kinds) or hasattr(value, "__wrapped__")


def stand_in(value: Any) -> Any:
    """Return the shared stand-in for a library's module, function or class."""
    if isinstance(value, ModuleType):
        return share(value, Namespace(value))
    is_plain_type = isinstance(value, type) and issubclass(value, np.generic | np.dtype)
    if value is np.ndarray or (is_plain_type and value not in RULES):
        return value
    if getattr(value, "__closure__", None) and "<locals>" in value.__qualname__:
        return Routine(value)
    is_unary = type(value) is np.ufunc and value.nin == 1 and value.__name__ in FORMULAS
    return share(value, Unary(value) if is_unary else Routine(value))


def _sandbox() -> Any:
    return CURRENT.get().sandbox


class Namespace:
    def __init__(self, module: ModuleType) -> None:
        self.wrapped = module

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.wrapped, name)
        converted = _sandbox().convert(value)
        if converted is value or id(value) in SHARED:
            setattr(self, name, converted)
        return converted


class Routine:
    """A function or a class of a library's. `method_of` is the wrapper of its object, if any."""

    def __init__(self, wrapped: Any, method_of: "Wrapped | None" = None) -> None:
        self.wrapped, self._object = wrapped, method_of
        self._name = name = getattr(wrapped, "__name__", type(wrapped).__name__)
        # Masked entries travel with a stand-in, so NumPy's plain functions serve.
        is_masked = (getattr(wrapped, "__module__", None) or "").startswith(
            "numpy.ma"
        ) and wrapped not in RULES
        self._traced_as = getattr(np, name, wrapped) if is_masked and method_of is None else wrapped
        self._is_special = (
            name in _ACTING or name in _SEEDING or name in ("rvs", "sample", "at", "piecewise")
        )
        self._is_special |= method_of is None and wrapped in BUFFERS

    def __call__(self, *args: Any, **options: Any) -> Any:
        found = contents(args) | (contents(options.values()) if options else 0)
        if found & PROXY and not (found & UNKNOWN or self._name in _ACTING):
            return HANDLERS[PROXY](self.wrapped, args, options)
        if self._is_special:
            return self._special(args, options)
        if not found & TRACED:
            return self._real(found, args, options)
        try:
            try:
                return dispatch(found, self._traced_as, args, options)
            except TypeError:  # An option that the rule does not take.
                return HANDLERS[TRACED](self.wrapped, args, options)
        except Untraceable:
            raise
        except Exception as error:
            # A rule's own failure must not send the user's code into a handler.
            if CURRENT.get().holds_here_only:
                raise
            CURRENT.get().refuse(f"calls {self._name} in a way that is not traced ({error})")

    def _real(self, found: int, args: tuple, options: dict[str, Any]) -> Any:
        if found & WRAPPED:
            args, options = unwrap(args), {name: unwrap(v) for name, v in options.items()}
        return adopt(self.wrapped(*args, **options))

    def _special(self, args: tuple, options: dict[str, Any]) -> Any:
        name = self._name
        if name in _ACTING:
            return Unknown(f"uses the result of {name}")
        if name in _SEEDING:
            seed = args[0] if args else next(iter(options.values()), None)
            if seed is None:
                return Unknown("draws from a generator with no seed, so a trace cannot be checked")
            return seed if type(seed) is Draws else Draws(self.wrapped(*args, **options), None)
        if name == "piecewise":  # Its functions may close over stand-ins.
            return RULES[self.wrapped](*args, **options)
        if name == "at":
            if type(args[0]) is Data and not args[0].flags.writeable:  # NumPy would write anyway.
                raise ValueError("the array is read-only")
            return call(self.wrapped, *unwrap(args))
        if name in ("rvs", "sample"):
            source = options.get("random_state")
            if source is None:
                source = _sandbox().convert(getattr(self.wrapped.__self__, "random_state", GLOBAL))
            options = options | {"random_state": source.note() if type(source) is Draws else source}
            if contents((*args, *options.values())) & TRACED:
                return Unknown("draws from scipy.stats with a variable as its parameter")
            return self._real(WRAPPED, args, options)
        return BUFFERS[self.wrapped](*unwrap(args), **{k: unwrap(v) for k, v in options.items()})

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and isinstance(self.wrapped, type):
            return np.dtype(self.wrapped)
        value = getattr(self.wrapped, name)
        if name.startswith("__") and name != "__name__":
            raise AttributeError(name)
        return Routine(value) if callable(value) else value

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self.wrapped)

    def __eq__(self, other: object) -> bool:
        return bool(self.wrapped == unwrap(other))

    def __hash__(self) -> int:
        return hash(self.wrapped)

    def __or__(self, other: Any) -> Any:
        return self.wrapped | unwrap(other)

    __ror__ = __or__


class Unary(Routine):
    """A function of one number, with short cuts past the general dispatch."""

    def __init__(self, wrapped: Any) -> None:
        super().__init__(wrapped)
        self._code = COMMON.get(self._name)

    def __call__(self, x: Any, /, *others: Any, **options: Any) -> Any:
        kind = type(x)
        if others or options:
            return super().__call__(x, *others, **options)
        if kind is Scalar and self._code is not None:
            return unary(self._code, x)
        if kind is Array:
            return apply(self._name, x)
        return self.wrapped(x) if kind in NUMBERS or kind is Proxy else super().__call__(x)


class Wrapped:
    """An object of a library's, such as a sparse matrix or a distribution."""

    __slots__ = ("_columns", "_is_own", "wrapped")
    __array_ufunc__, __pandas_priority__ = None, 10_000

    def __init__(self, wrapped: Any, is_own: bool) -> None:
        for name, value in ("wrapped", wrapped), ("_is_own", is_own), ("_columns", {}):
            object.__setattr__(self, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.wrapped)

    def __getattr__(self, name: str) -> Any:
        if name in self._columns:
            return self._columns[name]
        if name.startswith("__array_"):
            raise AttributeError(name)
        value = getattr(self.wrapped, name)
        if isinstance(value, MethodType | BuiltinFunctionType) or name in SPECIAL:
            return partial(self._call, name)
        return _sandbox().array(value) if type(value) is np.ndarray else adopt(value, self._is_own)

    def _call(self, name: str, *args: Any, **options: Any) -> Any:
        original, found = self.wrapped, contents((*args, *options.values()))
        if name == "__getitem__" and type(args[0]) is str and args[0] in self._columns:
            return self._columns[args[0]]
        if name in _MUTATING or options.get("inplace"):
            return self._change(name, args, options, found)
        if found & TRACED and type(self) is WrappedTable:
            return getattr(as_table(original), name)(*args, **options)
        if found & TRACED and type(self) is WrappedMatrix:
            return getattr(Matrix(_sandbox().array(np.asarray(original))), name)(*args, **options)
        if not hasattr(original, name):
            return NotImplemented
        result = Routine(getattr(original, name), self)(*args, **options)
        if isinstance(result, Wrapped) and name != "copy":
            object.__setattr__(result, "_is_own", self._is_own)
        return map(adopt, result) if name == "__iter__" else result

    def _change(self, name: str, args: tuple, options: dict[str, Any], found: int) -> Any:
        """Keep a new column to one side. Change nothing else, unless the function made this."""
        CURRENT.get().has_effects |= not self._is_own
        is_column = (
            name == "__setitem__" and type(args[0]) is str and hasattr(self.wrapped, "columns")
        )
        if is_column and (found & TRACED or not self._is_own):
            zeros = WrappedTable(sys.modules["pandas"].Series(0.0, self.wrapped.index), True)
            self._columns[args[0]] = args[1] if found & TABLE else Routine(np.add)(zeros, args[1])
            return None
        if found & TRACED or not self._is_own:
            return Unknown(f"changes a {type(self.wrapped).__name__} in place")
        return getattr(self.wrapped, name)(*unwrap(args), **options)

    def __setattr__(self, name: str, value: Any) -> None:
        CURRENT.get().has_effects = True
        self._columns[name] = value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.wrapped, dtype)

    def __bool__(self) -> bool:
        return bool(self.wrapped)

    def __hash__(self) -> int:
        return hash(self.wrapped)

    def __format__(self, specification: str) -> str:
        return format(self.wrapped, specification)


class WrappedTable(Wrapped):
    """A pandas object or a masked array."""

    __slots__ = ()

    def as_real_array(self) -> Any:
        return as_table(self.wrapped).values


class WrappedMatrix(Wrapped):
    __slots__ = ()

    def as_real_array(self) -> Any:
        return self.A


for _name in SPECIAL:
    setattr(Wrapped, _name, lambda self, *a, _name=_name, **named: self._call(_name, *a, **named))
CONTENTS.update(dict.fromkeys([Routine, Unary, Wrapped, Namespace, Draws, ClassShadow], WRAPPED))
CONTENTS[WrappedTable], CONTENTS[WrappedMatrix] = WRAPPED | TABLE, WRAPPED | MATRIX


def wrap(value: Any, is_own: bool) -> Wrapped:
    if isinstance(value, np.matrix):
        return WrappedMatrix(value, is_own)
    is_table = isinstance(value, np.ma.MaskedArray) or hasattr(type(value), "iloc")
    return (WrappedTable if is_table else Wrapped)(value, is_own)


def unwrap(value: Any) -> Any:
    if type(value) is list or type(value) is tuple:
        return type(value)(map(unwrap, value)) if contents(value) & WRAPPED else value
    if type(value) is Draws:
        return value.note()
    return value.wrapped if CONTENTS.get(type(value), 0) & WRAPPED else value


def adopt(result: Any, is_own: bool = True) -> Any:
    """Return what the function sees of a real call's result."""
    kind = type(result)
    if kind is np.ndarray or kind is Data:
        is_float = result.dtype == np.float64 and result.size and result.ndim
        return as_array(result) if is_float and CURRENT.get().thorough else result.view(Data)
    if kind in ATOMS or isinstance(result, np.generic | np.dtype | dict | type | np.errstate):
        return result
    if kind is tuple or kind is list:
        return kind(map(adopt, result))
    if isinstance(result, GENERATORS):
        return _sandbox().convert(result)
    is_librarys = origin(kind.__module__) == LIBRARY and not isinstance(result, tuple)
    return wrap(result, is_own) if is_librarys else result
