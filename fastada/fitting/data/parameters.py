"""Read the start, the bounds and the fixed parameters of a fit."""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastada.fitting.data.points import Floats
from fastada.inputs.arrays import as_numbers
from fastada.inputs.bounds import FORM_OF_SIDES, UNBOUNDED, read_sides, require_room, sides_of
from fastada.tracing.sandbox.objects import Adapted

Model = Callable[..., Any]

MAX_PARAMETERS = 2000
_FORM_OF_FLAGS = "Numbers in {} are indices: write flags as True and False"


class Parameters(NamedTuple):
    """Every parameter's start; then the indices of the free ones, and their bounds."""

    start: Floats
    free: NDArray[np.intp]
    lower: Floats | float
    upper: Floats | float
    is_default: bool = False  # No p0 was given, so the start says nothing about the answer.
    named: tuple[int, ...] = ()  # Except at these positions in `free`, which a dict gave.

    def with_free(self, values: Floats) -> Floats:
        """Return all the parameters, given the free ones."""
        if len(values) == len(self.start):
            return values.copy()
        full = self.start.copy()
        full[self.free] = values
        return full

    def holding_named(self) -> "Parameters":
        """Return the same with the named parameters fixed, to search for the others."""
        arrays = np.broadcast_arrays(self.free, self.lower, self.upper)
        free, lower, upper = (np.delete(array, self.named) for array in arrays)
        return Parameters(self.start, free, lower, upper, is_default=True)

    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    def covariance(self, of_free: Floats) -> Floats:
        """Return the covariance of all the parameters, which is zero for the fixed ones."""
        if len(self.free) == len(self.start):
            return of_free
        full = np.zeros((len(self.start),) * 2)
        full[np.ix_(self.free, self.free)] = of_free
        return full

    def at_bound(self, values: Floats) -> NDArray[np.bool_]:
        """Flag, among all the parameters, the free ones that are on a bound."""
        flags = np.zeros(len(self.start), bool)
        flags[self.free] = (values <= self.lower) | (values >= self.upper)
        return flags


def read_parameters(model: Callable[..., Any], p0: Any, bounds: Any, fixed: Any) -> Parameters:
    """Follow SciPy's `curve_fit`. A parameter whose bounds are equal is fixed too."""
    if not callable(model):
        raise TypeError(f"the model must be callable, got {model!r}")
    start = _read_start(model, p0)
    if bounds is UNBOUNDED and fixed is None:
        return Parameters(start, np.arange(len(start)), -math.inf, math.inf, p0 is None)
    lower, upper = np.empty(len(start)), np.empty(len(start))
    lower[:], upper[:] = read_sides("bounds", sides_of(bounds), start.shape)
    if p0 is None:
        start = feasible_start(lower, upper)
    flags, free = read_flags("fixed", model, fixed, len(start)).tolist(), []
    # For a few parameters this is much quicker than NumPy, and for many it is no matter.
    for i, (low, at, high) in enumerate(
        zip(lower.tolist(), start.tolist(), upper.tolist(), strict=True)
    ):
        if not low <= at <= high:
            require_room("bounds", lower, upper, f". {FORM_OF_SIDES}")
            raise ValueError(
                f"Initial guess is outside of provided bounds: p0[{i}] = {at} is not in "
                f"[{low}, {high}]. {FORM_OF_SIDES}"
            )
        if low < high and not flags[i]:
            free.append(i)
    if not free:
        hint = "" if fixed is None else ". " + _FORM_OF_FLAGS.format("fixed")
        raise ValueError(f"every parameter is fixed: there is nothing to fit{hint}")
    indices = np.array(free)
    return Parameters(start, indices, lower[indices], upper[indices], p0 is None)


def signature_of(model: Model) -> inspect.Signature:
    while isinstance(model, Adapted) and model.keeps_signature:
        model = model.function
    return inspect.signature(getattr(model, "py_func", model))


def parameter_names(model: Callable[..., Any]) -> list[str]:
    """Return the names of the model's positional arguments after the first."""
    arguments = signature_of(model).parameters.values()
    return [a.name for a in arguments if a.kind <= a.POSITIONAL_OR_KEYWORD][1:]


def _read_start(model: Callable[..., Any], p0: Any) -> Floats:
    if p0 is None:
        start = np.ones(len(parameter_names(model)))
        if not len(start):
            raise ValueError("Unable to determine number of fit parameters.")
        return start
    start = as_numbers("p0", p0).flatten()
    if start.dtype.kind == "c":
        raise TypeError("p0 must be real")
    if not 0 < len(start) <= MAX_PARAMETERS:
        raise ValueError(f"p0 must have from 1 to {MAX_PARAMETERS} elements, not {len(start)}")
    if not all(map(math.isfinite, start.tolist())):
        raise ValueError(f"p0 must be finite, got {start}")
    return start


def feasible_start(lower: Floats, upper: Floats) -> Floats:
    """Return SciPy's start: midway between two bounds, one inside a single bound, or 1."""
    low, high = np.isfinite(lower), np.isfinite(upper)
    middle = 0.5 * np.where(low, lower, 0) + 0.5 * np.where(high, upper, 0)
    return np.select([low & high, low, high], [middle, lower + 1, upper - 1], 1.0)


def read_flags(name: str, model: Model, given: Any, size: int) -> NDArray[np.bool_]:
    """Read a choice of parameters: their names, their indices, or a flag for each."""
    flags = np.zeros(size, bool)
    if given is None:
        return flags
    if isinstance(given, dict):
        raise TypeError(f"{name} lists names or indices; the values come from p0")
    entries: list[Any] = [given] if np.isscalar(given) else list(given)
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != size:
            raise ValueError(f"{name} has {len(entries)} flags for {size} parameters")
        return np.array(entries)
    indices = [entry for entry in entries if not isinstance(entry, str)]
    if len(set(indices)) < len(indices) or any(isinstance(i, bool | np.bool_) for i in indices):
        raise ValueError(
            f"{name}={given} repeats an index, or mixes in flags. {_FORM_OF_FLAGS.format(name)}"
        )
    for entry in entries:
        if isinstance(entry, str):
            if entry not in (names := parameter_names(model)[:size]):
                raise ValueError(
                    f"{name} names {entry!r}, but the parameters with names are {names}. "
                    "Give the others, such as *args, by their indices"
                )
            flags[names.index(entry)] = True
        elif -size <= operator.index(entry) < size:
            flags[entry] = True
        else:
            raise ValueError(f"{name} has the index {entry}, but there are {size} parameters")
    return flags
