"""A function of the user's that returns an array, with its exact Jacobian."""

import numpy as np

from fastada.inputs.masks import masked_as_nan
from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.elementwise.interpreter import Floats
from fastada.tracing.nearby import point_beside
from fastada.tracing.recording import Recording, Undefined
from fastada.tracing.tracer import NEARBY, Inputs, Tracer

_TOLERANCE, _ROUNDING, _TINY = 1e-9, 1e-14, 1e-300


class TracedVector(Tracer[Recording]):
    """Gives the values by replay, and then any products of the Jacobian, in forward mode.

    Every method raises `Untraceable` on any doubt. `x` is a contiguous vector of float64, and the
    function's result is real and is flattened.
    """

    is_scalar = False

    def record(self, x: Floats, inputs: Inputs = ()) -> Recording:
        """Return a new recording, for the caller to check."""
        try:
            recording, sandbox = self._trace(x, inputs)
        except Undefined:
            raise self.doubt("raises an error when it is traced") from None
        sandbox.chance.rewind()
        if self.is_random:
            raise self.doubt("draws random numbers")
        return recording

    def evaluate(self, x: Floats, inputs: Inputs = (), real: Floats | None = None) -> Floats:
        """Return the values. `real` is the real function's, if the caller has them."""
        try:
            recording = self._replay(x, inputs) or self.record(x, inputs)
        except Untraceable as error:
            if isinstance(error.__context__, Undefined):
                self.real(x, inputs)  # It raises the user's own error.
            raise
        values = recording.outputs().copy()
        if real is None and (self.watched or recording.digest not in self._checked):
            real = self.real(x, inputs)
        if real is not None:
            # Residuals are differences, so their rounding is that of terms the size of J x.
            if not (agree(real, values) or agree(real, values, self.push(x[None]))):
                raise self._disagreement()
            self._checked.add(recording.digest)
        return values

    def push(self, directions: Floats | None = None) -> Floats:
        """Return a row J @ d for each direction, by default each axis, at the latest point."""
        return self.recordings[0].push(directions)

    def confirm(self, x: Floats, inputs: Inputs = ()) -> None:
        """Compare with the real function beside `x`, and then at `x`."""
        nearby = point_beside(x, NEARBY, self.bounds)
        try:
            real = self.real(nearby, inputs)
        except Exception:  # Nobody asked for this point, so the function may refuse it.
            pass
        else:
            self.evaluate(nearby, inputs, real)
        self.evaluate(x, inputs, self.real(x, inputs))

    def real(self, x: Floats, inputs: Inputs) -> Floats:
        values = masked_as_nan(self.call(x, inputs))
        if values.dtype.kind not in "biuf":
            raise self.doubt("does not return real numbers")
        return values.ravel()

    def _run(self, recording: Recording, x: Floats, inputs: Inputs) -> Recording | None:
        return recording if recording.holds_at(x, inputs) else None


def agree(real: Floats, values: Floats, terms: Floats | float = 0.0) -> bool:
    if real.shape != values.shape:
        return False
    with np.errstate(all="ignore"):
        if np.count_nonzero(abs(real - values) < _TOLERANCE * abs(values) + _TINY) == real.size:
            return True
        # Where terms cancel, rounding is relative to the usual size, not to the result.
        sizes = abs(values[np.isfinite(values)])
        slack = _TOLERANCE * (abs(values) + (np.median(sizes) if sizes.size else 0))
        slack += _ROUNDING * np.max(np.abs(terms), where=np.isfinite(terms), initial=0.0)
        return bool(
            np.all((abs(real - values) <= slack) | ~(np.isfinite(real) | np.isfinite(values)))
        )
