"""`FitResult`."""

from __future__ import annotations  # Keeps `help` from spelling out ArrayLike.

import copy
import math
import operator
import pickle
from collections.abc import Callable, ValuesView
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from fastada.fitting.data.parameters import Parameters
from fastada.fitting.data.points import Floats
from fastada.fitting.messages import MESSAGES
from fastada.fitting.result import bands, profile
from fastada.fitting.result.solution import CHANGED, ONE_SIGMA, Solution
from fastada.fitting.result.table import Table, table_of
from fastada.inputs.kinds import LAZY
from fastada.solvers.status import CONVERGED

NOISY = "The model has noise of its own, so these errors are good to about 30%."
_NOT_KEPT = (
    "this result was pickled without its model or its data. They are kept if the model can be "
    "imported, as a lambda cannot, and the data are in memory and not large: fit again"
)


class _Values(dict[str, float]):
    """The values by name. A result is a dict too, so calling this does what `dict.values` does."""

    result: FitResult

    def __call__(self) -> ValuesView[Any]:
        return dict.values(self.result)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class FitResult(OptimizeResult):
    """The result of `fit` or `fit_likelihood`. It prints as a table.

    Attributes
    ----------
    names, x, stderr, cov
        The parameters in their order, with their standard errors and covariance.
    success, status, message
        If the fit failed, the errors are NaN.
    fixed, at_bound, bounds
        A flag for each parameter, twice; and the arrays (lower, upper).
    notes : list of str
        What else to know about the errors.
    fun
        The cost: half of chi-square, a robust loss, or the negative log-likelihood.
    points, dof
        The points or events that count; and those less the parameters that they determine.
    chi2, reduced_chi2, r_squared, residuals
        None for a likelihood. The residuals are ``(ydata - model) / sigma``.
    aic, bic
        None for a robust loss or weighted events, which have no likelihood.
    nfev, nit, derivatives, reason, searched
        As in `curve_fit`'s `infodict`.
    curvature
        For a likelihood, "hessian"; or "scores" if that is singular or misses a kink, and the
        errors come from the products of the events' gradients instead.
    """

    __module__ = "fastada"  # Pickles name it so, wherever it is defined.

    # Attributes that are not items: the fit itself; and a call that repeats it, or its pickle.
    _solution: Solution | None = None
    _refit: Callable[..., FitResult] | bytes | None = None

    @property
    def values(self) -> _Values:
        """A dict of the parameters, by name."""
        values = _Values(zip(self.names, self.x.tolist(), strict=True))
        values.result = self
        return values

    @property
    def errors(self) -> dict[str, float]:
        """A dict of the standard errors, by name."""
        return dict(zip(self.names, self.stderr.tolist(), strict=True))

    @property
    def correlation(self) -> Floats:
        """The correlation matrix. It is NaN for a parameter that is fixed or undetermined."""
        errors = np.where((self.stderr > 0) & (self.stderr < math.inf), self.stderr, math.nan)
        return np.clip(self.cov / errors / errors[:, None], -1, 1)

    @property
    def cautions(self) -> dict[str, str]:
        """A dict of the parameters whose errors should not be trusted, with the reasons."""
        rooms = np.minimum(self.x - self.bounds[0], self.bounds[1] - self.x)
        reasons = np.select(
            [
                self.fixed,
                np.isnan(self.stderr),
                np.isinf(self.stderr),
                self.at_bound,
                rooms < self.stderr,
            ],
            [
                "",
                "not fitted",
                "undetermined",
                "at a bound: use interval()",
                "near a bound: use interval()",
            ],
            "",
        )
        return {name: why for name, why in zip(self.names, reasons.tolist(), strict=True) if why}

    def interval(self, name: str | int, level: float = ONE_SIGMA) -> tuple[float, float]:
        """Return a parameter's profile-likelihood interval, as Minos finds it.

        Parameters
        ----------
        name : str or int
            The parameter, or its index.
        level : float
            The probability that the interval holds the truth: by default, one standard deviation.

        Returns
        -------
        lower, upper : float
            A side that the data leave open ends at the bound, or at infinity.
        """
        if isinstance(name, str) and name not in self.names:
            raise KeyError(f"{name!r} is not among the parameters, {list(self.names)}")
        i = self.names.index(name) if isinstance(name, str) else operator.index(name)
        if self.fixed[i]:
            raise ValueError(f"{self.names[i]!r} is fixed, so it has no interval")
        return profile.interval(solution_of(self), int(np.count_nonzero(~self.fixed[:i])), level)

    def predict(self, x: Any = None) -> bands.Values:
        """Return the fitted curve at `x`, or at the data. For a likelihood, that is the density."""
        return bands.predict(solution_of(self, may_have_failed=True), x)

    def band(
        self,
        x: Any = None,
        level: float = ONE_SIGMA,
        *,
        prediction: bool = False,
        sigma: ArrayLike | None = None,
    ) -> tuple[bands.Values, bands.Values]:
        """Return the confidence band of the curve, which holds at each `x` by itself.

        Parameters
        ----------
        x : array_like, optional
            As the model takes it. By default, that of the data.
        level : float
            The probability that the band holds the truth: by default, one standard deviation.
        prediction : bool
            Whether the band is for a new measurement, and so includes its scatter.
        sigma : array_like, optional
            The `sigma` of that measurement. It is needed if the fit's varied from point to point.

        Returns
        -------
        lower, upper : ndarray
        """
        return bands.band(solution_of(self), x, level, prediction, sigma)

    def _table(self) -> Table:
        return table_of(self, self.correlation, self.cautions)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def __dir__(self) -> list[str]:
        return [*self, *(name for name in vars(FitResult) if name[0] != "_")]

    def __copy__(self) -> FitResult:
        return _with(FitResult(self), **vars(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> FitResult:
        return _with(FitResult(copy.deepcopy(dict(self), memo)), **vars(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """Keep the model in a pickle of its own, so that the numbers open without it."""
        refit = self._refit if isinstance(self._refit, bytes) else None
        if callable(self._refit):
            with suppress(Exception):
                refit = pickle.dumps(self._refit)
        # Residuals that are yet to be computed hold the model too.
        items = {key: None if LAZY.holds(item) else item for key, item in self.items()}
        return FitResult, (items,), {"_refit": refit}


def _with(result: FitResult, **attributes: object) -> FitResult:
    result.__dict__.update(attributes)
    return result


def new_result(names: list[str], status: int, solution: Solution, **fields: object) -> FitResult:
    """Return the result at a solution. `fields` are those that differ between kinds of fit."""
    parameters, x = solution.parameters, solution.found.x
    covariance = parameters.covariance(solution.covariance.copy())
    fixed = np.ones(len(names), bool)
    fixed[parameters.free] = False
    result = FitResult(
        message=MESSAGES[status],
        success=status == CONVERGED,
        status=status,
        names=tuple(names),
        x=parameters.with_free(x),
        stderr=np.sqrt(covariance.diagonal()),
        cov=covariance,
        fixed=fixed,
        at_bound=parameters.at_bound(x),
        bounds=_sides(parameters),
        **fields,
    )
    return _with(result, _solution=solution)


def _sides(parameters: Parameters) -> tuple[Floats, Floats]:
    lower, upper = parameters.start.copy(), parameters.start.copy()
    lower[parameters.free], upper[parameters.free] = parameters.lower, parameters.upper
    return lower, upper


def repeatable(result: FitResult, refit: Callable[..., FitResult] | None) -> FitResult:
    """Let a pickle of the result find its solution again, by ``refit(p0=..., bounds=...)``."""
    return _with(result, _refit=refit)


def solution_of(result: FitResult, may_have_failed: bool = False) -> Solution:
    if not (result.success or (may_have_failed and result._solution)):
        raise RuntimeError(f"the fit failed, so it has no errors: {result.message}")
    if result._solution is None:
        _with(result, _solution=_found_again(result))
    assert result._solution
    return result._solution


def _found_again(result: FitResult) -> Solution | None:
    if not isinstance(result._refit, bytes):
        raise RuntimeError(_NOT_KEPT)
    try:
        refit = pickle.loads(result._refit)
    except (AttributeError, ImportError) as error:
        raise RuntimeError(f"the model of this result cannot be imported: {error}") from error
    again = refit(p0=result.x, bounds=result.bounds)
    slack = (1.0 if NOISY in result.notes else 0.1) * result.stderr + 1e-12 * abs(result.x)
    if not (again.success and np.all(abs(again.x - result.x) <= slack)):
        raise RuntimeError(CHANGED)
    return again._solution
