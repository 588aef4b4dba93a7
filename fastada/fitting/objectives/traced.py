"""A traced model on data in host memory: threaded passes that never store the Jacobian."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from fastada.backends.cpu.threads import share_rows
from fastada.backends.entries import Entry
from fastada.backends.tiers import is_plain
from fastada.fitting.data.points import Data, Floats, Points
from fastada.fitting.objectives.kernels import drive, sweep
from fastada.fitting.objectives.objective import Objective, Runs, Summand
from fastada.solvers.levenberg.state import Work
from fastada.solvers.status import EVALUATE
from fastada.tracing.elementwise.compiled import MAX_COMPILED_NODES
from fastada.tracing.elementwise.graph import Expression

# Up to this many points, a whole fit is one call on one thread.
SMALL = 2**15
_LARGEST_CHUNK = 2**17
_SAMPLED_FROM, _SMALLEST_SAMPLE, _LARGEST_SAMPLE = 2**17, 2**12, 2**18
# Compiling takes about as long as interpreting this many operations several times over. It
# waits for a model's next fit after that many, unless one fit runs to `_PATIENCE` times as many.
OPERATIONS_BEFORE_COMPILING = 1e9
_PATIENCE = 10
_FEWEST_COMPILED = 1000


class TracedObjective(Objective):
    """The sum of `summand` over `points`."""

    def __init__(self, summand: Summand, points: Points) -> None:
        points = points.cleaned() if points.size <= SMALL else points
        self.summand, self.points, self.count = summand, points, points.count
        self._workload = Workload(summand.trace.expression)
        self._jobs: dict[bool, tuple[Any, ...]] = {}

    def sums(self, runs: Runs, w: Work) -> Floats:
        summand, points, compiled = self.summand, self.points, self._is_compiled(1)
        # This compiles, if need be, before the pool's threads could.
        own, add = self._jobs.get(compiled) or summand.job(points.size, compiled), sweep().call
        self._jobs[compiled] = own
        if points.size <= SMALL:
            add(runs, w, own, points.data(0, points.size), sums := summand.new_sums())
            return sums
        # The chunks do not depend on the threads, so neither does the result.
        length = min(max(points.size // 8, SMALL // 2), _LARGEST_CHUNK)
        chunks = np.empty((-(-points.size // length), len(summand.new_sums())))

        jobs = iter([own])

        def add_up(ranges: Iterator[range]) -> Iterator[int]:
            job = next(jobs, None) or summand.job(points.size, compiled)
            for k in chain.from_iterable(ranges):
                data = points.data(k * length, min((k + 1) * length, points.size))
                add(runs, w, job, data, chunks[k])
                yield 1

        share_rows(add_up, len(chunks))
        with np.errstate(all="ignore"):
            return chunks.sum(axis=0)

    def run(self, control: Entry, runs: Runs, w: Work) -> int:
        size = self.points.size
        if size > SMALL:
            return super().run(control, runs, w)
        job = self.summand.job(size, self._is_compiled(8))
        data, sums = self.points.data(0, size), self.summand.new_sums()
        return run_in_kernel(control, runs, w, job, data, sums, size)

    def samples(self) -> list[Objective]:
        sizes = sample_sizes(self.points.size) if self.count >= _SAMPLED_FROM else []
        samples = [self.points.sample(size) for size in sizes]
        return [TracedObjective(self.summand, sample) for sample in samples if sample.size]

    def _is_compiled(self, passes: int) -> bool:
        """Count the work of some passes, and say whether compiled code should do them."""
        return self.count >= _FEWEST_COMPILED and self._workload.is_heavy(passes * self.count)


def run_in_kernel(
    control: Entry, runs: Runs, w: Work, job: tuple[Any, ...], data: Data, sums: Floats, size: int
) -> int:
    """`Objective.run` on one thread, for a model that computes about `size` numbers."""
    status, budget = EVALUATE, 1 + 10**8 // ((size + len(w)) * len(sums))
    while status == EVALUATE:  # Python looks for Ctrl-C.
        status = drive()(sweep().address, control.address, runs, w, job, data, sums, budget)
    return status


class Workload:
    """One call's use of a model, on top of all its earlier use in this process."""

    def __init__(self, expression: Expression) -> None:
        self._expression = expression
        self._earlier: int | None = None

    def is_heavy(self, points: int) -> bool:
        """Count this many more points, and say whether the model is worth compiling."""
        size = max(len(self._expression.nodes), len(self._expression.outputs))
        if size > MAX_COMPILED_NODES or is_plain():
            return False
        usage = _usage(self._expression)
        if self._earlier is None:
            self._earlier = usage[0]
        usage[0] += points * size
        return max(self._earlier, usage[0] / _PATIENCE) > OPERATIONS_BEFORE_COMPILING


def sample_sizes(points: int) -> list[int]:
    """Return the sizes of the samples that are worth fitting before this many points."""
    if points < _SAMPLED_FROM:
        return []
    last = min(points // 8, _LARGEST_SAMPLE)
    return [_SMALLEST_SAMPLE, last] if last > 4 * _SMALLEST_SAMPLE else [last]


@lru_cache(maxsize=256)
def _usage(expression: Expression) -> list[int]:
    """Return a cell that counts the operations done for a model in this process."""
    return [0]
