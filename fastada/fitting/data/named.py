"""The names of a model's parameters, and starts and bounds that are given by name."""

import math
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from operator import attrgetter
from types import FunctionType

import numpy as np

from fastada.fitting.data.parameters import (
    Model,
    Parameters,
    feasible_start,
    parameter_names,
    read_flags,
    read_parameters,
    signature_of,
)
from fastada.inputs.arrays import as_numbers
from fastada.inputs.bounds import read_sides, require_room, sides_of

_CONSTRAINTS = attrgetter("vary", "min", "max")


def all_names(model: Model, count: int) -> list[str]:
    """Name `count` parameters. Those of ``*args`` are ``args[0]``, ``args[1]`` and so on."""
    if type(model) is FunctionType and not vars(model) and count < model.__code__.co_argcount:
        return list(model.__code__.co_varnames[1 : count + 1])  # A signature takes far longer.
    names, rest, skipped = list[str](), "p", 0
    with suppress(TypeError, ValueError):  # A builtin need not have a signature.
        arguments = signature_of(model).parameters.values()
        positional = [a.name for a in arguments if a.kind <= a.POSITIONAL_OR_KEYWORD]
        rest = next((a.name for a in arguments if a.kind == a.VAR_POSITIONAL), rest)
        names, skipped = positional[1 : count + 1], int(not positional)
    return names + [f"{rest}[{skipped + k}]" for k in range(count - len(names))]


def read_named(model: Model, p0: object, bounds: object, fixed: object) -> Parameters:
    """Like `read_parameters`, but `p0` and `bounds` may be dicts, which may leave names out."""
    if not (callable(model) and (isinstance(p0, Mapping) or isinstance(bounds, Mapping))):
        return read_parameters(model, p0, bounds, fixed)
    is_listed = not (p0 is None or isinstance(p0, Mapping))
    names = all_names(model, as_numbers("p0", p0).size if is_listed else _count(model, p0))
    if isinstance(bounds, Mapping):
        bounds = _sides(names, bounds)
    if not isinstance(p0, Mapping):
        return read_parameters(model, p0, bounds, fixed)
    _require_known("p0", p0, names)
    _refuse_constraints(p0)
    lower, upper, _ = np.broadcast_arrays(
        *read_sides("bounds", sides_of(bounds), (len(names),)), np.empty(len(names))
    )
    start, defaults = feasible_start(lower, upper), _defaults(model)
    is_fixed, is_complete = read_flags("fixed", model, fixed, len(names)), True
    for i, name in enumerate(names):
        default = defaults.get(name)
        if name in p0:
            start[i] = _number(f"p0[{name!r}]", p0[name])
            if lower[i] <= upper[i] and (start[i] < lower[i] or start[i] > upper[i]):
                raise ValueError(
                    f"p0[{name!r}] = {start[i]} is outside its bounds, [{lower[i]}, {upper[i]}]"
                )
            continue
        if isinstance(default, Real) and lower[i] <= default <= upper[i]:
            start[i] = default
        elif is_fixed[i] and lower[i] != upper[i]:
            raise ValueError(f"{name!r} is fixed, so p0 must give its value")
        is_complete &= is_fixed[i] or lower[i] == upper[i]
    parameters = read_parameters(model, start, bounds, fixed)
    named = () if is_complete else (k for k, i in enumerate(parameters.free) if names[i] in p0)
    return parameters._replace(is_default=not is_complete, named=tuple(named))


def _defaults(model: Model) -> dict[str, object]:
    arguments = signature_of(model).parameters.values()
    return {a.name: a.default for a in arguments if a.default is not a.empty}


def _count(model: Model, p0: object) -> int:
    """Count the parameters as for no `p0`, but leave options such as ``mode="same"`` alone."""
    names, defaults = parameter_names(model), _defaults(model)
    given = p0 if isinstance(p0, Mapping) else {}
    if further := [name for name in given if str(name).endswith("]")]:
        return len(names) + len(further)
    while given and names and names[-1] not in given and _is_option(defaults.get(names[-1], 1.0)):
        names.pop()
    return len(names)


def _is_option(default: object) -> bool:
    return isinstance(default, bool) or not isinstance(default, Real)


def _sides(names: list[str], bounds: Mapping[str, object]) -> tuple[list[float], list[float]]:
    _require_known("bounds", bounds, names)
    lower, upper = [-math.inf] * len(names), [math.inf] * len(names)
    for name, pair in bounds.items():
        i, label = names.index(name), f"bounds[{name!r}]"
        if not isinstance(pair, list | tuple | np.ndarray) or np.shape(pair) != (2,):
            raise ValueError(f"{label} must be (lower, upper), with None for no bound: got {pair}")
        for side, value in zip((lower, upper), pair, strict=True):
            side[i] = side[i] if value is None else _number(label, value)
        require_room(label, np.array(lower), np.array(upper))
    return lower, upper


def _require_known(label: str, given: Mapping[str, object], names: list[str]) -> None:
    if unknown := [name for name in given if name not in names]:
        raise ValueError(f"{label} names {unknown[0]!r}, but the parameters are {names}")


def _refuse_constraints(p0: Mapping[str, object]) -> None:
    """lmfit's `Parameters` are a dict of starts too, but may say more than their values."""
    for name, value in p0.items():
        if hasattr(value, "vary") and _CONSTRAINTS(value) != (True, -math.inf, math.inf):
            raise ValueError(
                f"p0[{name!r}] has constraints of its own, which are not read: "
                "give its value in p0, and the rest in bounds and fixed"
            )


def _number(label: str, value: object) -> float:
    array = as_numbers(label, value)
    if array.size != 1 or array.dtype.kind == "c":
        raise ValueError(f"{label} must be one real number, got {value!r}")
    return array.item()
