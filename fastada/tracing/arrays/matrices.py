"""The stand-in for an `np.matrix`: an array that keeps two axes, and whose `*` is a product."""

from typing import Any

import numpy as np

from fastada.backends.linking import Function
from fastada.tracing.arrays.base import (
    CONTENTS,
    HANDLERS,
    MATRIX,
    RULES,
    TRACED,
    StandIn,
    call,
    contents,
)
from fastada.tracing.arrays.complexes import shape_of

_REDUCTIONS = {np.sum, np.mean, np.std, np.var, np.prod, np.max, np.min}
_CONVERTERS = {np.array, np.asarray, np.shape, np.ravel, np.diag, np.outer, np.where}


class Matrix(StandIn):
    __slots__ = ("A",)

    def __init__(self, array: Any) -> None:
        self.A = call(np.atleast_2d, array)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.matrix

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.A.shape

    @property
    def A1(self) -> Any:
        return self.A.ravel()

    @property
    def I(self) -> Any:  # noqa: E743
        return call(np.linalg.inv, self)

    def as_real_array(self) -> Any:
        return self.A

    def ravel(self) -> "Matrix":
        return Matrix(self.A1)

    def __getitem__(self, key: Any) -> Any:
        item = self.A[key]
        is_column = type(key) is tuple and isinstance(key[-1], int | np.integer)
        return Matrix(item[:, None] if is_column else item) if shape_of(item) else item

    def __setitem__(self, key: Any, value: Any) -> None:
        value, target = _strip(value), self.A[key]
        fits = len(shape_of(value)) <= len(shape_of(target))
        self.A[key] = value if fits else call(np.reshape, value, shape_of(target))

    def __mul__(self, other: Any) -> Any:
        return call(np.dot, self, Matrix(_strip(other)) if shape_of(other) else other)

    def __rmul__(self, other: Any) -> Any:
        return call(np.dot, other, self)

    def __pow__(self, exponent: int) -> Any:
        return call(np.linalg.matrix_power, self, exponent)


def _strip(value: Any) -> Any:
    if not contents((value,)) & MATRIX:
        return value
    return list(map(_strip, value)) if type(value) in (list, tuple) else value.A


def _apply(function: Function, args: tuple, options: dict[str, Any]) -> Any:
    if function in _REDUCTIONS and (len(args) > 1 or options.get("axis") is not None):
        options = options | {"keepdims": True}
    result = call(function, *map(_strip, args), **options)
    is_array = isinstance(result, np.ndarray) and result.shape
    return Matrix(result) if is_array and function not in _CONVERTERS else result


CONTENTS[Matrix], HANDLERS[MATRIX] = TRACED | MATRIX, _apply
RULES.update(
    dict.fromkeys([np.matrix, np.asmatrix], lambda data, *_, **__: Matrix(call(np.asarray, data)))
)
