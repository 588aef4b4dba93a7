"""When a curve's fit searches for a start, and which answer it then gives."""

from typing import NamedTuple

from fastada.fitting.data.parameters import Model
from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.called import BadStart
from fastada.fitting.objectives.traced import SMALL
from fastada.fitting.problem import Fit, Problem
from fastada.fitting.starts.natural import natural
from fastada.fitting.starts.sample import CERTAIN
from fastada.fitting.starts.search import DOUBT, MAX_SEARCHED, SIMPLE, TIE, Best, descend, search
from fastada.fitting.starts.squares import Squares
from fastada.solvers.status import CONVERGED, LIMIT, NOT_SMOOTH

_SHORT_PATIENCE = 4  # Rounds.


def best_fit(problem: Problem, jac: Model | None) -> Fit:
    """Fit from p0, and search if that fails. Without one, search unless ones are good enough."""
    parameters = problem.parameters
    if len(parameters.free) > MAX_SEARCHED:
        return problem.fit(jac)
    if parameters.named:
        problem.parameters = parameters.holding_named()
        others = _Fits(problem, jac).without_start().found.x
        start = problem.parameters.with_free(others)
        problem.parameters = parameters._replace(start=start, is_default=False, named=())
        return best_fit(problem, jac)._replace(searched=True)
    if parameters.is_default:
        return _Fits(problem, jac).without_start()
    first = problem.fit(jac)
    status = first.found.status
    is_local = _is_clear(first) and not first.search.has_wandered
    if is_local or status == NOT_SMOOTH or (status == LIMIT and problem.options.maxfev):
        return first
    return _Fits(problem, jac).rescued(first)


class _Fits(NamedTuple):
    """Fits to all of a problem's data."""

    problem: Problem
    jac: Model | None

    def rescued(self, first: Fit) -> Fit:
        """Leave the neighbourhood of p0 only for a clear gain."""
        land = Squares(*self, first)
        if land.is_explained(first.found.x, CERTAIN) or not land.nonlinear:
            return first
        return self._second_opinion(land, first, land.start, DOUBT)

    def without_start(self) -> Fit:
        # On large data even one descent from ones is worth trying on a sample first.
        first = self._from(None, perseveres=False) if self.problem.points.count <= SMALL else None
        try:
            land = Squares(*self, first)
        except ValueError:  # The fit names the fault in the data, by its place among them all.
            return self.problem.fit(self.jac)
        fit = self._searched(land, first)
        if land.is_whole or not land.nonlinear or not land.is_explained(fit.found.x, CERTAIN):
            return fit
        # The sample may have missed a narrow feature.
        land = Squares(*self, fit, SMALL)
        if land.is_explained(fit.found.x, CERTAIN) and not land.is_faint(fit.found.x):
            return fit
        return self._second_opinion(land, fit, fit.found.x, TIE)

    def _second_opinion(self, land: Squares, first: Fit, start: Floats, margin: float) -> Fit:
        land.patience = _SHORT_PATIENCE
        second = self._finish(land, search(land, descend(land, start, Best())))
        return _better(land, first, second, margin)._replace(searched=True)

    def _searched(self, land: Squares, first: Fit | None) -> Fit:
        if first and land.formula and not land.nonlinear and _is_clear(first):
            return first
        if first and land.is_whole:
            is_sure = _is_clear(first) and land.is_explained(first.found.x)
            if is_sure and (not land.formula or len(land.nonlinear) <= SIMPLE):
                return self._with_natural_signs(land, first)
            best = Best(first.found, land.score(first.found), is_sure, land.start)
        else:
            best = descend(land, land.start, Best())
        if first and not land.nonlinear:
            return first if _is_clear(first) else self.problem.fit(self.jac)
        searched = not best.is_sure or len(land.nonlinear) > SIMPLE
        best = search(land, best) if searched else best
        is_from_ones = best.origin is land.start
        if is_from_ones and first and _is_clear(first):
            return self._with_natural_signs(land, first)._replace(searched=searched)
        second = self._finish(land, best, may_reorder=not is_from_ones)
        is_done = second and _is_clear(second) and (best.is_sure or not land.is_whole)
        if not (is_done or (first and _is_clear(first))):  # See where ones lead, with patience.
            first = self._from(None) if second else self.problem.fit(self.jac)
        chosen = _better(land, first, second, TIE)
        if chosen is first or not _is_clear(chosen):
            chosen = self._with_natural_signs(land, chosen)
        return chosen._replace(searched=searched)

    def _finish(self, land: Squares, best: Best, may_reorder: bool = True) -> Fit | None:
        if not best.found:
            return None
        # Begun from the far end of a valley, a fit could not tell that it had run away.
        start = best.found.x if best.found.is_clear else best.origin
        return self._from(natural(land, start, may_reorder))

    def _with_natural_signs(self, land: Squares, fit: Fit) -> Fit:
        x = fit.found.x
        if fit.found.status != CONVERGED or min(x.tolist()) >= 0:
            return fit
        mirrored = natural(land, x, may_reorder=False)
        other = None if mirrored is x else self._from(mirrored)
        is_sound = other and other.found.status == CONVERGED
        return _better(land, other, fit, TIE) if is_sound else fit

    def _from(self, start: Floats | None, perseveres: bool = True) -> Fit | None:
        """Fit from `start`, or from the problem's own. Return None if no fit can begin there."""
        problem = self.problem
        parameters, options = problem.parameters, problem.options
        if start is not None:
            problem.parameters = parameters._replace(start=parameters.with_free(start))
        problem.options = options._replace(perseveres=perseveres)
        try:
            return problem.fit(self.jac)
        except BadStart:
            return None
        finally:
            problem.parameters, problem.options = parameters, options


def _is_clear(fit: Fit) -> bool:
    return fit.found.status == CONVERGED and fit.found.is_clear


def _better(land: Squares, first: Fit | None, second: Fit | None, margin: float) -> Fit:
    """The second must gain `margin`. If it failed, it can still expose a degenerate first."""
    if not (first and second):
        only = first or second
        assert only
        return only
    gain = land.misfit(first.found, land.x.count) - land.misfit(second.found, land.x.count)
    if second.found.status != CONVERGED:
        is_degenerate = first.found.status == CONVERGED and not first.found.is_clear
        return second if is_degenerate and gain > 2 * DOUBT else first
    is_rescue = first.found.status != CONVERGED and second.found.is_clear
    return second if gain > (-DOUBT if is_rescue else margin) else first
