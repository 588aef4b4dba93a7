"""Give the mean over a batch its exact gradient, with the batch as an input of the record."""

import numpy as np

from fastada.inputs.arrays import Array
from fastada.optimize.gradient import Gradient
from fastada.optimize.objective import Objective
from fastada.optimize.sums.job import Job
from fastada.optimize.sums.table import Batch
from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.recording import Signature, may_wrap

_CHECKED_ROWS = 256


class TracedMean(Gradient):
    """Stands in for a job's `fun`. After any doubt in mid-run, it takes differences itself."""

    def __init__(self, job: Job, may_change: bool) -> None:
        fun, _, self._args = job.mean.objective
        self._batch = job.table.glimpse(min(job.table.rows, job.rows_a_step, _CHECKED_ROWS))
        super().__init__(fun, job.bounds, may_change or any(map(may_wrap, self._batch)))

    @property
    def objective(self) -> Objective:
        return Objective(self._on_batch, True, self._args)

    def confirm(self, x: Array, is_start: bool) -> bool:
        """Return whether the record agrees with the real function at `x`, on some of the rows."""
        inputs, function = self._bind(self._batch), self.function
        if self.bounds:
            x = x.reshape(-1).view(np.float64).clip(*self.bounds).view(x.dtype).reshape(x.shape)
        try:
            if is_start:
                function.prepare(x, inputs)
            if function.is_replayed_alone:
                function.confirm(x, inputs)
        except Untraceable as doubt:
            self.reason = str(doubt)
        return self.reason is None

    def _on_batch(self, x: Array, *rest: Array) -> tuple[float, Array]:
        return self.evaluate(x, self._bind(rest[: len(self._batch)]))

    def _bind(self, batch: Batch) -> Batch:
        """Return the inputs. A batch with anything but real arrays in it is traced each time."""
        if all(type(part) is np.ndarray and part.dtype.kind in "biuf" for part in batch):
            self.function.signature = Signature(self.fun, after=self._args)
            return batch
        self.function.rebind(Signature(self.fun, batch, self._args))
        return ()
