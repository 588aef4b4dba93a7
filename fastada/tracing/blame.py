"""Say which line of the user's code could not be traced."""

import sys
from collections.abc import Iterable
from functools import partial
from traceback import walk_stack, walk_tb
from types import CodeType, FrameType
from typing import NoReturn

from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.sandbox.origins import USERS, origin


class Refusals:
    """The first refusal of a trace, which stands whatever the user's code catches."""

    refusal: Untraceable | None = None

    def refuse(self, deed: str, place: str | None = None) -> NoReturn:
        self.refusal = self.refusal or Untraceable(f"{place or here()} {deed}")
        raise self.refusal


def here() -> str:
    """Return the innermost line of the user's that is running."""
    return _first_of_users(walk_stack(sys._getframe()))


def explain(error: BaseException) -> str:
    """Return why stand-ins made the user's code raise `error`."""
    place = _first_of_users(reversed(list(walk_tb(error.__traceback__))))
    first_line = str(error).partition("\n")[0]
    return f"{place} needs real arrays ({type(error).__name__}: {first_line})"


def definition(function: object) -> str:
    """Return the first line of a function."""
    code = code_of(function)
    return f"{code.co_filename}, line {code.co_firstlineno}," if code else "the function"


def code_of(function: object) -> CodeType | None:
    """Return the code of a function, a method, a `partial`, an adapter or a callable object."""
    if code := getattr(function, "__code__", None):
        return code
    if isinstance(function, partial):
        return code_of(function.func)
    if inner := getattr(function, "__dict__", {}).get("function"):
        return code_of(inner)
    return getattr(type(function).__call__, "__code__", None)


def _first_of_users(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Prefer the user's own file to an installed package that it calls."""
    through = fallback = ""
    for frame, line in frames:
        module, file = frame.f_globals.get("__name__"), frame.f_code.co_filename
        if origin(module) != USERS:
            continue
        if "site-packages" not in file:
            return f"{file}, line {line},{through}"
        through, fallback = (
            f" through {str(module).partition('.')[0]},",
            fallback or f"{file}, line {line},",
        )
    return fallback or "the function"
