"""The recordings of one function, and the tracing of new ones."""

import copy
from collections.abc import Sequence
from typing import Any, Generic, Self, TypeVar

import numpy as np

from fastada.inputs.bounds import Box
from fastada.tracing.blame import definition
from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.elementwise.interpreter import Floats
from fastada.tracing.record.record import Record
from fastada.tracing.record.replay import replayer
from fastada.tracing.recording import Recording, Signature, Undefined, trace
from fastada.tracing.sandbox.readings import Readings
from fastada.tracing.sandbox.sandbox import Sandbox

R = TypeVar("R")
Inputs = Sequence[np.ndarray]
_KEPT = 6  # Recordings, for a function that goes back and forth between branches.
NEARBY = 1e-4  # The relative step to the second point of a check.


class Tracer(Generic[R]):
    """Traces again wherever no recording holds. `R` is what a replay gives.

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

    is_scalar: bool
    may_call = True  # As for `Record`.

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

    def copy(self) -> Self:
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

    def call(self, x: np.ndarray, inputs: Inputs) -> Any:
        """Call the real function."""
        fun, before, after = self.signature
        self.calls += 1
        return fun(x.copy(), *before, *[array.copy() for array in inputs], *after)

    def _run(self, recording: Recording, x: Floats, inputs: Inputs) -> R | None:
        raise NotImplementedError

    def _replay(self, x: np.ndarray, inputs: Inputs) -> R | None:
        forms, x = _forms(x, inputs), x.reshape(-1).view(np.float64)
        if self.recordings and self.recordings[0].program.kernels is not replayer():
            self.recordings.clear()  # They are of the other tier.
        for recording in self.recordings:
            may_hold = recording.forms == forms and not recording.record.holds_here_only
            if may_hold and (result := self._run(recording, x, inputs)):
                if recording is not self.recordings[0]:
                    self.recordings.remove(recording)
                    self.recordings.insert(0, recording)
                return result
        return None

    def _trace(self, x: np.ndarray, inputs: Inputs) -> tuple[R, Sandbox]:
        """Trace in the cheapest way that works, and replay at the same point."""
        self.traces += 1
        while True:
            record = Record(self._careful, self._thorough, self._is_reused, self.may_call)
            sandbox, failure = (
                Sandbox(record, self._logs, Readings() if self._is_rebound else None),
                None,
            )
            try:
                output = trace(self.signature, x, inputs, sandbox, self.is_scalar)
                record.finish()
                recording = Recording(record, output, x.nbytes // 8, _forms(x, inputs))
                if result := self._run(recording, x.reshape(-1).view(np.float64), inputs):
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

    def _disagreement(self) -> Untraceable:
        return self.doubt("gives other values on real arrays than when it is traced")

    def doubt(self, deed: str) -> Untraceable:
        return Untraceable(f"{definition(self.signature.fun)} {deed}")


def _forms(x: np.ndarray, inputs: Inputs) -> list[object]:
    return [(array.shape, array.dtype) for array in (x, *inputs)]


def _is_same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) in (float, int) and old == new)
