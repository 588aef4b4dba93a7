"""When a curve's fit searches for a start, and which answer it then gives."""

from fastada.fitting.data.parameters import Model
from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.called import BadStart
from fastada.fitting.objectives.traced import SMALL
from fastada.fitting.problem import Fit, Problem
from fastada.fitting.starts.natural import natural
from fastada.fitting.starts.sample import CERTAIN
from fastada.fitting.starts.search import DOUBT, SIMPLE, TIE, Best, descend, search
from fastada.fitting.starts.squares import Squares
from fastada.solvers.status import CONVERGED, LIMIT, NOT_SMOOTH


def best_fit(problem: Problem, jac: Model | None) -> Fit:
    """Fit from p0, and search if that fails. Without one, search unless ones are good enough."""
    if problem.parameters.is_default:
        return _without_start(problem, jac)
    first = problem.fit(jac)
    status = first.found.status
    if _is_clear(first) or status == NOT_SMOOTH or (status == LIMIT and problem.options.maxfev):
        return first
    land = Squares(problem, jac, first)
    if land.is_explained(first.found.x, CERTAIN) or not land.nonlinear:
        return first
    second = _refit(problem, jac, land, search(land, descend(land, land.start, Best())))
    return _better(land, first, second, DOUBT)._replace(searched=True)


def _without_start(problem: Problem, jac: Model | None) -> Fit:
    is_small = problem.points.count <= SMALL
    first = _fit_from(problem, jac, None, perseveres=False) if is_small else None
    land = Squares(problem, jac, first)
    is_explained = first and _is_clear(first) and land.is_explained(first.found.x)
    if first and is_explained and (not land.formula or len(land.nonlinear) <= SIMPLE):
        return _with_natural_signs(problem, jac, land, first)
    if first and not land.nonlinear:
        return first if _is_clear(first) else problem.fit(jac)
    if first and land.is_whole:
        best = Best(first.found, land.score(first.found), bool(is_explained), land.start)
    else:
        best = descend(land, land.start, Best())
    searched = not best.is_sure or len(land.nonlinear) > SIMPLE
    best = search(land, best) if searched else best
    second = _refit(problem, jac, land, best, searched)
    if second and _is_clear(second) and (best.is_sure or not is_small):
        if not (first and first.found.status == CONVERGED):
            return second._replace(searched=searched)
    elif not (first and _is_clear(first)):
        first = _fit_from(problem, jac, None) if second else problem.fit(jac)
    chosen = _better(land, first, second, TIE)
    chosen = (
        _with_natural_signs(problem, jac, land, chosen)
        if chosen is first or not _is_clear(chosen)
        else chosen
    )
    return chosen._replace(searched=searched)


def _is_clear(fit: Fit) -> bool:
    return fit.found.status == CONVERGED and fit.found.is_clear


def _fit_from(
    problem: Problem, jac: Model | None, start: Floats | None, perseveres: bool = True
) -> Fit | None:
    """Fit all the data, by default from the problem's own start. None if the start is invalid."""
    parameters, options = problem.parameters, problem.options
    if start is not None:
        problem.parameters = parameters._replace(start=parameters.with_free(start))
    problem.options = options._replace(perseveres=perseveres)
    try:
        return problem.fit(jac)
    except BadStart:
        return None
    finally:
        problem.parameters, problem.options = parameters, options


def _refit(
    problem: Problem, jac: Model | None, land: Squares, best: Best, may_reorder: bool = True
) -> Fit | None:
    if not best.found:
        return None
    start = best.found.x if best.found.is_clear else best.origin
    return _fit_from(problem, jac, natural(land, start, may_reorder))


def _with_natural_signs(problem: Problem, jac: Model | None, land: Squares, fit: Fit) -> Fit:
    x = fit.found.x
    if fit.found.status != CONVERGED or min(x.tolist()) >= 0:
        return fit
    mirrored = natural(land, x, may_reorder=False)
    other = None if mirrored is x else _fit_from(problem, jac, mirrored)
    return other if other and other.found.status == CONVERGED else fit


def _better(land: Squares, first: Fit | None, second: Fit | None, margin: float) -> Fit:
    """The second must gain `margin`. If it failed, it still exposes a degenerate first."""
    if not (first and second):
        only = first or second
        assert only
        return only
    gain = land.misfit(first.found, land.x.count) - land.misfit(second.found, land.x.count)
    if second.found.status != CONVERGED:
        is_exposed = first.found.status == CONVERGED and not first.found.is_clear
        return second if is_exposed and gain > 2 * DOUBT else first
    is_rescue = first.found.status != CONVERGED and second.found.is_clear
    return second if gain > (-DOUBT if is_rescue else margin) else first
