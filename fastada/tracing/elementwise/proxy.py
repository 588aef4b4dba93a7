"""Stand-ins for a model's arguments, which record what is done to them or refuse it."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from fastada.tracing.elementwise.graph import Graph, Untraceable, dependents
from fastada.tracing.elementwise.operations import OPERATIONS
from fastada.tracing.elementwise.term import Term
from fastada.tracing.elementwise.vocabulary import (
    FORMULAS,
    SPELLED_OUT_POWERS,
    polyval,
    spelled_out_power,
)
from fastada.tracing.record.record import CURRENT

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_PLAIN_UNARY = {name for name, operation in OPERATIONS.items() if len(operation.rules) == 1}
_TESTS = ("less", "greater", "equal", "not_equal", "is", "logical_", "bitwise_", "invert")
# On booleans NumPy's sum is an "or", and its product an "and".
_BOOLEAN_ARITHMETIC = {"add": "logical_or", "multiply": "logical_and"}


def refusal(reason: str) -> Untraceable:
    """Return an error that ends the trace even if the model catches it."""
    record = CURRENT.get()
    record.refusal = record.refusal or Untraceable(reason)
    return record.refusal


def position_of(graph: Graph, value: Any) -> int:
    """Return the node for anything that a model computes with."""
    if isinstance(value, Proxy):
        if value._graph is not graph:
            raise refusal("the model keeps values from an earlier call")
        return value._position
    if isinstance(value, _NUMBERS):
        return graph.capture(value)
    if isinstance(value, np.ndarray) and value.size == 1:
        return position_of(graph, value.item())
    if isinstance(value, np.ndarray | list | tuple):
        raise refusal("the model uses an array that is not a row of xdata")
    raise refusal(f"the model computes with a value of type {type(value).__name__}")


def _term(graph: Graph, value: Any) -> Term:
    return Term(graph, position_of(graph, value))


def _call(graph: Graph, name: str, *operands: Any) -> "Proxy":
    if name in _PLAIN_UNARY:  # A short cut for most of the calls that models make.
        return Proxy(graph, graph.add((name, position_of(graph, operands[0]))))
    if name not in FORMULAS:
        raise refusal(f"the model calls {name}, which is not traced")
    if (
        name == "power"
        and issubclass(type(operands[1]), _NUMBERS)
        and operands[1] in SPELLED_OUT_POWERS
    ):
        power = spelled_out_power(_term(graph, operands[0]), float(operands[1]))
        return Proxy(graph, power.position)
    if name in _BOOLEAN_ARITHMETIC and all(type(a) in (Flags, bool, np.bool_) for a in operands):
        name = _BOOLEAN_ARITHMETIC[name]
    kind = Flags if name.startswith(_TESTS) else Proxy
    return kind(graph, FORMULAS[name](*[_term(graph, operand) for operand in operands]).position)


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *others: _call(self._graph, name, self, *others)


def _both_ways(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _method(name), lambda self, other: _call(self._graph, name, other, self)


def _arithmetic(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Like `_both_ways` for a primitive, at a third of the cost of a general call."""

    def forward(self: "Proxy", other: Any) -> "Proxy":
        graph = self._graph
        return Proxy(graph, graph.add((name, self._position, position_of(graph, other))))

    def reflected(self: "Proxy", other: Any) -> "Proxy":
        graph = self._graph
        return Proxy(graph, graph.add((name, position_of(graph, other), self._position)))

    return forward, reflected


def _in_place(name: str) -> Callable[..., Any]:
    """An array changes under all its names, and a number does not. Retire the other names."""

    def update(self: "Proxy", other: Any) -> Any:
        result = getattr(self, name)(other)
        if type(self) is not Parameter:
            del self._position
        return result

    return update


def _refusing(reason: str) -> Callable[..., Any]:
    def refuse(*args: Any) -> NoReturn:
        raise refusal(f"the model {reason}")

    return refuse


class Proxy:
    """A parameter, a row of data, or an elementwise function of those."""

    __slots__ = ("_graph", "_position")

    def __init__(self, graph: Graph, position: int) -> None:
        self._graph, self._position = graph, position

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` would find for the real value."""
        return np.ndarray if self.ndim else np.float64

    @property
    def ndim(self) -> int:
        return int(self._position in dependents(tuple(self._graph.positions), set(), "row"))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            raise refusal(f"the model calls {ufunc.__name__}.{method}, which is not traced")
        if options:
            raise refusal(f"the model passes {', '.join(options)} to {ufunc.__name__}")
        return _call(self._graph, ufunc.__name__, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function not in _ARRAY_FUNCTIONS:
            raise refusal(f"the model calls {function.__name__}, which is not traced")
        return _ARRAY_FUNCTIONS[function](self._graph, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name in FORMULAS:  # In an array of proxies, NumPy computes exp(p) as p.exp().
            return _method(name).__get__(self)
        if name == "_position":
            raise refusal("the model changes an array in place that has another name")
        if name.startswith("_"):
            raise AttributeError(name)
        raise refusal(f"the model uses .{name} of an array, which is not traced")

    def copy(self) -> "Proxy":
        return type(self)(self._graph, self._position)

    flatten = copy

    def ravel(self) -> "Proxy":
        return self

    def astype(self, dtype: Any) -> "Proxy":
        if np.dtype(dtype) != np.float64:
            raise refusal(f"the model converts values to {np.dtype(dtype)}")
        return Proxy(self._graph, self._position)

    __add__, __radd__ = _arithmetic("add")
    __sub__, __rsub__ = _arithmetic("subtract")
    __mul__, __rmul__ = _arithmetic("multiply")
    __truediv__, __rtruediv__ = _arithmetic("divide")
    __iadd__, __isub__ = _in_place("__add__"), _in_place("__sub__")
    __imul__, __itruediv__ = _in_place("__mul__"), _in_place("__truediv__")
    __ifloordiv__, __imod__ = _in_place("__floordiv__"), _in_place("__mod__")
    __ipow__, __iand__ = _in_place("__pow__"), _in_place("__and__")
    __ior__, __ixor__ = _in_place("__or__"), _in_place("__xor__")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("power")
    __and__, __rand__ = _both_ways("logical_and")
    __or__, __ror__ = _both_ways("logical_or")
    __xor__, __rxor__ = _both_ways("logical_xor")
    __lt__, __gt__ = _both_ways("less")
    __le__, __ge__ = _both_ways("less_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")
    __neg__, __pos__ = _method("negative"), _method("positive")
    __abs__, __invert__ = _method("absolute"), _method("logical_not")
    __bool__ = _refusing("branches on a parameter or on the data; np.where can be traced")
    __float__ = __index__ = _refusing("converts a parameter or the data to a plain number")
    __setitem__ = _refusing("assigns to part of an array; np.where can be traced")
    __iter__ = _refusing("loops over the data")


class Parameter(Proxy):
    """One of the model's parameters, which is known to be a number."""

    __slots__ = ()
    __class__ = np.float64


class Flags(Proxy):
    """The result of a comparison."""

    __slots__ = ()
    __add__, __radd__ = _both_ways("add")
    __mul__, __rmul__ = _both_ways("multiply")


class Rows:
    """Two-dimensional xdata, which can only be taken apart into its rows."""

    def __init__(self, rows: list[Proxy]) -> None:
        self._rows = rows

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Proxy]:
        return iter(self._rows)

    def __getitem__(self, key: Any) -> Any:
        row, *rest = key if isinstance(key, tuple) else (key,)
        if rest not in ([], [slice(None)], [...]):
            raise refusal("the model indexes xdata other than by row")
        return Rows(self._rows[row]) if isinstance(row, slice) else self._rows[row]


def _clip(graph: Graph, a: Any, a_min: Any = None, a_max: Any = None, **named: Any) -> Any:
    low, high = named.get("min", a_min), named.get("max", a_max)
    a = a if low is None else _call(graph, "maximum", a, low)
    return a if high is None else _call(graph, "minimum", a, high)


def _select(graph: Graph, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _call(graph, "select", condition, choice, default)
    return default


def _polyval(graph: Graph, p: Any, x: Any) -> Proxy:
    return Proxy(graph, polyval([_term(graph, c) for c in p], _term(graph, x)).position)


def _full_like(graph: Graph, a: Any, fill_value: Any, dtype: Any = float) -> Proxy:
    return Proxy(graph, position_of(graph, fill_value)).astype(dtype)


_ARRAY_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: lambda graph, condition, x, y: _call(graph, "select", condition, x, y),
    np.select: _select,
    np.clip: _clip,
    np.polyval: _polyval,
    np.sinc: lambda graph, x: _call(graph, "sinc", x),
    np.full_like: _full_like,
    np.zeros_like: lambda graph, a, dtype=float: _full_like(graph, a, 0.0, dtype),
    np.ones_like: lambda graph, a, dtype=float: _full_like(graph, a, 1.0, dtype),
    np.atleast_1d: lambda graph, a: a,
    np.ravel: lambda graph, a: a,
    np.copy: lambda graph, a: a.copy(),
}
