"""Give the mean over a batch its exact gradient, with the batch as an input of the record."""

from functools import partial

import numpy as np

from fastada.inputs.arrays import Array
from fastada.inputs.bounds import Box
from fastada.optimize.gradient import Gradient
from fastada.optimize.objective import Objective
from fastada.optimize.sums.table import Batch
from fastada.tracing.graph import Untraceable
from fastada.tracing.recording import Signature


class BatchGradient(Gradient):
    def on_batch(self, members: int, x: Array, *rest: object) -> tuple[float, Array]:
        """`rest` is so many members of a batch, and then `args`."""
        return self.evaluate(x, self._bind(rest[:members], rest[members:]))

    def check(self, x: Array, batch: Batch, args: tuple[object, ...], is_start: bool) -> None:
        """Compare the record with the real function, and give up on it if they differ."""
        inputs, function = self._bind(batch, args), self.function
        try:
            if is_start:
                function.prepare(x, inputs)
            if function.is_replayed_alone:
                function.confirm(x, *self._bounds or (-np.inf, np.inf), inputs)
        except Untraceable as doubt:
            self.reason = str(doubt)

    def _bind(self, batch: tuple, args: tuple[object, ...]) -> Batch:
        """Return the inputs. A batch with anything but real arrays in it is traced each time."""
        if all(type(part) is np.ndarray and part.dtype.kind in "biuf" for part in batch):
            self.function.signature = Signature(self.fun, after=args)
            return batch
        self.function.rebind(Signature(self.fun, batch, args))
        return ()


def with_gradient(objective: Objective, bounds: Box | None, members: int) -> tuple[Objective, BatchGradient]:
    gradient = BatchGradient(objective.fun, bounds)
    return Objective(partial(gradient.on_batch, members), True, objective.args), gradient
