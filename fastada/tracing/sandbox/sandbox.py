"""Copy a function, and whatever it reaches, as it reaches it.

The copy has its own globals, closure, containers and objects, and read-only views of arrays. So no
stand-in is left behind, and comparing the copies afterwards tells whether the real function has
side effects.
"""

import builtins
import copy
import dataclasses
import enum
import random
from collections import deque
from collections.abc import Callable
from functools import partial
from operator import is_
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, cast

import numpy as np

from fastada.backends.jitted import python_original
from fastada.tracing.arrays.array import Array, as_array
from fastada.tracing.arrays.base import TRACED, contents
from fastada.tracing.arrays.elementwise import Data
from fastada.tracing.record.record import Record
from fastada.tracing.sandbox import (
    library,
    sources,  # noqa: F401 (It registers its handlers.)
)
from fastada.tracing.sandbox.draws import GENERATORS, GLOBAL, Chance, Draws
from fastada.tracing.sandbox.objects import (
    Adapted,
    ClassShadow,
    History,
    Shadow,
    Withheld,
    changed_since,
)
from fastada.tracing.sandbox.origins import ACTING, LIBRARY, PURE, USERS, origin
from fastada.tracing.sandbox.python import BUILTINS, TESTS_IDENTITY
from fastada.tracing.sandbox.readings import Readings

_LONG = 64  # A list that has grown past this is a log, and is not copied for each trace.
_UNFILLED = object()
_PASSED = {*library.ATOMS, type(Ellipsis), property, staticmethod, classmethod}
# Methods of other packages that only cache their last result, and the attribute that computes it.
_CACHES = {("astropy.modeling.functional_models", "Voigt1D._wrap_wofz"): "_faddeeva"}


class Scope(dict):
    """A module's globals, each copied when it is first read."""

    __slots__ = ("given", "original", "sandbox")
    original: dict[str, Any]
    sandbox: "Sandbox"
    given: dict[str, Any]

    def __missing__(self, name: str) -> Any:
        sandbox, original = self.sandbox, self.original
        if readings := sandbox.readings:
            readings.note(partial(original.get, name), original.get(name))
        if name in TESTS_IDENTITY and name not in original:
            sandbox.tests_identity |= origin(self["__name__"]) == USERS
        # Builtins are kept here too, or each use of one would come back.
        value = sandbox.convert(original[name]) if name in original else BUILTINS[name]
        self[name] = self.given[name] = value
        return value


class Sandbox:
    """`logs` holds the identities of the lists that grew in earlier traces of the same function."""

    def __init__(self, record: Record, logs: set[int], readings: Readings | None = None) -> None:
        self.readings = readings
        self.record, self.logs, record.sandbox = record, logs, self
        self.chance, self.tests_identity = Chance(), False
        #: The libraries' functions that are being traced through their source.
        self.reading: list[object] = []
        #: The libraries' calls that could not be traced.
        self.misses = 0
        self._copies: dict[int, tuple[object, Any]] = {}
        self._scopes: dict[int, Scope] = {}
        self._changes: list[Callable[[], bool]] = []

    def has_changed_state(self) -> bool:
        changes = [changed() for changed in self._changes]  # Each may note a log.
        return any(changes)

    def close(self) -> None:
        """Break the cycles among the copies, so that the user's data is let go at once."""
        for scope in self._scopes.values():
            scope.clear()
            scope.given.clear()
        vars(self.record).pop("sandbox", None)
        self._copies, self._scopes, self._changes = {}, {}, []

    def attribute(self, owner: object, name: str) -> Any:
        """Return an attribute of one of the user's objects, not yet converted."""
        value = getattr(owner, name)
        if self.readings and not isinstance(value, MethodType | BuiltinFunctionType):
            self.readings.note(partial(getattr, owner, name, None), value)
        return value

    def watch(self, changed: Callable[[], bool]) -> None:
        self._changes.append(changed)

    def convert(self, value: Any) -> Any:
        """Return what the function sees in place of `value`."""
        if type(value) in _PASSED:
            return value
        found = library.SHARED.get(id(value)) or self._copies.get(id(value))
        return found[1] if found else self._keep(value, self._convert(value, type(value)))

    def shadow(self, value: object) -> Shadow:
        """Return a library's object with its methods in the sandbox."""
        return Shadow(value, self, is_new=True)

    def _keep(self, value: object, stand_in: Any) -> Any:
        self._copies[id(value)] = value, stand_in
        return stand_in

    def _convert(self, value: Any, kind: type) -> Any:
        if kind is np.ndarray or kind is np.memmap:
            return self.array(value)
        if value is np.random.seed:
            return self.convert(GLOBAL).seed
        if kind is FunctionType:
            return self._function(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, type):
            return self._class(value)
        if kind is MethodType or kind is BuiltinFunctionType:
            return self._method(value)
        if kind is Adapted:
            return Adapted(value.adapter, self.convert(value.function))
        if isinstance(value, list | dict | set | deque | tuple):
            return self._container(value)
        if kind is partial:
            return partial(
                self.convert(value.func), *self.convert(value.args), **self.convert(value.keywords)
            )
        if kind is np.vectorize:
            own = np.vectorize(self.convert(value.pyfunc), value.otypes, excluded=value.excluded)
            return library.wrap(own, True)
        if isinstance(value, GENERATORS):
            return Draws(value, self.chance)
        if callable(value) and (original := python_original(value)):
            return self.convert(original)
        if hasattr(kind, "cache_info"):
            return partial(self._through_cache, value)
        return self._instance(value, origin(kind.__module__))

    def array(self, value: np.ndarray) -> Any:
        if self.readings:
            self.readings.note_array(value)
        if self.record.thorough and value.dtype == np.float64 and value.size and value.ndim:
            base = value.base
            if type(base) is np.ndarray and base.dtype == np.float64 and base.flags.c_contiguous:
                # A view that the user keeps must go on sharing its numbers. An address is 4 bytes.
                whole, offset = self.convert(base), value.ctypes.data - base.ctypes.data
                strides = [stride // 2 for stride in value.strides]
                listing = np.ndarray(value.shape, np.int32, whole.addresses, offset // 2, strides)
                return Array(self.record, whole.buffer, value.shape, "f", listing)
            array = as_array(value)
            array.buffer.is_callers = True
            return array
        if self.record.thorough and value.dtype.kind in "biu":
            own = value.copy().view(Data)
            self.watch(lambda: not np.array_equal(own, value))
            return own
        view = value.view(Data)
        view.flags.writeable = False
        return view

    def _function(self, value: Any) -> Any:
        source = origin(value.__globals__.get("__name__"))
        if source == LIBRARY:
            return library.stand_in(value)
        # A decorator's wrapper holds a function of the user's, and these take the user's objects.
        leads_back = source == PURE and (value.__closure__ or _reads_dataclasses(value))
        if source == USERS or leads_back:
            return self.rebuilt(value)
        return self._unless_acting(value, source)

    def _unless_acting(self, value: Any, source: int) -> Any:
        return Withheld(value, self) if source == ACTING else value

    def rebuilt(self, function: Any) -> FunctionType:
        if name := _CACHES.get((function.__module__, function.__qualname__)):
            return cast(FunctionType, lambda owner, *args: getattr(owner, name)(*args))
        cells = function.__closure__ and tuple(map(self._cell, function.__closure__))
        scope = self._scope(function.__globals__)
        rebuilt = FunctionType(function.__code__, scope, function.__name__, None, cells)
        if origin(scope["__name__"]) == USERS:
            self._keep(function, rebuilt)
        for cell, original in zip(cells or (), function.__closure__ or (), strict=True):
            self._fill(cell, original)
        if self.readings:
            self.readings.note_items(partial(_parts, function))
        if function.__defaults__:
            rebuilt.__defaults__ = tuple(map(self.convert, function.__defaults__))
        if function.__kwdefaults__:
            rebuilt.__kwdefaults__ = self.convert(function.__kwdefaults__)
        attributes = {name: self.convert(value) for name, value in vars(function).items()}
        vars(rebuilt).update(attributes)
        self.watch(partial(changed_since, attributes, vars(rebuilt)))
        return rebuilt

    def _cell(self, original: CellType) -> CellType:
        found = self._copies.get(id(original))
        return found[1] if found else self._keep(original, CellType(_UNFILLED))

    def _fill(self, cell: CellType, original: CellType) -> None:
        if cell.cell_contents is _UNFILLED:
            cell.cell_contents = None  # A function can be in its own closure.
            value = original.cell_contents if _is_filled(original) else None
            given = cell.cell_contents = self.convert(value)
            self.watch(lambda: cell.cell_contents is not given)

    def _scope(self, original: dict[str, Any]) -> Scope:
        scope = self._scopes.get(id(original))
        if scope is None:
            given = {"__builtins__": BUILTINS, "__name__": original.get("__name__")}
            scope = self._scopes[id(original)] = Scope(given)
            scope.original, scope.sandbox, scope.given = original, self, given
            self.watch(partial(changed_since, given, scope))
        return scope

    def _module(self, module: ModuleType) -> Any:
        source = origin(module.__name__)
        if source == LIBRARY or module is random:
            return library.stand_in(module)
        return Withheld(module, self) if source == ACTING else Shadow(module, self)

    def _class(self, cls: type) -> Any:
        source = origin(cls.__module__)
        if issubclass(cls, BaseException | enum.Enum | tuple):
            return cls
        if source == LIBRARY or issubclass(cls, GENERATORS):
            return library.stand_in(cls)
        return ClassShadow(cls, self) if source == USERS else self._unless_acting(cls, source)

    def _method(self, method: Any) -> Any:
        owner = method.__self__
        if owner is None or isinstance(owner, ModuleType):
            source = origin(method.__module__)
            if source == LIBRARY:
                return library.stand_in(method)
            name = method.__name__
            is_builtin = owner is builtins and name in BUILTINS
            return (
                BUILTINS[name]
                if is_builtin
                else method
                if source == PURE
                else Withheld(method, self)
            )
        stand_in = self.convert(owner)
        function = getattr(method, "__func__", None)
        if type(function) is FunctionType and origin(function.__module__) == USERS:
            return MethodType(self.convert(function), stand_in)
        return getattr(stand_in, method.__name__)

    def _container(self, value: Any) -> Any:
        if isinstance(value, tuple):
            if _PASSED.issuperset(map(type, value)):
                return value
            return tuple.__new__(type(value), map(self.convert, value))
        if id(value) in self.logs and len(value) > _LONG:
            return History(value, self)
        if self.readings:
            self.readings.note_items(partial(_items, value))
        own = self._keep(value, copy.copy(value))
        is_dict = isinstance(value, dict)
        items = own.values if is_dict else own.__iter__
        if not isinstance(value, set) and not _PASSED.issuperset(map(type, items())):
            for key, item in list(own.items() if is_dict else enumerate(own)):
                own[key] = self.convert(item)
        given = list(items())

        def changed() -> bool:
            if len(own) > len(given) and not is_dict:
                self.logs.add(id(value))
            return len(own) != len(given) or not all(map(is_, items(), given))

        self.watch(changed)
        return own

    def _through_cache(self, cached: Any, *args: Any, **options: Any) -> Any:
        if not contents((*args, *options.values())) & TRACED:
            return self.convert(cached(*args, **options))
        self.record.has_effects = True
        return self.convert(cached.__wrapped__)(*args, **options)

    def _instance(self, value: Any, source: int) -> Any:
        if (
            isinstance(value, enum.Enum | np.generic | np.dtype)
            or type(value).__module__ == "dataclasses"
        ):
            return value
        if callable(value) and origin(getattr(value, "__module__", None)) == LIBRARY:
            source = LIBRARY  # Cython's functions and SciPy's ufuncs.
        if source == LIBRARY:
            if self.readings and not type(value).__module__.startswith("scipy.stats"):
                self.readings.are_complete &= library.is_function(value)
            return (
                library.stand_in(value)
                if library.is_function(value)
                else library.wrap(value, False)
            )
        if source == USERS or type(value) is SimpleNamespace:
            return Shadow(value, self)
        # What can be hashed by value cannot change.
        is_fixed = source == PURE and type(value).__hash__ not in (None, object.__hash__)
        return value if is_fixed else Withheld(value, self)


def _reads_dataclasses(function: FunctionType) -> bool:
    return function.__module__ == "dataclasses" and function is not dataclasses.dataclass


def _parts(function: FunctionType) -> list[object]:
    cells = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
    settings = function.__code__, function.__defaults__, function.__kwdefaults__
    return [*settings, *cells, *vars(function).values()]


def _is_filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _items(container: Any) -> list[object]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)
