"""Turn a graph of plain Python functions into code for one back end.

Rules and solvers import no compiler. A back end calls `link` on an entry point, which
rebuilds it, and every fastada function that it names, around that back end's decorator.
Linked code therefore imports its callees by name, never through a module.
"""

import hashlib
from collections.abc import Callable, Mapping
from functools import cache
from types import CellType, CodeType, FunctionType
from typing import Any, TypeGuard, TypeVar

Function = Callable[..., Any]
Decorator = Callable[[Any], Any]
F = TypeVar("F", bound=Function)


def link(
    function: Function,
    decorate: Decorator,
    bindings: Mapping[str, Any],
    entry: Decorator | None = None,
) -> Any:
    """Apply `decorate` to copies of `function` and of all that it calls.

    `bindings` replaces globals by name throughout, which is how a rule, an objective or
    a constant gets into generic code. `entry` decorates `function` itself, if given.
    A copy is shared by all graphs that agree on what it depends on.
    """
    linked: dict[Function, tuple[Any, str]] = {}

    def resolve(value: object) -> tuple[Any, str]:
        if not _is_ours(value):
            return value, _label(value)
        if value not in linked:
            linked[value] = rebuild(value, decorate)
        return linked[value]

    def rebuild(original: Any, decorator: Decorator) -> tuple[Any, str]:
        scope = original.__globals__
        named = {
            name: resolve(bindings.get(name, scope[name]))
            for name in original.__code__.co_names
            if name in scope and (name in bindings or _is_ours(scope[name]))
        }
        cells = tuple(resolve(cell.cell_contents) for cell in original.__closure__ or ())
        return _copy(original, decorator, tuple(named.items()), cells)

    return rebuild(function, entry or decorate)[0]


def marked(**marks: object) -> Callable[[F], F]:
    """Attach hints to a function, for the back ends' decorators to read."""

    def mark(function: F) -> F:
        vars(function).update(marks)
        return function

    return mark


def names_in(code: CodeType) -> list[str]:
    """Return the globals and attributes that `code` names, in its nested functions too."""
    nested = (const for const in code.co_consts if isinstance(const, CodeType))
    return [*code.co_names, *(name for const in nested for name in names_in(const))]


def _is_ours(value: object) -> TypeGuard[FunctionType]:
    return isinstance(value, FunctionType) and value.__module__.startswith("fastada.")


def _label(value: object) -> str:
    return getattr(value, "__qualname__", None) or repr(value)


@cache
def _copy(
    original: FunctionType,
    decorate: Decorator,
    named: tuple[tuple[str, tuple[Any, str]], ...],
    cells: tuple[tuple[Any, str], ...],
) -> tuple[Any, str]:
    scope = original.__globals__ | {name: value for name, (value, _) in named}
    closure = tuple(CellType(value) for value, _ in cells)
    copy = FunctionType(original.__code__, scope, None, original.__defaults__, closure)
    vars(copy).update(vars(original))
    # Numba names symbols and cache files by qualified name, so variants must not share one.
    labels = [label for _, (_, label) in named] + [label for _, label in cells]
    digest = hashlib.sha256(repr((original.__module__, labels)).encode()).hexdigest()[:12]
    label = copy.__qualname__ = f"{original.__qualname__}_{digest}"
    return decorate(copy), label
