"""A traced model on data in host memory: threaded passes that never store the Jacobian."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from fastada.backends.cpu.entries import Entry
from fastada.backends.cpu.threads import map_ranges, thread_count
from fastada.fitting.kernels import drive, sweep
from fastada.fitting.objective import Objective, Runs, Summand
from fastada.fitting.points import Floats, Points
from fastada.solvers.state import Work
from fastada.solvers.status import EVALUATE
from fastada.tracing.compiled import MAX_COMPILED_NODES
from fastada.tracing.graph import Expression

# Up to this many points, a whole fit is one call on one thread.
SMALL = 2**15
_LARGEST_CHUNK = 2**17
_SAMPLED_FROM, _SMALLEST_SAMPLE, _LARGEST_SAMPLE = 2**17, 2**12, 2**18
# A model is compiled once the interpreter has run this many operations of it. Compiling takes
# about as long, so neither a single fit nor a long series pays more than twice what it must.
OPERATIONS_BEFORE_COMPILING = 2e9


class TracedObjective(Objective):
    """The sum of `summand` over `points`."""

    def __init__(self, summand: Summand, points: Points) -> None:
        if points.size <= SMALL and not points.is_clean:
            points = points.take(slice(None))
        self.summand, self.points, self.count = summand, points, points.count

    def sums(self, runs: Runs, w: Work) -> Floats:
        summand, points, compiled = self.summand, self.points, self._is_worth_compiling(1)
        # The chunks do not depend on the threads, so neither does the result.
        length = min(max(points.size // 8, SMALL // 2), _LARGEST_CHUNK)
        starts = range(0, points.size, length)

        def add_up(first: int, last: int) -> list[Floats]:
            chunks = (points.data(s, min(s + length, points.size)) for s in starts[first:last])
            return [summand.sums(runs, w, data, compiled) for data in chunks]

        if points.size <= SMALL:
            return summand.sums(runs, w, points.data(0, points.size), compiled)
        summand.job(1, compiled), sweep()  # Any compiling is done here, not in the pool.
        parts = map_ranges(add_up, len(starts), min(len(starts), 4 * thread_count()))
        with np.errstate(all="ignore"):
            return np.sum([sums for part in parts for sums in part], axis=0)

    def run(self, control: Entry, runs: Runs, w: Work) -> int:
        size = self.points.size
        if size > SMALL:
            return super().run(control, runs, w)
        job = self.summand.job(size, size > 1000 and self._is_worth_compiling(8))
        data, sums, status = self.points.data(0, size), self.summand.new_sums(), EVALUATE
        budget = 1 + 10**8 // ((size + len(w)) * len(sums))  # Between looks for Ctrl-C.
        while status == EVALUATE:
            status = drive()(sweep().address, control.address, runs, w, job, data, sums, budget)
        return status

    def samples(self) -> list[Objective]:
        if self.count < _SAMPLED_FROM:
            return []
        last = min(self.points.size // 16, _LARGEST_SAMPLE)
        sizes = [_SMALLEST_SAMPLE, last] if last > 4 * _SMALLEST_SAMPLE else [last]
        samples = [self.points.sample(size) for size in sizes]
        return [TracedObjective(self.summand, sample) for sample in samples if sample.size]

    def _is_worth_compiling(self, passes: int) -> bool:
        return _meter(self.summand.trace.expression)(passes * self.count)


@lru_cache(maxsize=256)
def _meter(expression: Expression) -> Callable[[int], Any]:
    """Return a function that counts points evaluated, and says if they warrant compiling."""
    size, operations = max(len(expression.nodes), len(expression.outputs)), 0

    def count(points: int) -> bool:
        nonlocal operations
        operations += points * size
        return operations > OPERATIONS_BEFORE_COMPILING and size <= MAX_COMPILED_NODES

    return count
