"""`curve_fit`, with the contract of SciPy's."""

from __future__ import annotations  # Keeps `help` from spelling out ArrayLike.

import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeWarning

from fastada.fitting.data.forms import Form, as_series
from fastada.fitting.data.named import read_named
from fastada.fitting.data.parameters import Model
from fastada.fitting.messages import MESSAGES
from fastada.fitting.objectives.losses import LOSSES, POISSON
from fastada.fitting.options import Options, read_options
from fastada.fitting.problem import Fit, Problem
from fastada.fitting.search.kernels import fit_tier
from fastada.fitting.starts.curve import best_fit
from fastada.inputs.bounds import UNBOUNDED
from fastada.inputs.kinds import LAZY, is_lazy
from fastada.solvers.status import CONVERGED

T = TypeVar("T")


def curve_fit(
    f: Model,
    xdata: Any,
    ydata: ArrayLike,
    p0: ArrayLike | Mapping[str, float] | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = UNBOUNDED,
    method: Any = None,
    jac: Model | str | None = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    fixed: Any = None,
    loss: str = "linear",
    f_scale: float = 1.0,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Fit ``f(xdata, *params)`` to `ydata`, as `scipy.optimize.curve_fit` does.

    A NumPy model is traced, which gives exact derivatives, and if it is elementwise, fused passes
    over the data. Any other model is differenced.

    Parameters
    ----------
    f : callable
        The model, ``f(xdata, *params)``.
    xdata : array_like or object
        Usually of shape (m,) or (k, m). Any other object is passed to `f` as it is.
    ydata : array_like of shape (m,)
        Points that are masked here, in `xdata` or in `sigma` are left out. It may be complex, or
        have the shape of a grid in `xdata`, as from `np.meshgrid`.
    p0 : array_like or dict, optional
        The start. Without one, the parameters are counted from the signature of `f`, and a start
        is found from the data. A search also follows a descent from `p0` that fails.
    sigma : scalar, array of shape (m,) or (m, m), optional
        The standard deviations of `ydata`, or its covariance matrix.
    absolute_sigma : bool
        Whether to take `sigma` as it is, or scale it to match the residuals.
    check_finite : bool, optional
        Has no effect: the data are always checked, within the first pass.
    bounds : (lower, upper), `scipy.optimize.Bounds` or dict
        Each side is a number, or one for each parameter. A dict has a pair for any of the names.
        Equal bounds fix a parameter.
    method : str, optional
        The rule whose rate sets the damping: "adadelta" (the default), "rmsprop",
        "centered-rmsprop", "adagrad" or "adam". SciPy's "lm", "trf" and "dogbox" mean the default.
    jac : callable, optional
        ``jac(xdata, *params)``, of shape (m, p). It is used in place of tracing.
    full_output : bool
        Whether to return `infodict`, `mesg` and `ier` too.
    nan_policy : {None, "raise", "omit"}
        "omit" leaves out the points where `xdata` or `ydata` is NaN.
    fixed : sequence, optional
        The parameters that keep their value in `p0`: names, indices, or a flag for each.
    loss : {"linear", "poisson", "soft_l1", "huber", "cauchy", "arctan"}
        Least squares; the likelihood of counts; or one of SciPy's robust losses.
    f_scale : float
        The residual, in units of `sigma`, at which a robust loss begins to soften.
    **kwargs
        `maxfev` or `max_nfev` limits the evaluations, each with its derivatives. `ftol`,
        `epsfcn`, `diff_step` and `col_deriv` are as in SciPy. Its other solver options are
        accepted, and have no effect.

    Returns
    -------
    popt : ndarray of shape (p,)
    pcov : ndarray of shape (p, p)
        A fixed parameter has zero variance, and one that the data do not determine has infinite.
    infodict : dict
        With `full_output`: "nfev", "nit", "fvec" (the weighted residuals), "cost", "fjac",
        "ipvt" and "qtf" (the Jacobian's QR factors, without pivoting), "at_bound"
        (a flag for each parameter), "derivatives" ("traced", "jac" or "differences"),
        "reason" (why the model was not traced, or None) and "searched" (whether other starts
        were tried; "nfev" and "nit" then count only the fit from the one that was chosen).
    mesg : str
    ier : int
        1, for success.

    Raises
    ------
    ValueError
        If the data are not finite or do not match, or the model is not finite at `p0`.
    RuntimeError
        If no minimum is found.

    Warns
    -----
    OptimizeWarning
        If some variance is infinite.

    Examples
    --------
    >>> import numpy as np, fastada
    >>> x = np.linspace(0, 4, 50)
    >>> y = 2.5 * np.exp(-1.3 * x) + np.random.default_rng(0).normal(0, 0.01, 50)
    >>> popt, pcov = fastada.curve_fit(lambda x, a, k: a * np.exp(-k * x), x, y)
    >>> popt.round(1), np.sqrt(np.diag(pcov)).round(2)
    (array([2.5, 1.3]), array([0.01, 0.  ]))
    """
    form, options = Form(f, xdata, ydata, sigma), read_options(method, loss, f_scale, kwargs)
    conclude = partial(_as_in_scipy, full_output)
    answer = solve_curve(
        conclude, form, p0, absolute_sigma, bounds, method, jac, nan_policy, fixed, options
    )
    if math.inf in (variances := answer[1].diagonal()).tolist():
        undetermined = np.flatnonzero(np.isinf(variances)).tolist()
        message = "Covariance of the parameters could not be estimated for those at"
        warnings.warn(f"{message} {undetermined}", OptimizeWarning, stacklevel=2)
    return answer


def _as_in_scipy(full_output: bool, problem: Problem, fit: Fit) -> tuple[Any, ...]:
    if fit.found.status != CONVERGED:
        raise RuntimeError(f"Optimal parameters not found: {MESSAGES[fit.found.status]}")
    popt, pcov = problem.parameters.with_free(fit.found.x), problem.covariance(fit)
    if not full_output:
        return popt, pcov
    return popt, pcov, problem.information(fit), MESSAGES[CONVERGED], 1


def solve_curve(
    conclude: Callable[[Problem, Fit], T],
    form: Form,
    p0: Any,
    absolute_sigma: bool,
    bounds: Any,
    method: object,
    jac: Model | str | None,
    nan_policy: str | None,
    fixed: Any,
    options: Options,
) -> T:
    """Pose and solve the problem of `curve_fit` or `fit`, and `conclude` in the same tier."""
    parameters = read_named(form.f, p0, bounds, fixed)
    if not (jac is None or callable(jac) or jac in ("2-point", "3-point", "cs")):
        raise ValueError(f"jac must be callable, '2-point', '3-point' or 'cs', got {jac!r}")
    if options.loss.kind == POISSON and form.sigma is not None:
        raise ValueError("a Poisson loss takes its variance from the model: leave sigma out")
    series = as_series(form, LOSSES[options.loss.kind], is_stack=False)
    if series is not form and callable(jac):
        raise ValueError("with jac, ydata must be real and one-dimensional")
    given = series.xdata, series.ydata, series.sigma, nan_policy
    problem = _kind_of_problem(given)(series.f, given, parameters, options, absolute_sigma)
    problem.require_enough_points(method)

    def solve() -> T:
        with np.errstate(all="ignore"):  # Trials may overflow: the solver steps back from them.
            return conclude(problem, best_fit(problem, jac if callable(jac) else None))

    return fit_tier(problem.points, len(parameters.free), options.method).run(solve)


def _kind_of_problem(given: tuple[Any, ...]) -> Callable[..., Problem]:
    if is_lazy(given[0]) or is_lazy(given[1]) or (given[2] is not None and is_lazy(given[2])):
        return LAZY.form_of(Problem)
    return Problem
