"""One model with its data: choose how to differentiate it, search, and find the errors."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastada.backends.tiers import choose_tier, is_plain
from fastada.fitting.data.observations import (
    Observations,
    fetched,
    read_observations,
    require_valid,
)
from fastada.fitting.data.parameters import Model, Parameters
from fastada.fitting.data.points import Floats, clean, is_finite
from fastada.fitting.data.pointwise import is_pointwise
from fastada.fitting.objectives.called import BadStart, CalledModel
from fastada.fitting.objectives.differences import Differences
from fastada.fitting.objectives.kept import is_kept
from fastada.fitting.objectives.losses import ARCTAN, POISSON
from fastada.fitting.objectives.models import TracedModel
from fastada.fitting.objectives.recorded import filler
from fastada.fitting.objectives.remote import RemotePoints, remote_points
from fastada.fitting.objectives.stored import ExactJacobian, Jacobian, StoredObjective, whitened
from fastada.fitting.options import Options
from fastada.fitting.search.descent import Descent, FitSettings
from fastada.fitting.search.host import Search, UnderLoss
from fastada.fitting.search.kernels import is_small_fit
from fastada.fitting.whole import WholeFit
from fastada.inputs.masks import masked_as_nan
from fastada.solvers.status import BAD_START
from fastada.tracing import Untraceable


class Fit(NamedTuple):
    search: Search
    found: Descent
    derivatives: str
    reason: str | None = None
    searched: bool = False  # Whether other starts were tried.


class Problem:
    """One model with its data, which are (xdata, ydata, sigma, nan_policy)."""

    def __init__(
        self,
        model: Model,
        given: tuple[Any, Any, Any, Any],
        parameters: Parameters,
        options: Options,
        absolute_sigma: bool,
        remote: RemotePoints | None = None,
    ) -> None:
        self.model, self._given, self.parameters, self.options = model, given, parameters, options
        self.is_absolute = absolute_sigma or options.loss.kind == POISSON
        self._data: Observations | None = None
        self._remote = remote or remote_points(*given)
        self.points = self._remote or self.data.points

    @property
    def data(self) -> Observations:
        """The data in host memory. Remote data come here only when they must."""
        if self._data is None:
            x, y, sigma, nan_policy = self._given
            arrays = fetched("xdata", x), fetched("ydata", y), fetched("sigma", sigma)
            self._data = read_observations(*arrays, nan_policy)
            if self._data.points.size == 1:  # As in SciPy, one value serves for every point.
                size = np.size(self.model(self._data.model_input()[0], *self.parameters.start))
                y = np.broadcast_to(self._data.points.y, size)
                self._data = read_observations(arrays[0], y, arrays[2], nan_policy)
        return self._data

    def require_enough_points(self, method: object) -> None:
        """SciPy refuses too few points only where it would use MINPACK."""
        size, count = len(self.parameters.free), self.points.count
        if size > count and method in (None, "lm") and not self.parameters.is_bounded():
            raise TypeError(
                f"The number of func parameters={size} must not exceed "
                f"the number of data points={count}"
            )

    def fit(self, jac: Model | None) -> Fit:
        if self.options.loss.kind == ARCTAN:  # It is bounded, so no pass would notice an infinity.
            self._require_valid()
        if jac:
            return self.fit_called(jac, "jac was given")
        try:
            if is_kept(self.model) and (fit := self._fit_recalled()):
                return fit
            try:
                return self._fit_traced()
            except Untraceable:
                if self._remote:
                    raise
            return self._fit_recorded()
        except Untraceable as error:
            reason = str(error)
        return self.fit_called(None, reason)

    def _fit_traced(self) -> Fit:
        traced = TracedModel(self.model, self.points, self.parameters)
        if self._remote or self.data.factor is None:
            objective: UnderLoss = traced.objective
        else:
            x, complete = self.data.points.model_x(), self.parameters.with_free
            outputs = traced.trace.evaluator(x)
            objective = self._stored(
                ExactJacobian(lambda p: outputs(complete(p))[0], lambda p: outputs(complete(p))[1:])
            )
        search, found = self._search(objective)
        if found.status == BAD_START:  # Calling the model finds the cause, or differences it.
            self._require_valid()
            raise Untraceable("the exact derivatives are not finite at p0")
        traced.confirm(self.parameters.with_free(found.x), nearby=not found.is_clear)
        return Fit(search, found, "traced")

    def _fit_recalled(self) -> Fit | None:
        if self._remote or is_plain():
            return None
        found = self._whole_fit().recall()
        return found and Fit(*found, "traced")

    def _fit_recorded(self) -> Fit:
        """Fit a model that works on its arrays as a whole."""
        trace = self._whole_fit().trace
        is_small = is_small_fit(self.points.count, len(self.parameters.free))
        return Fit(
            *(trace() if is_plain() else choose_tier(is_small, (filler,)).run(trace)), "traced"
        )

    def _whole_fit(self) -> WholeFit:
        return WholeFit(self.model, self.data, self.parameters, self.options.loss, self._search)

    def fit_called(self, jac: Model | None, reason: str) -> Fit:
        search, found = self._search(self.called_objective(jac))
        if found.status == BAD_START:
            self.explain_bad_start()
            raise BadStart("the cost or the model's derivatives are not finite at p0")
        return Fit(search, found, "jac" if jac else "differences", reason)

    def called_objective(self, jac: Model | None) -> UnderLoss:
        """Return the cost of a model that is not traced."""
        if not is_finite(self.data.points.x):  # The passes check all else.
            require_valid(self.data.points)
        model, step = self.called(), self.options.difference_step
        jacobian = (
            ExactJacobian(model, self._rows_of(jac, model)) if jac else Differences(model, step)
        )
        return self._stored(jacobian)

    def _require_valid(self) -> None:
        require_valid(self.data.points, self.options.loss.kind == POISSON)

    def explain_bad_start(self, offset: int = 0) -> None:
        """Raise ValueError if the data or the model's values are at fault."""
        self._require_valid()
        model, is_poisson = self.called(), self.options.loss.kind == POISSON
        model.require_finite_start(offset)
        if is_poisson and np.any((model.first <= 0) & (model.first != self._kept()[0])):
            raise BadStart("a Poisson loss needs a model that is positive at p0")

    def called(self, start: Floats | None = None) -> CalledModel:
        parameters = self.parameters if start is None else self.parameters._replace(start=start)

        def on(x: Any, keep: Any) -> CalledModel:
            size = self.data.points.count if keep is None else len(keep)
            return CalledModel(self.model, x, parameters, size, keep)

        try:
            return on(*self.data.model_input())
        except Exception:
            # Points may have been left out for being outside the model's domain.
            with suppress(Exception):
                x, keep = self.data.model_input(kept_only=True)
                is_table = self.data.points.keep is not None and len(self.data.points.x)
                if is_table and is_pointwise(lambda x: self.model(x, *parameters.start), x):
                    return on(x, keep)
            raise

    def _rows_of(self, jac: Model, model: CalledModel) -> Callable[[Floats], Floats]:
        x, keep, parameters = model.x, model.keep, self.parameters
        shape = len(parameters.start), self.data.points.count if keep is None else len(keep)
        free = parameters.free if len(parameters.free) < shape[0] else slice(None)
        by_columns = self.options.col_deriv

        def rows(p: Floats) -> Floats:
            matrix = masked_as_nan(jac(x, *model.arguments(p)))
            matrix = matrix if by_columns else matrix.T
            if matrix.shape != shape and (matrix := np.atleast_2d(matrix)).shape != shape:
                wanted = shape if by_columns else shape[::-1]
                raise ValueError(f"jac must return an array of shape {wanted}")
            return matrix[free] if keep is None else matrix[free][:, keep]

        return rows

    def _kept(self) -> tuple[Floats, Floats]:
        """Return y, and sigma or its factor, at the points that count."""
        points = self.data.points.cleaned()
        return points.y, points.sigma if self.data.factor is None else self.data.factor

    def _stored(self, jacobian: Jacobian) -> UnderLoss:
        size = len(self.parameters.free)
        return partial(StoredObjective, jacobian, size, *self._kept())

    def _search(self, under: UnderLoss) -> tuple[Search, Descent]:
        method, loss, maxfev, ftol = self.options[:4]
        settings = FitSettings(method, maxfev, ftol, 1.0 if self.is_absolute else math.inf)
        settings = settings._replace(perseveres=self.options.perseveres)
        search = Search(under, loss, self.parameters, settings)
        return search, search.solve(self.parameters.start[self.parameters.free])

    def covariance(self, fit: Fit) -> Floats:
        return self.parameters.covariance(fit.search.covariance)

    def weighted_residuals(self, free: Floats) -> Any:
        y, sigma = self._kept()
        residuals = clean(self.called(self.parameters.with_free(free)).first - y)
        return whitened(sigma, residuals[None])[0] if sigma.ndim == 2 else residuals / sigma

    def information(self, fit: Fit) -> dict[str, Any]:
        r, projected = fit.found.qr()
        return {
            "nfev": fit.search.nfev,
            "nit": fit.search.nit,
            "fvec": self.weighted_residuals(fit.found.x),
            "fjac": r.T,
            "ipvt": np.arange(len(r)),
            "qtf": projected,
            "cost": fit.found.value,
            "at_bound": self.parameters.at_bound(fit.found.x),
            "derivatives": fit.derivatives,
            "reason": fit.reason,
            "searched": fit.searched,
        }
