"""Trace a function once, and replay the result at other points."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastada.backends.linking import Function
from fastada.inputs.bounds import Box
from fastada.tracing.arrays.array import ZERO, Array, Buffer, as_array, contiguous, kind_of
from fastada.tracing.arrays.base import Unknown
from fastada.tracing.arrays.complexes import Complex
from fastada.tracing.arrays.scalar import Scalar, scalar
from fastada.tracing.blame import definition, explain
from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.elementwise.interpreter import Floats
from fastada.tracing.elementwise.operations import COMMON
from fastada.tracing.record.program import Program
from fastada.tracing.record.record import CURRENT, Record
from fastada.tracing.record.regions import ACTIVE, DATA, KINKED
from fastada.tracing.record.steps import BRANCH, FINITE, LARGEST, SAME, TAKE
from fastada.tracing.sandbox.sandbox import Sandbox

#: The address of the first variable. The inputs follow the last.
FIRST = ZERO + 1
_KINDS = len(COMMON) - FINITE
_KINKED = LARGEST, TAKE, *(COMMON[name] for name in KINKED)


class Signature(NamedTuple):
    """``fun(x, *before, *inputs, *after)``. Only x and the inputs differ between replays."""

    fun: Function
    before: tuple[object, ...] = ()
    after: tuple[object, ...] = ()


class Undefined(Exception):
    """The function raised at this point, as the real one will."""


class Recording:
    """A finished record. It holds wherever its guards do."""

    def __init__(
        self, record: Record, output: tuple[int, int], size: int, forms: Sequence[object]
    ) -> None:
        self.record, (self.output, self.count), self.size = record, output, size
        #: The shape and type of x and of each input.
        self.forms = forms
        self.digest = hash(bytes(record.steps))
        self.program = Program(record, is_finished=True)
        #: How many steps there are of each kind, from the lowest.
        self._counts = np.bincount(self.program.steps[:, 0] - FINITE, minlength=_KINDS).tolist()
        self.has_kinks = record.has_kinks or any(self._counts[kind - FINITE] for kind in _KINKED)

    def is_smooth(self) -> bool:
        """Whether it has no kink, and holds everywhere that its values are finite."""
        return not (self.has_kinks or any(self._counts[kind - FINITE] for kind in (BRANCH, SAME)))

    def is_slow_to_repeat(self) -> bool:
        """Whether it has many branches, and tracing it costs more than differencing the function.

        The costs are those of a step in Python, in microseconds.
        """
        branches, numbers = self._counts[BRANCH - FINITE], sum(self._counts[-FINITE:])
        arrays = len(self.program.steps) - branches - numbers
        tracing = 2.5 * branches + 0.45 * numbers + 4 * arrays
        calling = 2 + 0.05 * (branches + numbers) + 0.7 * arrays
        return branches >= 16 and tracing > 2 * (self.size + 1) * calling

    def replay_off_ties(
        self, x: Floats, inputs: Sequence[np.ndarray], bounds: Box | None
    ) -> tuple[float, Floats] | None:
        """Replay with any special values of `x` nudged, if that could change the gradient."""
        if not self.has_kinks or self.record.holds_here_only:
            return None
        nudged, sides = np.empty(x.size), bounds or (-np.inf, np.inf)
        count = self.program.kernels.nudge.call(
            x, *(np.full(x.size, side) for side in sides), nudged
        )
        return self.replay(nudged, inputs) if count else None

    def copy(self, record: Record | None = None) -> "Recording":
        """Return one with its own memory, for another thread or for a copy of the `record`."""
        return Recording(record or self.record, (self.output, self.count), self.size, self.forms)

    def load(self, inputs: Sequence[np.ndarray]) -> None:
        values, start = self.program.values, FIRST + self.size
        for array in inputs:
            values[start : start + array.size].reshape(array.shape)[...] = array
            start += array.size

    def replay(self, x: Floats, inputs: Sequence[np.ndarray]) -> tuple[float, Floats] | None:
        """Return the value and gradient at a flat `x`, or None if the record does not hold."""
        program = self.program
        program.values[FIRST : FIRST + self.size] = x
        if inputs:
            self.load(inputs)
        if not self.record.calls:
            return self._run()
        try:
            with np.errstate(all="ignore"):
                return self._run()
        except (np.linalg.LinAlgError, ValueError):
            program.adjoints.fill(0.0)
            return None

    def holds_at(self, x: Floats, inputs: Sequence[np.ndarray]) -> bool:
        """Compute only the values, and return whether the guards held."""
        self.program.values[FIRST : FIRST + self.size] = x
        self.load(inputs)
        try:
            with np.errstate(all="ignore"):
                return self.program.forward()
        except (np.linalg.LinAlgError, ValueError):
            return False

    def outputs(self) -> Floats:
        return self.program.values[self.output : self.output + self.count]

    def push(self, directions: Floats | None = None) -> Floats:
        """Return a row J @ d for each direction, by default each axis, at the latest point."""
        program = self.program
        rows = np.empty((self.size if directions is None else len(directions), self.count))
        seed = program.adjoints[FIRST : FIRST + self.size]
        with np.errstate(all="ignore"):
            for k, row in enumerate(rows):
                seed[:] = 0.0 if directions is None else directions[k]
                if directions is None:
                    seed[k] = 1.0
                program.push()
                row[:] = program.adjoints[self.output : self.output + self.count]
        return rows

    def _run(self) -> tuple[float, Floats] | None:
        program = self.program
        if not program.forward():
            return None
        gradient = program.adjoints[FIRST : FIRST + self.size]
        gradient.fill(0.0)
        program.adjoints[self.output] = 1.0
        program.reverse()
        return program.values.item(self.output), gradient.copy()


def may_wrap(array: np.ndarray) -> bool:
    """Whether arithmetic on this input could wrap around, as that of a record never does."""
    return array.dtype.kind == "u" or (array.dtype.kind == "i" and array.dtype.itemsize < 8)


def trace(
    signature: Signature,
    x: np.ndarray,
    inputs: Sequence[np.ndarray],
    sandbox: Sandbox,
    is_scalar: bool,
) -> tuple[int, int]:
    """Run the function on stand-ins, and return the address and the size of its result."""
    record = sandbox.record
    token = CURRENT.set(record)
    try:
        record.number(0.0)
        variables, rows = _variables(record, x), [_input(record, array) for array in inputs]
        before, after = (
            map(sandbox.convert, signature.before),
            map(sandbox.convert, signature.after),
        )
        returned = sandbox.convert(signature.fun)(variables, *before, *rows, *after)
        output = (
            (returned.address, 1)
            if type(returned) is Scalar
            else _output(signature, returned, is_scalar)
        )
    except Exception as error:
        if record.refusal:
            raise record.refusal from None
        raise (Undefined() if record.holds_here_only else Untraceable(explain(error))) from None
    finally:
        CURRENT.reset(token)
    if record.refusal:
        raise record.refusal
    return output


def _variables(record: Record, x: np.ndarray) -> Any:
    start = record.block(x.reshape(-1).view(np.float64))
    if x.dtype.kind != "c":
        return Array(record, Buffer(start, ACTIVE), x.shape)
    pairs = Array(record, Buffer(start, ACTIVE), (*x.shape, 2))
    return Complex(pairs[..., 0], pairs[..., 1])


def _input(record: Record, array: np.ndarray) -> Any:
    start, kind = record.block(array), kind_of(array)
    if not array.shape:
        return scalar(record, start, kind)
    return Array(record, Buffer(start, DATA), array.shape, kind)


def _output(signature: Signature, returned: Any, is_scalar: bool) -> tuple[int, int]:
    if type(returned) is Unknown:
        returned.refuse()
    if type(returned) is Complex:
        returned = returned.real  # The real function shows whether the rest is zero.
    is_number = isinstance(returned, int | float | np.generic | np.ndarray | list)
    is_number |= type(returned) is tuple and not is_scalar
    array = as_array(returned) if is_number or hasattr(returned, "as_real_array") else None
    if array is None or not array.size or (is_scalar and array.size > 1):
        CURRENT.get().refuse(
            f"does not return {'one number' if is_scalar else 'an array'}",
            definition(signature.fun),
        )
    return contiguous(array), array.size
