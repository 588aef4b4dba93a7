"""What a function in the sandbox sees in place of the user's objects."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import Any, Protocol

from fastada.backends.linking import Function
from fastada.tracing.arrays.base import BINARY, COMPARISONS, UNARY, Unknown
from fastada.tracing.sandbox.origins import PURE, origin

#: The special methods, which Python looks up on a class and so never asks `__getattr__` for.
SPECIAL = [
    f"__{name}__"
    for name in (
        *(BINARY | COMPARISONS | UNARY),
        *(f"r{name}" for name in BINARY),
        *("call", "getitem", "setitem", "len", "iter", "next", "contains", "enter", "exit"),
        *("float", "int", "index"),
    )
]
_MISSING = object()


class Sandbox(Protocol):
    """What these objects ask of the sandbox that they are in."""

    def convert(self, value: Any) -> Any: ...
    def rebuilt(self, function: Any) -> FunctionType: ...
    def attribute(self, owner: object, name: str) -> Any: ...
    def watch(self, changed: Callable[[], bool]) -> None: ...


@dataclass(frozen=True)
class Adapted:
    """Calls ``adapter(function, ...)``. Only the function is the user's, and enters a sandbox."""

    adapter: Function
    function: Function
    keeps_signature: bool = False  # Whether it takes the arguments that the function does.

    def __call__(self, *args: Any) -> Any:
        return self.adapter(self.function, *args)


def changed_since(given: Mapping[str, object], now: Mapping[str, object]) -> bool:
    return len(given) != len(now) or any(now.get(k, _MISSING) is not v for k, v in given.items())


class Shadow:
    """An object or a module. Attributes are copied as they are read, and writes stay here."""

    __slots__ = ("__dict__", "__given", "__original", "__sandbox")

    def __init__(self, original: object, sandbox: Sandbox, is_new: bool = False) -> None:
        self.__original, self.__sandbox, self.__given = original, sandbox, dict[str, object]()
        if not is_new:
            sandbox.watch(partial(changed_since, self.__given, vars(self)))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__original)

    def __getattr__(self, name: str) -> Any:
        original, sandbox = self.__original, self.__sandbox
        member = next((vars(c)[name] for c in type(original).__mro__ if name in vars(c)), None)
        if name in getattr(original, "__dict__", ()):
            member = None
        if type(member) is property and type(member.fget) is FunctionType:
            return sandbox.rebuilt(member.fget)(self)
        if type(member) is FunctionType:
            value: Any = MethodType(sandbox.rebuilt(member), self)
        elif type(member) is cached_property:
            value = sandbox.rebuilt(member.func)(self)
        else:
            value = sandbox.attribute(original, name)
            is_compiled = callable(member) and getattr(value, "__self__", None) is original
            value = Withheld(value, sandbox) if is_compiled else sandbox.convert(value)
        vars(self)[name] = self.__given[name] = value
        return value

    def __setattr__(self, name: str, value: object) -> None:
        member = None if name.startswith("_Shadow__") else getattr(self.__class__, name, None)
        if type(member) is property and member.fset:
            self.__sandbox.rebuilt(member.fset)(self, value)
        else:
            object.__setattr__(self, name, value)

    def __bool__(self) -> bool:
        return bool(self.__original)

    def __hash__(self) -> int:
        return id(self.__original)

    def __copy__(self) -> Shadow:
        twin = Shadow(self.__original, self.__sandbox, is_new=True)
        vars(twin).update({k: v for k, v in vars(self).items() if type(v) is not MethodType})
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Shadow:
        twin = memo[id(self)] = self.__copy__()
        for name in {*vars(twin), *getattr(self.__original, "__dict__", ())}:
            vars(twin)[name] = copy.deepcopy(getattr(self, name), memo)
        return twin


def _forward(name: str) -> Function:
    def method(self: Shadow, *args: Any, **options: Any) -> Any:
        member = getattr(self.__class__, name, None)
        if member is getattr(object, name, None) and name.strip("_r") in BINARY | COMPARISONS:
            return NotImplemented
        if member is None:
            raise TypeError(f"{self.__class__.__name__} has no {name}")
        return Shadow.__getattr__(self, name)(*args, **options)

    return method


for _name in SPECIAL:
    setattr(Shadow, _name, _forward(_name))


class ClassShadow:
    """A class, whose instances are shadows so that their methods run in the sandbox too."""

    __slots__ = ("__dict__", "__sandbox", "wrapped")

    def __init__(self, cls: type, sandbox: Sandbox) -> None:
        self.wrapped, self.__sandbox = cls, sandbox
        sandbox.watch(lambda: bool(vars(self)))

    def __call__(self, *args: Any, **options: Any) -> Any:
        if self.wrapped.__new__ is not object.__new__:
            if origin(self.wrapped.__mro__[-2].__module__) == PURE:
                return self.wrapped(*args, **options)
            return Unknown(f"makes a {self.wrapped.__name__}, which is not traced")
        instance = Shadow(object.__new__(self.wrapped), self.__sandbox, is_new=True)
        if self.wrapped.__init__ is not object.__init__:  # type: ignore[misc]
            Shadow.__getattr__(instance, "__init__")(*args, **options)
        return instance

    def __getattr__(self, name: str) -> Any:
        return self.__sandbox.convert(self.__sandbox.attribute(self.wrapped, name))

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self.wrapped)


class Withheld:
    """Something that acts on the world or is compiled: a logger, a file, `time`, a C function.

    Its plain attributes can be read. Using it in any other way does nothing.
    """

    def __init__(self, original: object, sandbox: Sandbox) -> None:
        vars(self).update(_original=original, _sandbox=sandbox)

    def __getattr__(self, name: str) -> Any:
        value = self._sandbox.attribute(self._original, name)
        if name.startswith("__") and name != "__name__":
            raise AttributeError(name)
        is_method = getattr(value, "__self__", None) is self._original
        return Withheld(value, self._sandbox) if is_method else self._sandbox.convert(value)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._original)

    def _unknown(self, *args: object, **options: object) -> Any:
        name = getattr(self._original, "__name__", None) or type(self._original).__name__
        module = getattr(self._original, "__module__", None)
        return Unknown(f"uses {f'{module}.' if module else ''}{name}, which is not traced")

    def __call__(self, *args: Any, **options: Any) -> Any:
        unknown = self._unknown()
        is_progress_bar = getattr(self._original, "__name__", None) == "tqdm"
        return args[0] if is_progress_bar and args else unknown

    def __exit__(self, *args: object) -> None:
        pass

    def __iter__(self) -> Any:
        self._unknown().refuse()

    __setattr__ = __getitem__ = __setitem__ = __next__ = __enter__ = _unknown
    __truediv__ = __add__ = __sub__ = __rsub__ = _unknown  # Paths and times.


class History(Withheld):
    """A long list that the function appends to. It can be read, and need not be copied."""

    def __len__(self) -> int:
        return len(self._original)

    def __getitem__(self, key: Any) -> Any:  # type: ignore[override]
        return self._sandbox.convert(self._original[key])

    def __iter__(self) -> Any:
        return map(self._sandbox.convert, self._original)
