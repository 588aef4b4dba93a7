"""A function of the user's with its exact gradient, kept honest by calls of the real one."""

import math
from contextlib import suppress

import numpy as np

from fastada.tracing.elementwise.interpreter import Floats
from fastada.tracing.nearby import point_beside, step_from
from fastada.tracing.recording import Recording, Undefined
from fastada.tracing.tracer import NEARBY, Inputs, Tracer

_TOLERANCE = 1e-10


class TracedFunction(Tracer[tuple[float, Floats]]):
    """Gives the value and gradient by replay, and traces again where no recording holds.

    Every method raises `Untraceable` on any doubt.
    """

    is_scalar = True

    def prepare(self, x: np.ndarray, inputs: Inputs = ()) -> float:
        """Return the record's value at the start, leaving the function's world as it was."""
        result = self._replay(x, inputs)
        if result is None:
            with suppress(Undefined):
                result, sandbox = self._trace(x, inputs)
                sandbox.chance.rewind()
                result = self._off_any_special_case(x, inputs, result)
        if result is None or not math.isfinite(result[0] + result[1].sum()):
            raise self.doubt("has no finite slope at the start")
        return result[0]

    def evaluate(
        self, x: np.ndarray, inputs: Inputs = (), real: float | None = None
    ) -> tuple[float, Floats]:
        """Return the value and the flat gradient, at a contiguous float64 or complex128 `x`.

        `real` is the real function's value there, if the caller has it.
        """
        flat, is_new = x.reshape(-1).view(np.float64), False
        result = None if self.is_random else self._replay(x, inputs)
        if result is None:
            is_repeat = real is None and self.recordings and not self.is_random
            if is_repeat and self.recordings[0].is_slow_to_repeat() and not self._is_rebound:
                raise self.doubt("has many branches that change from point to point")
            try:
                result, sandbox = self._trace(x, inputs)
            except Undefined:
                real = self.real(x, inputs) if real is None else real
                if math.isfinite(real):
                    raise self._disagreement() from None
                return real, flat * math.nan
            result = self._off_any_special_case(x, inputs, result)
            is_new = self.recordings[0].digest not in self._checked
            if is_new or self.watched:
                sandbox.chance.rewind()  # The real call is to make the same draws.
        if real is None and (off := self.recordings[0].replay_off_ties(flat, inputs, self.bounds)):
            result = (result[0], off[1]) if math.isfinite(off[1].sum()) else result
        if real is None:
            if not (is_new or self.watched):
                return result
            real = self.real(x, inputs)
        if not self._agrees(real, result, flat, inputs):
            if not self.may_change or self.is_random:
                raise self._disagreement()
            self.recordings.clear()
            return self._after_change(x, inputs, real)
        self._checked.add(self.recordings[0].digest)
        # Values from two sources would differ in rounding, and look like noise.
        return (real, result[1]) if self.watched or not math.isfinite(real) else result

    def _after_change(self, x: np.ndarray, inputs: Inputs, real: float) -> tuple[float, Floats]:
        self.may_change = False
        try:
            return self.evaluate(x, inputs, real)
        finally:
            self.may_change = True

    def confirm(self, x: np.ndarray, inputs: Inputs = (), replayed: float = math.nan) -> float:
        """Compare with the real function at `x` and nearby, and so in a directional derivative.

        Return the real value at `x`. `replayed` is the record's, if the caller has it.
        """
        if self.is_random:
            self._checked.clear()
            return self.evaluate(x, inputs)[0]
        value, flat = self.real(x, inputs), x.reshape(-1).view(np.float64)
        if math.isfinite(replayed) and not math.isfinite(value):
            raise self._disagreement()
        if not abs(replayed - value) <= _TOLERANCE * abs(value):
            self.evaluate(x, inputs, real=value)
        nearby = point_beside(flat, NEARBY, self.bounds).view(x.dtype).reshape(x.shape)
        try:
            real = self.real(nearby, inputs)
        except Exception:  # Nobody asked for this point, so the function may refuse it.
            return value
        if math.isfinite(real):
            self.evaluate(nearby, inputs, real=real)
        return value

    def real(self, x: np.ndarray, inputs: Inputs) -> float:
        value = self.call(x, inputs)
        if isinstance(value, float):
            return value
        array = np.asarray(np.nan if value is np.ma.masked else value)
        if array.size != 1 or array.dtype.kind not in "biufc":
            raise self.doubt("does not return one number")
        if abs(array.imag) > 1e-12 * abs(array.real):
            raise self.doubt("does not return a real number")
        return float(array.real.item())

    def _run(self, recording: Recording, x: Floats, inputs: Inputs) -> tuple[float, Floats] | None:
        return recording.replay(x, inputs)

    def _off_any_special_case(
        self, x: np.ndarray, inputs: Inputs, result: tuple[float, Floats]
    ) -> tuple[float, Floats]:
        """Mend the gradient of a new record that holds at `x` alone, as after ``if p == 0``.

        Its value is right, but its slopes are those of the special case. Those of the general case
        on either side take their place.
        """
        latest, flat, value = self.recordings[0], x.reshape(-1).view(np.float64), result[0]
        if self.is_random or not latest.record.has_guards or not math.isfinite(value):
            return result
        least = abs(step_from(flat, 1e-12)) + 1e-6 * (flat == 0)
        if latest.replay(flat + least, inputs) or latest.replay(flat - least, inputs):
            return result
        latest.record.holds_here_only, slopes = True, []
        for step in np.outer((1, -1), abs(step_from(flat, 1e-5))):
            beside = (flat + step).view(x.dtype).reshape(x.shape)
            with suppress(Undefined):
                there, slope = self._replay(beside, inputs) or self._trace(beside, inputs)[0]
                if abs(there - value) <= 10 * abs(slope) @ abs(step) + 1e-9 * abs(value):
                    slopes.append(slope)
        self.recordings.insert(0, latest)
        return (value, np.mean(slopes, 0)) if slopes else result

    def _agrees(self, real: float, result: tuple[float, Floats], x: Floats, inputs: Inputs) -> bool:
        value, gradient = result
        gap = abs(value - real)
        if gap <= _TOLERANCE * abs(real) or not math.isfinite(real):
            return True
        # Where terms cancel, rounding is far above that. Steps too short to matter show its size.
        for size in 1e-14, -3e-14, 1e-13, -3e-13, 1e-12, -1e-11:
            step = step_from(x, size)
            if nearby := self.recordings[0].replay(x + step, inputs):
                with np.errstate(all="ignore"):
                    if gap <= 100 * abs(nearby[0] - value - gradient @ step):
                        return True
        return False
