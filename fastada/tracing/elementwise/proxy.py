"""Stand-ins for a model's arguments, which record what is done to them or refuse it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from fastada.tracing.arrays.base import COMPLEX, CONTENTS, call, contents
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
_HUGE = float(np.finfo(float).max)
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
    if issubclass(type(value), np.ndarray) and value.size == 1:
        return position_of(graph, value.item())
    if issubclass(type(value), np.ndarray | list | tuple):
        raise refusal("the model uses an array that is not a row of xdata")
    raise refusal(f"the model computes with a value of type {type(value).__name__}")


def _term(graph: Graph, value: Any) -> Term:
    return Term(graph, position_of(graph, value))


def apply_formula(name: str, *operands: Any) -> "Proxy":
    return _call(next(a._graph for a in operands if isinstance(a, Proxy)), name, *operands)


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
    if name == "power" and contents(operands) & COMPLEX:
        return call(np.power, *operands)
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
        if CONTENTS.get(type(other), 0) & COMPLEX:
            return call(getattr(np, name), self, other)
        graph = self._graph
        return Proxy(graph, graph.add((name, self._position, position_of(graph, other))))

    def reflected(self: "Proxy", other: Any) -> "Proxy":
        if CONTENTS.get(type(other), 0) & COMPLEX:
            return call(getattr(np, name), other, self)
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

    @property
    def shape(self) -> tuple["Length", ...]:
        return (Length(self._graph),) * self.ndim

    @property
    def size(self) -> "Length | int":
        return 1 if type(self) is Parameter else Length(self._graph)

    def __getitem__(self, key: Any) -> "Proxy":
        """The points that a mask leaves out stay in their places, as NaN."""
        if (mask := _mask_of(key)) is None:
            return self
        part = _call(self._graph, "select", mask, self, np.nan)
        self._graph.masks[part._position] = mask._position
        return part

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(self) is not Proxy:
            raise refusal("the model assigns to a parameter or to a mask")
        graph, position = self._graph, position_of(self._graph, value)
        if (mask := _mask_of(key)) is not None:
            if graph.masks_behind(position) - {mask._position}:
                raise refusal("the model moves points from one mask to another")
            position = graph.add(("select", mask._position, position, self._position))
            graph.masks[position] = None
        self._position = position

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            raise refusal(f"the model calls {ufunc.__name__}.{method}, which is not traced")
        if contents(inputs) & COMPLEX:
            return call(ufunc, *inputs, **options)
        result = _call(self._graph, ufunc.__name__, *inputs)
        if not options:
            return result
        (out,) = options.get("out", [None])
        if not (isinstance(out, Proxy) and options.keys() <= {"out", "where"}):
            raise refusal(f"the model passes {', '.join(options)} to {ufunc.__name__}")
        out[...] = np.where(options["where"], result, out) if "where" in options else result
        return out

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function not in _ARRAY_FUNCTIONS:
            raise refusal(f"the model calls {function.__name__}, which is not traced")
        return _ARRAY_FUNCTIONS[function](self._graph, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name in FORMULAS:  # In an array of proxies, NumPy computes exp(p) as p.exp().
            return _method(name).__get__(self)
        if name == "_position":
            raise refusal("the model changes an array in place that has another name")
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        raise refusal(f"the model uses .{name} of an array, which is not traced")

    def copy(self) -> "Proxy":
        return type(self)(self._graph, self._position)

    flatten = copy

    def ravel(self) -> "Proxy":
        return self

    real, squeeze, dtype = property(ravel), ravel, np.dtype(float)

    def item(self) -> "Proxy":
        return self.copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    def reshape(self, *shape: Any) -> "Proxy":
        (size,) = shape[0] if type(shape[0]) is tuple else shape
        if type(size) is not Length and size != -1:
            raise refusal("the model reshapes its points")
        return self

    def astype(self, dtype: Any, copy: bool = True) -> "Proxy":
        if np.dtype(dtype) != np.float64:
            raise refusal(f"the model converts values to {np.dtype(dtype)}")
        return Proxy(self._graph, self._position) if copy or type(self) is Flags else self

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
    dtype = np.dtype(bool)

    def __bool__(self) -> bool:
        """An inequality of parameters is traced both ways. An equality could hide a slope."""
        graph = self._graph
        if self.ndim or list(graph.positions)[self._position][0] not in ("less", "less_equal"):
            return Proxy.__bool__(self)
        return graph.branches.setdefault(self._position, True)


class Length(Proxy):
    """The number of points, which is not known. It serves only as the size of a new array."""

    __slots__ = ()
    __class__ = int
    _position = property(_refusing("computes with the number of points"))

    def __init__(self, graph: Graph) -> None:
        self._graph = graph


class Places(Proxy):
    """The indices at which a mask is true. They serve only in its stead."""

    __slots__ = ("mask",)
    _position = property(_refusing("computes with indices"))

    def __init__(self, mask: Flags) -> None:
        self._graph, self.mask = mask._graph, mask


def _mask_of(key: Any) -> Flags | None:
    """Return the mask that an index stands for, or None for all the points."""
    key = key[0] if type(key) is tuple and len(key) == 1 else key
    if type(key) is Flags or type(key) is Places:
        return key if type(key) is Flags else key.mask
    if key is not ... and not (type(key) is slice and key == slice(None)):
        raise refusal("the model indexes its points other than by a mask")
    return None


class Rows:
    """Two-dimensional xdata, which can only be taken apart into its rows."""

    def __init__(self, rows: list[Proxy]) -> None:
        self._rows = rows

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def shape(self) -> tuple[int | Length, ...]:
        return len(self._rows), *self._rows[0].shape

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


def _where(graph: Graph, condition: Any, *choices: Any) -> Any:
    if choices:
        return _call(graph, "select", condition, *choices)
    return (Places(condition if type(condition) is Flags else condition != 0),)


def _piecewise(graph: Graph, x: Any, condlist: Any, funclist: Any, *args: Any, **named: Any) -> Any:
    conditions = condlist if isinstance(condlist, list | tuple) else [condlist]
    pieces = [f(x.copy(), *args, **named) if callable(f) else f for f in funclist]
    default = pieces.pop() if len(pieces) > len(conditions) else 0
    return _select(graph, conditions[::-1], pieces[::-1], default)


def _nan_to_num(
    graph: Graph, x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    ends = (_HUGE if posinf is None else posinf), (-_HUGE if neginf is None else neginf)
    result = +x if copy else x
    result[...] = _select(graph, [x == np.inf, x == -np.inf, x == x], [*ends, x], nan)
    return result


def _full_like(graph: Graph, a: Any, fill_value: Any, dtype: Any = None, **options: Any) -> Proxy:
    if [*map(type, options.get("shape", ()))] not in ([], [Length]):
        raise refusal("the model makes an array that does not have a value for each point")
    return Proxy(graph, position_of(graph, fill_value)).astype(dtype or a.dtype)


def _like(fill_value: float, graph: Graph, a: Any, dtype: Any = None, **options: Any) -> Proxy:
    return _full_like(graph, a, fill_value, dtype, **options)


_ARRAY_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.nonzero: _where,
    np.piecewise: _piecewise,
    np.nan_to_num: _nan_to_num,
    np.shape: lambda graph, a: a.shape,
    np.size: lambda graph, a: a.size,
    np.ndim: lambda graph, a: a.ndim,
    np.real: lambda graph, val: val,
    np.squeeze: lambda graph, a: a,
    np.select: _select,
    np.clip: _clip,
    np.polyval: _polyval,
    np.i0: lambda graph, x: _call(graph, "i0", x),
    np.isclose: lambda graph, a, b, rtol=1e-5, atol=1e-8: abs(a - b) <= atol + rtol * abs(b),
    np.sinc: lambda graph, x: _call(graph, "sinc", x),
    np.full_like: _full_like,
    np.empty_like: partial(_like, 0.0),
    np.zeros_like: partial(_like, 0.0),
    np.ones_like: partial(_like, 1.0),
    np.atleast_1d: lambda graph, a: a,
    np.ravel: lambda graph, a: a,
    np.copy: lambda graph, a: a.copy(),
}
