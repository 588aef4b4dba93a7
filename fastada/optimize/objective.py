"""`fun`, `jac` and `args` in the forms that SciPy takes, and what they return to Python."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastada.backends.devices import on_host
from fastada.backends.jitted import is_jitted
from fastada.backends.linking import Function
from fastada.inputs.arrays import Array, Shaped, as_numbers

#: Where the solver's gradients come from: the objective, central differences, or any differences.
Source = Literal[True, "3-point"] | None
Jac = Function | Source

_SOURCES: dict[object, Source] = {
    None: None,
    False: None,
    True: True,
    "2-point": None,
    "3-point": "3-point",
    "cs": "3-point",
}


class Reader:
    """Checks values and gradients against the shape and type of x, and notes their precision."""

    def __init__(self, runs: NDArray[np.void], shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.runs, self.shape, self.dtype = runs, shape, dtype

    def read_value(self, value: object) -> float:
        if isinstance(value, tuple) and len(value) == 2:
            raise ValueError(
                "fun must return one number; pass jac=True if it returns a gradient too"
            )
        value = on_host("the value of fun", value)
        value = value.detach() if hasattr(value, "detach") else value  # A torch loss.
        self._note_precision(np.asarray(value).dtype)
        array = as_numbers("the value of fun", np.nan if value is np.ma.masked else value)
        if array.size != 1:
            raise ValueError(f"fun must return one number, got an array of shape {array.shape}")
        number = array.item()
        if abs(number.imag) > 1e-12 * abs(number.real):
            raise ValueError(f"fun must return a real number, got {number}")
        return float(number.real)

    def read_gradient(self, gradient: object) -> Any:
        array = as_numbers("the gradient", gradient)
        self._check_gradient(np.asarray(gradient))
        return array.reshape(self.shape)

    def _check_gradient(self, array: Shaped) -> None:
        self._note_precision(array.dtype)
        given, wanted = ([n for n in shape if n != 1] for shape in (array.shape, self.shape))
        # A flat gradient is unambiguous; a transposed one is a mistake.
        if given not in (wanted, [math.prod(wanted)]):
            raise ValueError(f"the gradient has shape {array.shape}, but x0 has shape {self.shape}")
        if array.dtype.kind == "c" and self.dtype.kind != "c":
            raise ValueError("the gradient is complex, but x0 is real")

    def _note_precision(self, dtype: np.dtype) -> None:
        """Spare the solver from finding out by experiment that the objective is float32."""
        if dtype.kind in "fc" and np.finfo(dtype).eps > self.runs["precision"][0]:
            self.runs["precision"] = np.finfo(dtype).eps


class Objective(NamedTuple):
    """``fun(x, *args)``. If `jac` is True, that returns the gradient too."""

    fun: Function
    jac: Jac
    args: tuple[object, ...] = ()

    @property
    def source(self) -> Source:
        return True if callable(self.jac) else self.jac

    @property
    def has_gradient(self) -> bool:
        return self.source is True

    @property
    def is_compiled(self) -> bool:
        """Whether the loop around it can be compiled."""
        return is_jitted(self.fun) and (is_jitted(self.jac) or not callable(self.jac))

    def evaluate(self, x: Array, reader: Reader, batch: Sequence[Array] = ()) -> tuple[float, Any]:
        """Return the value, and the gradient if there is one and the value is finite.

        `batch` goes before `args`. The functions may overwrite that, but get copies of `x`.
        """
        # Exact-type shortcuts: this costs as much as the solver itself.
        fun, jac = self.fun, self.jac
        args = given = self.args
        if batch:
            args = given = (*batch, *args)
            if callable(jac):
                given = (*[part.copy() for part in batch], *self.args)
        value = fun(x.copy(), *given) if given else fun(x.copy())
        if jac is True:
            value, gradient = value if type(value) is tuple and len(value) == 2 else as_pair(value)
        if not isinstance(value, float):
            value = reader.read_value(value)
        if jac is None or not math.isfinite(value):
            return value, None
        if jac is not True:
            if not callable(jac):
                return value, None
            gradient = jac(x.copy(), *args)
        if type(gradient) is np.ndarray and gradient.dtype is x.dtype and gradient.shape == x.shape:
            return value, gradient
        return value, reader.read_gradient(gradient)


def read_objective(fun: Function, jac: object, args: object) -> Objective:
    if not callable(fun):
        raise TypeError(f"fun must be callable, got {fun!r}")
    if type(fun).__name__ == "MemoizeJac":
        # SciPy's wrapper for jac=True repeats its last answer, which would hide noise.
        fun, jac = vars(fun)["fun"], True
    if callable(jac):
        return Objective(fun, jac, as_arguments(args))
    if not isinstance(jac, str | bool | np.bool_ | None) or jac not in _SOURCES:
        raise ValueError(f"jac must be callable or one of {tuple(_SOURCES)}, got {jac!r}")
    return Objective(fun, _SOURCES[jac], as_arguments(args))


def why_not_traced(objective: Objective, jac: object) -> str | None:
    """Return what, if anything, rules out a trace before it is tried."""
    if objective.has_gradient:
        return "jac is given"
    if isinstance(jac, str):
        return f"jac={jac!r} asks for differences"
    return "the objective is compiled" if objective.is_compiled else None


def describe_derivatives(objective: Objective, reason: str | None) -> dict[str, str | None]:
    """Return a result's entries on where its gradients came from."""
    if objective.has_gradient:
        return {"derivatives": "jac", "reason": None}
    return {"derivatives": "differences" if reason else "traced", "reason": reason}


def as_arguments(args: object) -> tuple[object, ...]:
    """As in SciPy, anything but a tuple is one argument."""
    return args if isinstance(args, tuple) else (args,)


def as_pair(returned: object) -> Sequence[object]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ValueError("with jac=True, fun must return (value, gradient)")
    return returned
