"""A function of the user's with its exact gradient, kept honest by calls of the real one."""

import copy
import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fastada.inputs.bounds import Box
from fastada.tracing.blame import definition
from fastada.tracing.graph import Untraceable
from fastada.tracing.interpreter import Floats
from fastada.tracing.nearby import point_beside, step_from
from fastada.tracing.record.record import Record
from fastada.tracing.record.replay import replayer
from fastada.tracing.recording import Recording, Signature, Undefined, trace
from fastada.tracing.sandbox.readings import Readings
from fastada.tracing.sandbox.sandbox import Sandbox

Inputs = Sequence[np.ndarray]
_KEPT = 6  # Recordings, for a function that goes back and forth between branches.
_TOLERANCE = 1e-10
_NEARBY = 1e-4  # The relative step to the second point of a check.


class TracedFunction:
    """Gives the value and gradient by replay, and traces again where no recording holds.

    Every method raises `Untraceable` on any doubt.

    Attributes
    ----------
    watched
        Whether the real function is called and compared at every point. It is once a trace has
        shown a side effect.
    may_change
        Whether other code of the user's runs between evaluations. The function is then watched,
        and a disagreement leads to a new trace.
    bounds
        Those of x, which the real function is never called outside.
    calls
        The calls of the real function so far.
    """

    def __init__(
        self, signature: Signature, is_reused: bool = False, may_change: bool = False
    ) -> None:
        self.signature, self._is_reused = signature, is_reused
        self.recordings: list[Recording] = []
        self.watched, self.may_change, self.is_random = may_change, may_change, False
        self.bounds: Box | None = None
        self.calls = self.traces = 0
        self._careful = self._thorough = self._has_state = self._tests_equality = False
        self._checked: set[int] = set()
        self._logs: set[int] = set()
        self._readings: Readings | None = None
        self._is_rebound = False

    @property
    def is_replayed_alone(self) -> bool:
        return not (self.watched or self.is_random)

    def copy(self) -> "TracedFunction":
        """Return one for another thread."""
        twin = copy.copy(self)
        twin.recordings = [recording.copy() for recording in self.recordings]
        return twin

    def rebind(self, signature: Signature) -> None:
        """Take these arguments. Keep the latest recording only if all that it read is the same."""
        old, new = ((*s.before, *s.after) for s in (self.signature, signature))
        is_same = len(old) == len(new) and all(map(_is_same, old, new))
        if not (
            is_same and self.is_replayed_alone and self._readings and self._readings.still_hold()
        ):
            self.recordings.clear()
        del self.recordings[1:]
        self.signature, self._is_rebound = signature, True

    def prepare(self, x: np.ndarray, inputs: Inputs = ()) -> float:
        """Return the record's value at the start, leaving the function's world as it was."""
        result = self._replay(x, inputs)
        if result is None:
            with suppress(Undefined):
                result, sandbox = self._trace(x, inputs)
                sandbox.chance.rewind()
                result = self._off_any_special_case(x, inputs, result)
        if result is None or not math.isfinite(result[0] + result[1].sum()):
            raise Untraceable(f"{definition(self.signature.fun)} has no finite slope at the start")
        return result[0]

    def compiled_recording(self, inputs: Inputs) -> Recording | None:
        """Return the latest recording, with these inputs, if compiled code may replay it."""
        if not (self.recordings and self.is_replayed_alone):
            return None
        recording = self.recordings[0]
        if recording.record.leaves_kernel or recording.record.holds_here_only:
            return None
        if recording.program.kernels is not replayer():  # It is of the other tier.
            return None
        recording.load(inputs)
        return recording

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
                place = definition(self.signature.fun)
                raise Untraceable(f"{place} has many branches that change from point to point")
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
        nearby = point_beside(flat, _NEARBY, self.bounds).view(x.dtype).reshape(x.shape)
        try:
            real = self.real(nearby, inputs)
        except Exception:  # Nobody asked for this point, so the function may refuse it.
            return value
        if math.isfinite(real):
            self.evaluate(nearby, inputs, real=real)
        return value

    def real(self, x: np.ndarray, inputs: Inputs) -> float:
        fun, before, after = self.signature
        self.calls += 1
        value = fun(x.copy(), *before, *[array.copy() for array in inputs], *after)
        if isinstance(value, float):
            return value
        array = np.asarray(np.nan if value is np.ma.masked else value)
        if array.size != 1 or array.dtype.kind not in "biufc":
            raise Untraceable(f"{definition(fun)} does not return one number")
        if abs(array.imag) > 1e-12 * abs(array.real):
            raise Untraceable(f"{definition(fun)} does not return a real number")
        return float(array.real.item())

    def _replay(self, x: np.ndarray, inputs: Inputs) -> tuple[float, Floats] | None:
        forms, x = _forms(x, inputs), x.reshape(-1).view(np.float64)
        if self.recordings and self.recordings[0].program.kernels is not replayer():
            self.recordings.clear()  # They are of the other tier.
        for recording in self.recordings:
            may_hold = recording.forms == forms and not recording.record.holds_here_only
            if may_hold and (result := recording.replay(x, inputs)):
                if recording is not self.recordings[0]:
                    self.recordings.remove(recording)
                    self.recordings.insert(0, recording)
                return result
        return None

    def _trace(self, x: np.ndarray, inputs: Inputs) -> tuple[tuple[float, Floats], Sandbox]:
        """Trace in the cheapest way that works, and replay at the same point."""
        self.traces += 1
        while True:
            record = Record(self._careful, self._thorough, self._is_reused)
            sandbox, failure = (
                Sandbox(record, self._logs, Readings() if self._is_rebound else None),
                None,
            )
            try:
                output = trace(self.signature, x, inputs, sandbox)
                record.finish()
                recording = Recording(record, output, x.nbytes // 8, _forms(x, inputs))
                if result := recording.replay(x.reshape(-1).view(np.float64), inputs):
                    self._keep(recording, sandbox)
                    return result, sandbox
            except (Untraceable, Undefined) as error:
                failure = error
            except MemoryError:
                failure = Untraceable(f"{definition(self.signature.fun)} needs too much memory")
            finally:
                sandbox.close()
            sandbox.chance.rewind()
            if isinstance(failure, Undefined):
                raise failure
            if not self._careful and (failure is None or record.left_domain):
                self._careful = True
            elif failure and not self._thorough and not record.is_hopeless:
                self._thorough = True
            else:
                raise failure or self._disagreement()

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

    def _keep(self, recording: Recording, sandbox: Sandbox) -> None:
        self._has_state |= sandbox.has_changed_state()
        self._tests_equality |= recording.record.tests_equality
        if self._has_state and self._tests_equality:
            raise Untraceable(f"{definition(self.signature.fun)} keeps results from earlier calls")
        self.watched |= self._has_state or recording.record.has_effects or sandbox.tests_identity
        self._readings = sandbox.readings
        self.is_random |= sandbox.chance.is_random
        self.recordings[:_KEPT] = [
            recording,
            *self.recordings[: 0 if self.is_random else _KEPT - 1],
        ]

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

    def _disagreement(self) -> Untraceable:
        place = definition(self.signature.fun)
        return Untraceable(f"{place} gives other values on real arrays than when it is traced")


def _forms(x: np.ndarray, inputs: Inputs) -> list[object]:
    return [(array.shape, array.dtype) for array in (x, *inputs)]


def _is_same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) in (float, int) and old == new)
