"""What the solver is shown: the mean over one sample, or over a new minibatch at each step."""

import numpy as np

from fastada.inputs.arrays import Array, FloatArray, as_reals
from fastada.optimize.session import Session
from fastada.optimize.sums.mean import Mean
from fastada.optimize.sums.sampling import Sample, random_signs
from fastada.solvers.secant import REFRESHING
from fastada.solvers.stochastic.sweeps import FIRST_CENTRE


class SampleObjective:
    """The mean over a sample, with `contrasts` of its gradient at the point `centre`."""

    def __init__(
        self, mean: Mean, sample: Sample, batch_size: int, contrasts: int, seed: int
    ) -> None:
        self._mean, self._sample, self._batch_size = mean, sample, batch_size
        self._signs = random_signs(contrasts, seed)
        self._known: FloatArray | None = None
        self.centre: FloatArray | None = None

    def __call__(self, x: Array, session: Session) -> FloatArray:
        known, self._known = self._known, None
        if known is not None:
            return known
        # A sample's first point is never its last, so it is spared the dealing.
        if not self._signs.size or session.runs["secant"]["phase"][0] == REFRESHING:
            return self._sample.mean(self._mean, x, session, self._batch_size)
        result, contrasts = self._sample.mean_with_contrasts(
            self._mean, x, session, self._batch_size, self._signs
        )
        self._keep(contrasts, as_reals(x), session.runs[0])
        return result

    def expect(self, result: FloatArray) -> None:
        """Answer the next call with `result`, which is the latest."""
        self._known = result

    def _keep(self, contrasts: FloatArray, x: FloatArray, run: np.void) -> None:
        j = run["differences"]["variable"] if run["differences"]["busy"] else -1
        if self._mean.has_gradient:
            self.centre, self.contrasts = x.copy(), contrasts[:, 1:]
        elif j < 0:
            self.centre, self._of_value = x.copy(), contrasts[:, 0]
            self.contrasts = np.zeros((len(contrasts), x.size))
        elif self.centre is not None and x[j] != self.centre[j]:
            # The solver is differencing the mean, so the contrasts are differenced alongside.
            self.contrasts[:, j] = (contrasts[:, 0] - self._of_value) / (x[j] - self.centre[j])


def wants_new_batch(run: np.void) -> bool:
    """Whether this evaluation starts a gradient or a sweep, whose differences share its batch."""
    return not run["differences"]["busy"] and run["anneal"]["sweeps"]["stage"] == FIRST_CENTRE
