"""Steps that NumPy or SciPy take in every replay."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from fastada.backends.linking import Function
from fastada.tracing.arrays.array import as_array, contiguous, fresh
from fastada.tracing.arrays.base import contents
from fastada.tracing.record.program import Call, Shape
from fastada.tracing.record.record import CURRENT
from fastada.tracing.record.regions import ACTIVE
from fastada.tracing.record.steps import CALL


def step(
    function: Function,
    *operands: Any,
    shapes: Sequence[Shape] = (),
    level: int = ACTIVE,
    structure: str = "",
) -> Any:
    """Record a `Call`, and return its results.

    Unless their `shapes` are given, it is made at once, so that it raises where the real one would.
    """
    record = CURRENT.get()
    if not record.may_call:
        record.is_hopeless = True
        record.refuse("needs NumPy or SciPy at every evaluation, as to factorise or to sort")
    made = Call(function, list(map(_place, operands)), [], structure)
    if not shapes:
        program = record.compute()
        try:
            with np.errstate(all="ignore"):
                shapes = list(
                    map(np.shape, function(*program.operands_of(made, program.values))[:-1])
                )
        except Exception:
            record.holds_here_only = True
            raise
    made.results.extend((record.allocate(prod(shape)), shape) for shape in shapes)
    record.add(CALL, 0, len(record.calls))
    record.calls.append(made)
    results = [fresh(record, address, shape, level) for address, shape in made.results]
    return results[0] if len(results) == 1 else results


def _place(operand: Any) -> Any:
    if contents((operand,)):
        array = as_array(operand)
        return contiguous(array), array.shape
    # Only the function's caller can change an array that the function cannot.
    is_fixed = isinstance(operand, np.ndarray) and not operand.flags.writeable
    return np.array(operand, np.float64, copy=None if is_fixed else True)
