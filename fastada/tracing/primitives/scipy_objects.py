"""Methods of the libraries' objects, and the helpers through which SciPy's source reaches NumPy."""

import sys
from functools import partial
from math import factorial
from typing import Any

import numpy as np

from fastada.backends.linking import Function
from fastada.tracing import distributions
from fastada.tracing.arrays.array import as_array
from fastada.tracing.arrays.base import Unknown, call
from fastada.tracing.arrays.complexes import shape_of
from fastada.tracing.primitives.products import sparse_product


def _is_instance(value: object, module: str, *classes: str) -> bool:
    """The modules are slow to import, and no function can use one without."""
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in classes)


def is_sparse(value: object) -> bool:
    return _is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def find_rule(owner: Any, name: str, sandbox: Any) -> Function | None:
    """Return the rule for the method `name` of `owner`, or for a private function of SciPy's."""
    if owner is None:
        return _HELPERS.get(name, lambda _: None)(sandbox)
    if is_sparse(owner):
        is_matrix = _is_instance(owner, "scipy.sparse", "spmatrix")
        if name in ("dot", "__matmul__") or (is_matrix and name == "__mul__"):
            return lambda x: call(sparse_product, x, owner)
        if name == "__rmatmul__" or (is_matrix and name == "__rmul__"):
            return lambda x: call(sparse_product, call(np.transpose, x), owner.T).T
    if name.startswith("_") and not name.startswith("__"):
        return None
    if _is_instance(owner, "scipy.stats", "rv_continuous", "rv_discrete"):
        return getattr(_distribution(sandbox, owner), name)
    if _is_instance(getattr(owner, "dist", None), "scipy.stats", "rv_continuous", "rv_discrete"):
        return getattr(_distribution(sandbox, owner.dist)(*owner.args, **owner.kwds), name)
    if type(owner).__name__.startswith("multivariate_normal_"):
        frozen = (owner.mean, owner.cov) if hasattr(owner, "cov") else ()
        return getattr(_MultivariateNormal(*frozen), name, None)
    if _is_instance(owner, "scipy.interpolate", "PPoly") and name == "__call__":
        return partial(_piecewise_polynomial, owner)
    if _is_instance(owner, "scipy.interpolate", "BSpline") and name == "__call__":
        return partial(_b_spline, owner)
    if _is_instance(owner, "scipy.interpolate", "UnivariateSpline") and name == "__call__":
        return lambda x, nu=0: _splev(x, owner._eval_args, nu, owner.ext)
    if isinstance(owner, np.vectorize):
        return partial(_each, owner.pyfunc)
    if owner is np.r_ or owner is np.c_:
        join = np.hstack if owner is np.r_ else np.column_stack
        return lambda key: call(join, [np.r_[k] if type(k) is slice else k for k in key])
    return None


def _distribution(sandbox: Any, family: Any) -> distributions.Distribution:
    formula = partial(sandbox.rebuilt(distributions.formula), sandbox.shadow(family))
    return distributions.Distribution(formula)


_HELPERS: dict[str, Function] = {
    "array_namespace": lambda sandbox: lambda *arrays: sandbox.convert(np),
    "xp_promote": lambda _: lambda *values, **_: _as_arrays(values),
    "_asarray": lambda _: lambda array, dtype=None, **_: call(np.asarray, array, dtype),
    "_asarray_validated": lambda _: lambda array, **_: call(np.asarray, array),
    "splev": lambda _: _splev,
    "apply_where": lambda sandbox: sandbox.rebuilt(distributions.apply_where),
    "_lazywhere": lambda sandbox: sandbox.rebuilt(distributions.lazywhere),
}


def _as_arrays(values: tuple) -> Any:
    arrays = [None if value is None else call(np.asarray, value, float) for value in values]
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


class _MultivariateNormal:
    def __init__(self, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> None:
        self._frozen = mean, cov

    def __call__(self, *args: Any, **named: Any) -> "_MultivariateNormal":
        return _MultivariateNormal(*args, **named)

    def pdf(self, x: Any, *args: Any, **named: Any) -> Any:
        return call(np.exp, self.logpdf(x, *args, **named))

    def logpdf(self, x: Any, *args: Any, **named: Any) -> Any:
        mean, cov = (self(*args, **named) if args or named else self)._frozen
        size = (shape_of(cov) if mean is None else shape_of(mean) or (1,))[0]
        cov = (
            call(np.asarray, cov)
            if len(shape_of(cov)) == 2
            else call(np.multiply, np.eye(size), cov)
        )
        residuals = call(np.subtract, x, 0.0 if mean is None else mean)
        factor, rows = call(np.linalg.cholesky, cov), call(np.reshape, residuals, (-1, size))
        squares = (call(np.matmul, rows, call(np.linalg.inv, factor).T) ** 2).sum(1)
        spread = call(np.log, factor.diagonal()).sum() + 0.5 * size * np.log(2 * np.pi)
        result = -0.5 * squares - spread
        return result.reshape(residuals.shape[:-1] if size > 1 else residuals.shape).squeeze()


def _piecewise_polynomial(spline: Any, x: Any, nu: int = 0) -> Any:
    spline, x = spline.derivative(nu) if nu else spline, call(np.asarray, x)
    if spline.extrapolate == "periodic":
        x = spline.x[0] + (x - spline.x[0]) % (spline.x[-1] - spline.x[0])
    piece = call(np.searchsorted, spline.x[1:-1], x, "right")
    offset, total = x - call(np.take, spline.x, piece), 0.0
    offset = offset[(..., *[None] * (spline.c.ndim - 2))] if spline.c.ndim > 2 else offset
    for coefficients in spline.c:
        total = total * offset + call(np.take, coefficients, piece, axis=0)
    if spline.extrapolate:
        return total
    return call(np.where, (x < spline.x[0]) | (x > spline.x[-1]), np.nan, total)


def _b_spline(spline: Any, x: Any, nu: int = 0) -> Any:
    """Each piece is its Taylor polynomial about its left end."""
    k, knots = spline.k, np.unique(spline.t[spline.k : len(spline.t) - spline.k])
    terms = [spline(knots[:-1], order) / factorial(order) for order in range(k, -1, -1)]
    pieces = sys.modules["scipy.interpolate"].PPoly(np.array(terms), knots, spline.extrapolate)
    return _piecewise_polynomial(pieces, x, nu)


def _splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    """Beyond the knots, `ext` chooses to extrapolate, to give 0, to raise, or to stay level."""
    b_spline, tck = sys.modules["scipy.interpolate"].BSpline, getattr(tck, "tck", tck)
    spline, x = b_spline(*map(np.asarray, tck[:2]), tck[2]), call(np.asarray, x)
    low, high = spline.t[spline.k], spline.t[-spline.k - 1]
    if ext == 2:
        return Unknown("calls a spline that raises beyond its knots, which is not traced")
    values = _b_spline(spline, call(np.clip, x, low, high) if ext else x, der)
    return call(np.where, (x < low) | (x > high), 0.0, values) if ext == 1 else values


def _lengths(gaps: Any, metric: str) -> Any:
    if metric not in ("euclidean", "sqeuclidean", "cityblock"):
        return Unknown(f"uses the metric {metric!r}, which is not traced")
    sums = (abs(gaps) if metric == "cityblock" else gaps**2).sum(-1)
    return sums**0.5 if metric == "euclidean" else sums


def _pdist(X: Any, metric: str = "euclidean") -> Any:
    X = call(np.asarray, X)
    first, second = np.triu_indices(len(X), 1)
    return _lengths(X[first] - X[second], metric)


def _squareform(X: Any) -> Any:
    X = as_array(X)
    return X.derived(sys.modules["scipy.spatial.distance"].squareform(X.addresses, checks=False))


#: By name, as `scipy.spatial` need not be imported.
DISTANCES: dict[str, Function] = {
    "cdist": lambda XA, XB, metric="euclidean": _lengths(
        call(np.asarray, XA)[:, None] - call(np.asarray, XB), metric
    ),
    "pdist": _pdist,
    "squareform": _squareform,
}


def _each(function: Function, *args: Any) -> Any:
    shape = np.broadcast_shapes(*map(shape_of, args))
    columns = [call(np.ravel, call(np.broadcast_to, a, shape)) for a in args]
    return call(np.reshape, list(map(function, *columns)), shape)
