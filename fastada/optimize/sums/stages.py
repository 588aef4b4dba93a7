"""Run the solver over growing samples, each starting from the last one's answer and curvature.

Small samples do the travelling and measure the curvature, so the whole table is needed only
for a few Newton-like steps.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from fastada.inputs.arrays import Array, FloatArray, as_reals
from fastada.optimize.interpreted import interpreted_loop
from fastada.optimize.objective import Objective
from fastada.optimize.session import Session
from fastada.optimize.sums import distance
from fastada.optimize.sums.distance import Point, is_parabolic
from fastada.optimize.sums.job import Job, Progress
from fastada.optimize.sums.objectives import SampleObjective, wants_new_batch
from fastada.optimize.sums.sampling import Minibatches, random_signs
from fastada.optimize.undefined import is_undefined
from fastada.solvers.secant import SEARCH
from fastada.solvers.state import LOWER, TRIAL, UPPER, G, X
from fastada.solvers.status import BAD_START, CONVERGED, LIMIT, NOISY, STALLED, STOPPED

_GROWTH = 8
_FEW_CONTRASTS = 32
_MARGIN = 0.6  # The distance is itself an estimate.


def sample_sizes(rows: int, variables: int) -> list[int]:
    sizes = [rows]
    while sizes[-1] // _GROWTH >= max(1000, 30 * variables):
        sizes.append(sizes[-1] // _GROWTH)
    return sizes[::-1]


def begin(job: Job) -> Progress:
    session = job.new_session(job.x0, job.settings.control)
    first = sample_sizes(job.table.rows, as_reals(job.x0).size)[0]
    return Progress(session, first if session.control == "secant" else 0, job.x0)


def _point(session: Session) -> Point:
    return Point(session.work[X].copy(), session.runs["value"][0], session.work[G].copy())


class Stages:
    """Takes `progress` to its end, calling `pause` wherever a run could be taken up again."""

    def __init__(self, job: Job, progress: Progress, pause: Callable[[Progress], None]) -> None:
        self._job, self._progress, self._pause = job, progress, pause
        self._variables = as_reals(job.x0).size
        self._objective = self._objective_for(progress.size or job.table.rows)
        self._iterate = interpreted_loop(Objective(self._evaluate, job.source))

    @cached_property
    def _minibatches(self) -> Minibatches:
        return self._job.minibatches()

    def solve(self, observe: Callable[[Session], bool] | None) -> int:
        """Return the final status."""
        progress = self._progress
        while True:
            status = progress.session.solve(self._loop, observe)
            if status in (LIMIT, STOPPED) or self._is_last(status):
                return status
            self._grow(status == CONVERGED)

    def result(self, status: int) -> OptimizeResult:
        """Return the result, with the value and gradient over all rows."""
        job, session = self._job, self._progress.session
        result = session.result(status)
        result.pop("state", None)
        if session.control != "secant" or status in (LIMIT, STOPPED):
            final = self._measure(result.x if status == CONVERGED else self._progress.reached())
            result.update({name: final[name] for name in ("x", "fun", "jac")})
            result.update({name: result[name] + final[name] for name in ("nfev", "njev")})
        result["passes"] = job.mean.rows_read / job.table.rows
        return result

    def _measure(self, x: Array) -> OptimizeResult:
        job = self._job
        settings = job.secant_settings(control="secant", maxiter=0, maxfun=None)
        session = Session(settings, x, job.bounds, job.source)
        whole = self._objective_for(job.table.rows, spread=False)
        loop = interpreted_loop(Objective(lambda x: self._unpack(whole(x, session)), job.source))
        return session.result(session.solve(loop))

    def _loop(self, session: Session, watch: bool) -> int:
        progress, run = self._progress, session.runs[0]
        if progress.status >= 0:
            return progress.status
        if run["nfev"] >= run["maxfun"] or 0 < run["maxiter"] <= run["nit"]:
            return LIMIT
        iterations = run["nit"]
        status = self._iterate(session, True)
        if session.control == "secant" and run["nit"] > iterations:
            status = self._review(status)
            if run["nit"] == progress.restarted + 1:
                self._equilibrate()
        if status >= 0 and status != LIMIT:
            progress.status = status
        if status not in (BAD_START, NOISY):
            self._pause(progress)
        return status

    def _evaluate(self, x: Array) -> Any:
        progress, session = self._progress, self._progress.session
        if session.control == "secant":
            if progress.previous is None and session.runs["secant"]["phase"][0] == SEARCH:
                progress.previous = _point(session)
            return self._unpack(self._objective(x, session))
        progress.minibatches += wants_new_batch(session.runs[0])
        batch = self._minibatches[progress.minibatches - 1]
        return self._unpack(self._job.mean.over([batch], x, session))

    def _unpack(self, result: FloatArray) -> Any:
        x0 = self._job.x0
        if not self._job.mean.has_gradient:
            return result[0]
        return result[0], result[1:].view(x0.dtype).reshape(x0.shape)

    def _objective_for(self, size: int, spread: bool = True) -> SampleObjective:
        job = self._job
        count = distance.contrasts_needed(self._variables, size // (2 * job.rows_a_call))
        # Where a pass is cheap the solver goes on to its own verdict, which measures curvature.
        costly = size >= max(256 * count, job.table.rows // _GROWTH)
        if not (spread and costly and self._variables <= distance.MAX_VARIABLES):
            count = 0
        sample = job.sample(size)
        return SampleObjective(job.mean, sample, job.rows_a_call, count, job.seed)

    def _review(self, status: int) -> int:
        """Return the status after an iteration, which may have done all that its sample can."""
        progress, session = self._progress, self._progress.session
        run, rows = session.runs[0], self._job.table.rows
        before, now = progress.previous, _point(session)
        progress.previous = now
        if status >= 0 and status != LIMIT:
            return status
        if progress.size == rows:
            # Gradients alone would not show a wrong jac, or a maximum.
            sound = before is not None and is_parabolic(before, now, run["precision"])
            close = sound and self._distance(strict=True) <= _MARGIN * self._job.tol
            return CONVERGED if close else status
        # The sample's own minimum is about the root of the variables from that of all rows.
        if self._distance(strict=False) <= 0.3 * math.sqrt(self._variables):
            return CONVERGED
        ration = 4 * rows // progress.size + self._variables**2  # It may have no minimum.
        return STALLED if run["nit"] - progress.began >= ration else status

    def _distance(self, strict: bool) -> float:
        w, objective = self._progress.session.work, self._objective
        if objective.centre is None or not np.array_equal(objective.centre, w[X]):
            return math.inf
        held = np.where(w[G] > 0.0, w[X] <= w[LOWER], w[X] >= w[UPPER]) | (w[LOWER] == w[UPPER])
        if held.all():
            return math.inf
        return distance.distance(w[G, ~held], objective.contrasts[:, ~held], strict)

    def _equilibrate(self) -> None:
        """Size the variables by their gradients' spread, if too many to probe in turn."""
        job, session = self._job, self._progress.session
        if self._variables <= session.runs["memory"][0] or not job.mean.has_gradient:
            return
        sample = job.sample(sample_sizes(job.table.rows, self._variables)[0])
        signs = random_signs(min(_FEW_CONTRASTS, sample.size // 2), job.seed)
        if signs.size:
            x = session.view(X)
            contrasts = sample.mean_with_contrasts(job.mean, x, session, job.rows_a_call, signs)[1]
            session.rescale(np.linalg.norm(contrasts[:, 1:], axis=0))

    def _is_last(self, status: int) -> bool:
        progress = self._progress
        if progress.size == 0:  # Annealing hands over; the published rule does not.
            return progress.session.control == "fixed" or status != CONVERGED
        # The solver has found `fun` itself to be noisy, and annealed instead.
        noisy = progress.session.control == "anneal"
        return noisy or status == BAD_START or progress.size == self._job.table.rows

    def _grow(self, solved: bool) -> None:
        """Take up the next sample."""
        job, progress, session = self._job, self._progress, self._progress.session
        sizes = sample_sizes(job.table.rows, self._variables)
        progress.size = next(size for size in sizes if size > progress.size)
        progress.began, progress.status, progress.previous = int(session.runs["nit"][0]), -1, None
        self._objective = self._objective_for(progress.size)
        # Without a minimum, as when it is separable, a sample has only led x astray.
        if solved:
            progress.anchor = session.view(X).copy()
        if solved and session.control == "secant":
            session.change_objective()
            session.runs["watch_noise"] = False  # Batches dealt otherwise will round otherwise.
        else:
            self._restart(progress.anchor)
        try:
            first = self._objective(progress.session.view(TRIAL), progress.session)
        except Exception as error:
            if not is_undefined(error):
                raise
            first = np.array([math.nan])
        if np.isfinite(first).all():
            self._objective.expect(first)
        else:  # The new rows rule this point out.
            progress.anchor = job.x0
            self._restart(job.x0)

    def _restart(self, x: Array) -> None:
        progress = self._progress
        progress.session = self._job.new_session(x, "secant", progress.session.runs[0])
        progress.restarted = progress.began
