"""Decide from a survey whether to stop, and why."""

import math

from fastada.solvers.pairs import find_direction
from fastada.solvers.points import keep_trial, place_trial, revisit, set_origin
from fastada.solvers.scales import (
    count_grown,
    count_moving,
    is_negligible,
    value_noise,
    value_scale,
    working_scale,
)
from fastada.solvers.state import EPS, POLISHING, RECHECKING, Run, Work
from fastada.solvers.status import (
    CONVERGED,
    EVALUATE,
    FLAT,
    NOT_FINITE,
    NOT_SMOOTH,
    SEARCH,
    STALLED,
    WRONG_GRADIENT,
)
from fastada.solvers.survey import GAIN_LEFT, adopt_curvatures


def judge(run: Run, w: Work) -> int:
    """End the run, take the survey's Newton step, or look into the objective's noise."""
    if run.complete:
        adopt_curvatures(run, w)
    run.slope, run.length = find_direction(run, w), 1.0
    noise = value_noise(run, run.value)
    fall = run.origin_value - run.value
    gain = max(-0.5 * run.slope + (fall if fall > 10.0 * noise else 0.0), run.gain)
    progress = run.surveyed_value - run.origin_value
    run.surveyed_value, run.surveyed_at, run.least_height = run.value, run.nit, 0.0

    lowered = fall > max(10.0 * noise, run.tol * abs(run.value))
    if _is_trusted(run, gain) and not lowered and is_negligible(run, w, gain, GAIN_LEFT * run.tol):
        if not _is_vanishing(run, w, gain):
            return _settle(run, w)
        run.zero *= 1e-9
    if not run.may_search:
        return SEARCH

    # A wrong gradient can creep downhill for ever.
    run.contradictions = run.contradictions + 1 if run.contradicted and not run.differencing else 0
    advancing = progress > max(10.0 * noise, 1e-10 * working_scale(run)) and run.contradictions < 3
    if advancing and -math.inf < run.slope < 0.0:
        run.strikes = 0
        return SEARCH
    return _after_stall(run, w, gain, noise)


def _is_trusted(run: Run, gain: float) -> bool:
    """Whether the survey's Newton step means what it says."""
    # Noise can shorten that step, so a suspect survey waits until the noise is measured.
    suspect = run.jumpy or (run.differencing and (run.degenerate or run.deep or run.doubted))
    if run.blurred or (suspect and run.strikes == 0 and run.may_search):
        return False
    # At a kink the step is as short as the probes, and differences smooth the kink over.
    if run.differencing:
        return not run.kinked
    return not (run.contradicted or (run.kinked and gain != 0.0))


def _after_stall(run: Run, w: Work, gain: float, noise: float) -> int:
    """The last survey's Newton step led nowhere: the objective's own noise may be the limit."""
    trusted = _is_trusted(run, gain) and (run.measured or not run.differencing)
    run.strikes += 1
    if trusted and (gain <= 10.0 * noise or is_negligible(run, w, gain, 3e-8)):
        return _settle(run, w)
    if run.strikes == 1:
        return revisit(run, w, RECHECKING, -math.inf)
    if run.strikes == 2 and -math.inf < run.slope < 0.0:
        return SEARCH
    solved = _is_zero(run) and not run.contradicted
    return _conclude(run, w, CONVERGED if solved else _diagnose(run))


def _is_vanishing(run: Run, w: Work, gain: float) -> bool:
    """Whether the value still falls with some variables that only look like zero.

    In ``a * exp(k * t)`` with k too large, the right a is far below any share of its start.
    """
    if not run.complete or gain <= max(run.tol * value_scale(run), 1e-12 * run.stiffness):
        return False
    return count_moving(w, run.tol**0.5, 0.0, 0.0) > 0.0 and count_grown(w, 1e-3, 0.0, 0.0) > 0.0


def _settle(run: Run, w: Work) -> int:
    zero = _is_zero(run)
    scale = max(abs(run.value), 1e-9 * (run.first_value - run.value), run.stiffness)
    if run.noise > 1e-4 * scale and not zero:
        return _conclude(run, w, STALLED)
    # A curved valley that leads to infinity flattens out until it passes for a minimum.
    runaway = run.degenerate and not run.met_level and count_grown(w, 1e5, 0.0, 1e5) > 0.0
    if not run.responded or run.one_sided or runaway:
        return _conclude(run, w, CONVERGED if zero and run.responded else FLAT)
    run.trials = 0
    return _polish(run, w) if run.complete and run.may_search else CONVERGED


def _conclude(run: Run, w: Work, verdict: int) -> int:
    """End at a doubtful point, unless it was noise: one of few outcomes can repeat by chance."""
    if not run.watch_noise:
        return verdict
    run.verdict, run.rechecks = verdict, 40
    return revisit(run, w, RECHECKING, -math.inf)


def _is_zero(run: Run) -> bool:
    """Whether the value is zero, against both its start and what x can resolve."""
    return abs(run.value) <= min(1e-14 * run.stiffness, 1e-20 * (run.first_value - run.value))


def _polish(run: Run, w: Work) -> int:
    """Take the Newton step that a complete survey leaves, for the digits that it adds."""
    set_origin(run, w)
    if count_moving(w, 1e-2, 1e-2, run.unit) > 0.0 or place_trial(w, run.bounded, 1.0)[0] == 0.0:
        return CONVERGED
    run.phase, run.ceiling = POLISHING, run.value
    return EVALUATE


def continue_polish(run: Run, w: Work, value: float) -> int:
    if value > run.value:
        return CONVERGED
    keep_trial(run, w, value)
    run.trials += 1
    # A minimum that is tiny but not zero needs more steps than x alone shows.
    gain = -0.5 * find_direction(run, w)
    unfinished = gain > max(1e-6 * abs(value), 10.0 * EPS * EPS * run.stiffness)
    paying = run.origin_value - value > 0.02 * abs(value)
    return _polish(run, w) if unfinished and paying and run.trials < 12 else CONVERGED


def _diagnose(run: Run) -> int:
    if run.contradicted and not run.differencing:
        return WRONG_GRADIENT
    if run.met_nonfinite:
        return NOT_FINITE
    return NOT_SMOOTH if run.kinked else STALLED
