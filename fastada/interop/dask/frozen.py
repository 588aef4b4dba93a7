"""Copies of arguments as they are now, for tasks that run later."""

import sys
from contextlib import suppress
from copy import copy
from dataclasses import replace
from enum import Enum
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeVar, cast

import numpy as np
from scipy.optimize import Bounds
from scipy.sparse import issparse

from fastada.backends.linking import names_in
from fastada.inputs.kinds import is_lazy
from fastada.tracing.sandbox.objects import Adapted

T = TypeVar("T")


def frozen(value: T) -> T:
    """Return `value` with its own copy of the numbers, arrays and containers that it reaches.

    It reaches through the user's functions and objects, where `copy.deepcopy` stops at the first.
    What belongs to a library, such as a lock, a module or a memory map, stays shared.
    """
    return cast(T, _Freezer()(value))


class _Freezer:
    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}
        self._originals: list[Any] = []  # While they live, their ids are theirs.

    def __call__(self, value: Any) -> Any:
        if id(value) not in self._copies:
            self._originals.append(value)
            self._copies[id(value)] = value  # What holds itself is followed only once.
            self._copies[id(value)] = self._copy(value)
        return self._copies[id(value)]

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple):
            return kind(map(self, value))
        if isinstance(value, np.memmap | type | ModuleType | Enum) or is_lazy(value):
            return value
        if isinstance(value, np.ndarray | set) or issparse(value) or hasattr(kind, "to_numpy"):
            return value.copy() if hasattr(kind, "copy") else value
        if isinstance(value, dict):
            items = copy(value)
            items.update({key: self(item) for key, item in value.items()})
            return items
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return value._make(map(self, value))
        if kind is partial:
            keywords = {name: self(item) for name, item in value.keywords.items()}
            return partial(self(value.func), *map(self, value.args), **keywords)
        if kind is Adapted:
            return replace(value, function=self(value.function))
        if kind is MethodType:
            return MethodType(self(value.__func__), self(value.__self__))
        if kind is FunctionType:
            return self._function(value)
        if kind in (SimpleNamespace, Bounds) or _is_users(kind.__module__):
            with suppress(TypeError):  # It refuses to be copied.
                return self._object(value)
        return value

    def _object(self, value: Any) -> Any:
        if hasattr(value, "__del__"):  # A copy would close what the original still uses.
            return value
        twin = copy(value)
        state: Any = object.__getstate__(value)
        for attributes in state if isinstance(state, tuple) else [state]:  # Then any slots.
            for name, item in dict(attributes or {}).items():
                object.__setattr__(twin, name, self(item))
        return twin

    def _function(self, function: FunctionType) -> FunctionType:
        scope, cells = function.__globals__, function.__closure__ or ()
        if not _is_users(scope.get("__name__")):
            return function
        own = dict(scope)
        closure = tuple(CellType() for _ in cells)
        twin = FunctionType(function.__code__, own, closure=closure)
        self._copies[id(function)] = twin
        own.update({name: self(scope[name]) for name in scope.keys() & names_in(twin.__code__)})
        for cell, new in zip(cells, closure, strict=True):
            with suppress(ValueError):  # It is empty.
                new.cell_contents = self(cell.cell_contents)
        twin.__defaults__ = self(function.__defaults__)
        twin.__kwdefaults__ = self(function.__kwdefaults__)
        twin.__qualname__ = function.__qualname__
        vars(twin).update(self(vars(function)))
        return twin


def _is_users(module: str | None) -> bool:
    """Is this a script, a notebook or a module that was not installed?"""
    package = (module or "").partition(".")[0]
    if package == "fastada" or package in sys.stdlib_module_names - {"__main__"}:
        return False
    path = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return module == "__main__" or not ("site-packages" in path or "dist-packages" in path)
