"""What a search needs of a model and its data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastada.backends.entries import Entry
from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.called import CalledModel
from fastada.fitting.objectives.kernels import compiled_fill
from fastada.fitting.objectives.sums import sums_size
from fastada.numerics.scalars import EPS
from fastada.solvers.levenberg.state import Runs, Work
from fastada.solvers.status import EVALUATE
from fastada.tracing import Trace
from fastada.tracing.elementwise.interpreter import assemble, interpreter

_BLOCK, _LINE = 512, 8


# Bit i of `run.edges` says that the model may jump as parameter i moves. The last serves for
# all later parameters too.
LAST_EDGE, ANY_EDGE = 30, -1


def edge_flags(parameters: set[int]) -> int:
    return sum({1 << min(i, LAST_EDGE) for i in parameters})


class Loss(NamedTuple):
    kind: int  # One of the constants in `losses`.
    scale: float = 1.0


class Summand(NamedTuple):
    """A model with its derivatives, and a loss. It holds no data, and can be pickled."""

    trace: Trace
    parameters: Floats  # All of them. The free ones are read from the trial.
    free: NDArray[np.intp]
    loss: Loss

    def job(self, points: int, compiled: bool = False) -> tuple[Any, ...]:
        """Return a job for `kernels`, with work space for one thread."""
        fill = compiled_fill(self.trace.code()) if compiled else interpreter().address
        tape = assemble(self.trace.expression)
        space = work_space(tape.registers + 1, points, compiled)
        program = tape.program(self.trace.constants, space)
        block, weights = space[: tape.outputs], space[-1]
        return fill, program, self.parameters.copy(), self.free, *self.loss, block, weights

    def new_sums(self) -> Floats:
        return np.empty(sums_size(len(self.free), len(self.trace.expression.outputs)))


def work_space(rows: int, points: int, is_busy: bool = False) -> Floats:
    """Return rows for one block of so many points."""
    if points <= _BLOCK and not is_busy:
        return np.empty((rows, points or 1))
    width = min(-(-(points or 1) // _LINE) * _LINE, _BLOCK)
    flat = np.empty(rows * width + _LINE)
    skip = -flat.ctypes.data // flat.itemsize % _LINE  # Aligned rows make a pass a third faster.
    return flat[skip : skip + rows * width].reshape(rows, width)


class Objective(ABC):
    """A cost summed over `count` points, wherever they are kept."""

    count: int
    #: The relative errors of the model's values and of its derivatives.
    precision = EPS
    resolution = 100 * EPS
    #: Whether `sums` honours `run.reorthogonalised`.
    may_reorthogonalise = True
    #: Flags for the parameters that may place a jump, as in `Run`.
    edges = 0
    #: Whether the model's values are differenced, and if so, whether it seemed to be noisy.
    may_be_noisy = is_rough = False

    @abstractmethod
    def sums(self, runs: Runs, w: Work) -> Floats:
        """Return the sums at the trial, laid out as by the module `sums`."""

    def run(self, control: Entry, runs: Runs, w: Work) -> int:
        """Evaluate and advance until the control returns a final status."""
        status = EVALUATE
        while status == EVALUATE:
            status = control.call(runs, w, self.sums(runs, w))
        return status

    @property
    def tolerance(self) -> float:
        """How many standard errors from the minimum a fit may stop.

        Digits are nearly free on small data. On large data each pass counts, and a standard
        error is itself many digits.
        """
        return min(max(5e-12 * self.count**2, 1e-8), 1e-3)

    def samples(self) -> list["Objective"]:
        """Return the same cost over ever larger samples, if those are worth fitting first."""
        return []

    def refine(self) -> bool:
        """Turn to slower and more accurate derivatives. Were there any?"""
        return False

    def has_edge(self) -> bool:
        """Is there reason to think that the model jumps, at the latest trial?"""
        return self.edges > 0

    def over_points(self, function: Callable[[CalledModel], Floats]) -> Floats:
        """If `may_be_noisy`, add up the sums that `function` makes from each part of the data."""
        raise NotImplementedError

    def wide_sums(self, runs: Runs, w: Work, steps: Floats) -> Floats:
        """If `may_be_noisy`, return `sums` from central differences along the rows of `steps`."""
        raise NotImplementedError
