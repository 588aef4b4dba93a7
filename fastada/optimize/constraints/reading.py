"""Constraints in SciPy's three forms, each read as ``lower <= fun(x, *args) <= upper``."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from operator import matmul
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import LinearConstraint, NonlinearConstraint, OptimizeWarning
from scipy.sparse import csr_array, issparse

from fastada.backends.linking import Function
from fastada.inputs.arrays import FloatArray, as_floats, unmasked
from fastada.inputs.bounds import Box, read_sides, require_room
from fastada.optimize.objective import Jac, as_arguments

Matrix: TypeAlias = FloatArray | csr_array
_SIDES = {"eq": (0.0, 0.0), "ineq": (0.0, math.inf)}


class Constraint(NamedTuple):
    """The objective takes this form too, with no limits."""

    name: str
    fun: Function
    jac: Jac
    args: tuple[object, ...]
    sides: tuple[object, object] = (-math.inf, math.inf)
    #: That of a `LinearConstraint`.
    matrix: Matrix | None = None
    #: Further arguments, with a row for each problem of `minimize_many`.
    batched_args: object = ()

    @property
    def has_jac(self) -> bool:
        return self.jac is True or callable(self.jac)


def read_constraints(constraints: object, size: int, are_batched: bool = False) -> list[Constraint]:
    """Read one constraint or several, on `size` variables."""
    if constraints is None:
        return []
    if isinstance(constraints, Mapping) or not isinstance(constraints, Iterable):
        constraints = [constraints]
    read = []
    for k, given in enumerate(constraints):
        read.append(constraint := _read(f"constraint {k}", given, size))
        if as_arguments(constraint.batched_args) and not are_batched:
            raise ValueError(f"{constraint.name} has batched_args, which are for minimize_many")
    return read


def _read(name: str, given: object, size: int) -> Constraint:
    if isinstance(given, Mapping):
        return _read_dict(name, given)
    if not isinstance(given, LinearConstraint | NonlinearConstraint):
        raise TypeError(
            f"{name} must be a dict, a LinearConstraint or a NonlinearConstraint, got {given!r}"
        )
    if np.count_nonzero(given.keep_feasible):
        message = f"keep_feasible of {name} is ignored: only bounds hold at every evaluation."
        warnings.warn(message, OptimizeWarning, stacklevel=4)
    if isinstance(given, NonlinearConstraint):
        jac = given.jac if callable(given.jac) else None
        return Constraint(name, _callable(name, given.fun), jac, (), (given.lb, given.ub))
    matrix = as_matrix(f"the matrix of {name}", given.A)
    if matrix.shape[1] != size:
        raise ValueError(f"{name} has {matrix.shape[1]} columns, but x0 has {size} elements")
    return Constraint(name, partial(matmul, matrix), None, (), (given.lb, given.ub), matrix)


def _read_dict(name: str, given: Mapping[str, object]) -> Constraint:
    if "type" not in given:
        raise KeyError(f"{name} has no 'type'")
    kind, jac, args = given["type"], given.get("jac"), given.get("args", ())
    if not isinstance(kind, str):
        raise TypeError(f"the type of {name} must be 'eq' or 'ineq', got {kind!r}")
    if kind.lower() not in _SIDES:
        raise ValueError(f"the type of {name} must be 'eq' or 'ineq', got {kind!r}")
    if "fun" not in given:
        raise ValueError(f"{name} has no 'fun'")
    return Constraint(
        name,
        _callable(name, given["fun"]),
        None if jac is None or isinstance(jac, str) else _callable(f"the jac of {name}", jac),
        tuple(args) if isinstance(args, Iterable) else (args,),  # SciPy unpacks a list too.
        _SIDES[kind.lower()],
        batched_args=given.get("batched_args", ()),
    )


def _callable(name: str, fun: object) -> Function:
    if not callable(fun):
        raise TypeError(f"{name} needs a callable, got {fun!r}")
    return fun


def as_matrix(name: str, given: object) -> Matrix:
    if issparse(given):
        return csr_array(given, dtype=float)
    array = unmasked(name, given)
    if array.dtype.kind == "c":
        raise TypeError(f"{name} must be real")
    return np.array(as_floats(name, array), ndmin=2, copy=None)


def read_limits(constraints: Sequence[Constraint], counts: Sequence[int]) -> Box:
    """Return the limits of all the rows, given how many each constraint has."""
    limits, at = np.empty((2, sum(counts))), 0
    for constraint, count in zip(constraints, counts, strict=True):
        lower, upper = constraint.sides
        if not (type(lower) is type(upper) is float and lower <= 0.0 <= upper):
            name = f"the limits of {constraint.name}"
            sides = np.ravel(unmasked(name, lower)), np.ravel(unmasked(name, upper))
            lower, upper = read_sides(name, sides, (count,))
            require_room(name, lower, upper, what="row")
        limits[0, at : at + count], limits[1, at : at + count] = lower, upper
        at += count
    return limits[0], limits[1]


def as_slsqp_lists(multipliers: FloatArray, limits: Box, counts: Sequence[int]) -> FloatArray:
    """Order the multipliers as SLSQP does, with one for each finite side of an inequality.

    Equalities come first. Each constraint's lower sides precede its upper ones, and those of a
    constraint that has equalities too come last of all.
    """
    lower, upper = limits
    is_equal, owners = lower == upper, np.arange(len(counts)).repeat(counts)
    places = owners + len(counts) * np.bincount(owners, is_equal).astype(bool)[owners]
    keys = np.concatenate([owners * 0 - 1, 2 * places, 2 * places + 1])
    signed = np.concatenate([multipliers, multipliers.clip(0.0), (-multipliers).clip(0.0)])
    exists = np.concatenate([is_equal, (lower > -np.inf) > is_equal, (upper < np.inf) > is_equal])
    return signed[exists][keys[exists].argsort(kind="stable")] + 0.0
