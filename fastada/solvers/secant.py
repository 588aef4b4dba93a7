"""The "secant" control: limited-memory BFGS steps from the rule's rates."""

import math

from fastada.backends.vectors import lanes, summing_op
from fastada.solvers.balance import begin_balance, continue_balance
from fastada.solvers.held import judge_held
from fastada.solvers.linesearch import begin_search, continue_search
from fastada.solvers.noise import answers_differently, begin_sampling, continue_sampling
from fastada.solvers.pairs import find_direction, learn_from_step, reset_rates, update_face
from fastada.solvers.points import fill_row, keep_trial, revisit
from fastada.solvers.probe import continue_probe
from fastada.solvers.scales import count_grown, guess_sizes, is_negligible
from fastada.solvers.state import (
    BALANCING,
    DIRECTION,
    FREE,
    POLISHING,
    PROBING,
    RECHECKING,
    REFRESHING,
    RELEASING,
    SAMPLING_NOISE,
    SEARCHING,
    SIZE,
    STARTING,
    Run,
    Work,
)
from fastada.solvers.status import (
    EVALUATE,
    JUDGE,
    NOISY,
    PLAN,
    REVIEW,
    SEARCH,
    STEPPED,
    SURVEY,
    UNBOUNDED,
)
from fastada.solvers.survey import next_probe, prepare_survey
from fastada.solvers.verdict import continue_polish, judge


def secant(run: Run, w: Work, value: float) -> int:
    """Take the value and gradient at the trial; return a request or a final status."""
    return carry_out(run, w, receive(run, w, value))


def carry_out(run: Run, w: Work, action: int) -> int:
    """Do what can be done without another evaluation."""
    while action <= PLAN:
        if action == STEPPED:
            run.nit += 1
            run.met_nonfinite = False
            if run.bounded:
                update_face(run, w)
            learn_from_step(run, w)
            action = _plan(run, w)
        elif action == PLAN:
            action = _plan(run, w)
        elif action == REVIEW:
            action = _review(run, w)
        elif action == SURVEY:
            action = next_probe(run, w)
        elif action == JUDGE:
            action = judge(run, w)
        elif run.may_search:
            action = begin_search(run, w)
        else:
            break
    return action


def receive(run: Run, w: Work, value: float) -> int:
    """Hand an evaluation to the part that asked for it."""
    if run.phase == SEARCHING:
        return continue_search(run, w, value)
    if run.phase == PROBING:
        action = continue_probe(run, w, value)
        odd = run.degenerate or run.deep or run.jumpy or run.contradicted or run.trials > 4
        return _start_over(run, w) if run.brief and odd else action
    if run.phase == POLISHING:
        return continue_polish(run, w, value)
    if run.phase == STARTING:
        start_secant(run, w)
        return PLAN
    if run.phase == BALANCING:
        if not continue_balance(run, w):
            return EVALUATE
        run.surveyed_at = run.nit
        return PLAN if run.due and run.rounds == 0 else SURVEY
    if run.phase == RECHECKING:
        if run.watch_noise and answers_differently(run, w, value):
            return NOISY
        if run.rechecks == 0:
            return begin_sampling(run, w)
        run.rechecks -= 1
        return EVALUATE if run.rechecks else run.verdict
    if run.phase == RELEASING:
        return judge_held(run, w, value)
    if run.phase == SAMPLING_NOISE:
        if not continue_sampling(run, w, value):
            return EVALUATE
        run.measured, run.lenient = True, run.deep and not run.contradicted
        return revisit(run, w, REFRESHING, math.inf) if run.differencing else REVIEW
    if math.isfinite(value):
        keep_trial(run, w, value)
    return PLAN if run.may_search and run.strikes == 0 else REVIEW


def _start_over(run: Run, w: Work) -> int:
    """Give up a brief survey for a careful one."""
    run.brief = False
    if run.axis > 0 or run.due or not run.may_search:
        return revisit(run, w, REFRESHING, math.inf)
    # The careful one would not be trusted until the noise is measured, which costs far less.
    run.strikes = 1
    return revisit(run, w, RECHECKING, -math.inf)


def start_secant(run: Run, w: Work) -> None:
    guess_sizes(run, w)
    reset_rates(w)
    fill_row(w, FREE, 1.0)
    run.gamma, run.zero, run.pairs = 1.0, 1.0, 0
    run.surveyed_value = math.inf
    update_face(run, w)


def _plan(run: Run, w: Work) -> int:
    run.slope, run.length, run.due = find_direction(run, w), 1.0, False
    run.least_height = 0.0
    if run.nit % 4 == 0 and count_grown(w, 1e60, 1.0, 1e60) > 0.0:
        return UNBOUNDED
    if not -math.inf < run.slope < 0.0:
        return REVIEW
    if run.pairs == 0:
        # Move by the variables' size at most, and no further than a minimum of zero can be.
        longest = 1.0 / math.sqrt(_sized_square(w))
        to_zero = 2.0 * abs(run.value) / -run.slope
        run.length = max(min(longest, to_zero), 1e-6 * longest) if to_zero else longest
        return SEARCH
    # The matrix tends to underestimate the gain, and forward differences lack the last digits.
    coarse = run.differencing and not run.central
    if is_negligible(run, w, -0.5 * run.slope, max(0.01 * run.tol, 1e-8 if coarse else 0.0)):
        run.least_height = -100.0 * run.slope  # The probes must reach past the minimum.
        return REVIEW
    # A long run may be badly scaled, which a survey finds out.
    size = w.shape[1]
    period = 30 + 2 * size if size <= run.memory else max(30, run.nit // 3)
    run.due = run.nit - run.surveyed_at >= period
    return REVIEW if run.due else SEARCH


@summing_op
def _sized_square(w: Work) -> float:
    total = 0.0
    for i in lanes(w):
        total += (w[DIRECTION, i] / w[SIZE, i]) ** 2
    return total


def _review(run: Run, w: Work) -> int:
    if run.differencing and not run.central:
        run.central = run.brief = True
        return revisit(run, w, REFRESHING, math.inf)
    return SURVEY if prepare_survey(run, w) else begin_balance(run, w)
