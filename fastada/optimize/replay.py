"""Drive the solver with a recording, without returning to Python."""

from collections.abc import Sequence

from fastada.backends.entries import MATRIX, Array, Entry, entry
from fastada.backends.python.intrinsics import call_at
from fastada.backends.tiers import tiered
from fastada.solvers.machine import RUN, Machine
from fastada.solvers.state import LOWER, TRIAL, TRIAL_G, UPPER, Work
from fastada.solvers.status import EVALUATE, ITERATED
from fastada.tracing.record.replay import FRAME, Frame, replayer
from fastada.tracing.recording import FIRST, Recording

#: A guard failed at the trial, so the caller must evaluate there.
UNCOVERED = -4
#: The addresses of the solver, of the forward and reverse passes, and of `nudge` if the record has
#: kinks. Then that of its value.
Links = tuple[int, int, int, int, int]
LINKS = (int,) * 5


def links(solver: int, recording: Recording) -> Links:
    forward, reverse, _, nudge, _ = recording.program.kernels
    return (
        solver,
        forward.address,
        reverse.address,
        nudge.address * recording.has_kinks,
        recording.output,
    )


@tiered
def driver() -> Entry:
    replayer()  # So that one recipe builds all that a traced run needs.
    return entry(drive, (LINKS, FRAME, Array(RUN, 1), MATRIX, int))


def drive(linked: Links, frame: Frame, runs: Sequence[Machine], w: Work, budget: int) -> int:
    """Evaluate up to `budget` times. Return a status, UNCOVERED, or EVALUATE if there is more."""
    solver, forward, reverse, nudge, output = linked
    steps, values, adjoints = len(frame[0]), frame[3], frame[4]
    for _ in range(budget):
        for i in range(w.shape[1]):
            values[FIRST + i], adjoints[FIRST + i] = w[TRIAL, i], 0.0
        if call_at(forward, (frame, 0)) < steps:
            return UNCOVERED
        value = values[output]
        is_nudged = nudge and call_at(nudge, (w[TRIAL], w[LOWER], w[UPPER], values[FIRST:]))
        if is_nudged and call_at(forward, (frame, 0)) < steps:
            return UNCOVERED
        adjoints[output] = 1.0
        call_at(reverse, (frame, steps - 1))
        for i in range(w.shape[1]):
            w[TRIAL_G, i] = adjoints[FIRST + i]
        status = call_at(solver, (runs, w, value))
        if status != EVALUATE and status != ITERATED:
            return status
    return EVALUATE
