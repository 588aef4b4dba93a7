"""Each traced function against NumPy for its value, and against differences for its gradient."""

import cmath
import copy
import dataclasses
import math

import numpy as np
import pandas as pd
import pytest
import scipy.fft
from scipy import integrate, interpolate, linalg, ndimage, signal, sparse, special, stats
from scipy.spatial.distance import cdist, pdist, squareform

from fastada import value_and_grad
from fastada.tracing.function import TracedFunction
from fastada.tracing.recording import Signature
from fastada.tracing.vector import TracedVector

rng = np.random.default_rng(0)
X = rng.uniform(0.3, 1.7, 12)
A, B, V = rng.normal(size=(5, 12)), rng.normal(size=(4, 3)), rng.normal(size=12)
GRID, COUNTS = np.linspace(0, 2, 9), rng.poisson(3, 12)
SPARSE = sparse.random(7, 12, 0.4, random_state=1)
FRAME = pd.DataFrame(rng.normal(size=(6, 12)), index=list("uvwxyz"))
GAPS = pd.Series(np.where(V > 1, np.nan, V))
MASKED = np.ma.masked_array(V, V > 1)
SPLINE = interpolate.CubicSpline(GRID, np.sin(3 * GRID))
LINE = interpolate.interp1d(GRID, np.sin(3 * GRID))
CUBIC = interpolate.interp1d(GRID, np.sin(3 * GRID), "cubic", bounds_error=False, fill_value=0)
B_SPLINE = interpolate.make_interp_spline(GRID, np.sin(3 * GRID), 4)
SMOOTH = interpolate.UnivariateSpline(GRID, np.sin(3 * GRID), s=0.01, ext="const")
TCK = interpolate.splrep(GRID, np.sin(3 * GRID))
VECTORISED = np.vectorize(lambda t, a: math.exp(a * t) if t > 0 else 0.0)
MATRIX = np.matrix(B)
BIG, TALL = rng.normal(size=(400, 300)), rng.normal(size=30_000)


@dataclasses.dataclass(frozen=True)
class Point:
    a: float
    b: float


POINT = Point(1.0, 2.0)


def M(x):
    return x.reshape(3, 4)


def square(x):
    return x[:9].reshape(3, 3) + 2 * np.eye(3)


def definite(x):
    return M(x) @ M(x).T + np.eye(3)


def Z(x):
    return x[:6] + 1j * x[6:]


def assigned(x):
    y = np.zeros((3, 4))
    row = y[1]
    y[0], y[:, 0] = x[:4], x[4:7]
    row += x[8:]
    y[y > 1] = x[0]
    y[2, [1, 1, 3]] += x[:3]
    y *= 2
    return y


def into_real_arrays(x):
    y, eye = V.copy(), np.eye(2)
    y[3], eye[0, 1] = x[0], x[1]
    y += x
    return np.r_[y, eye.ravel()]


def added_at(x):
    y = np.zeros(3)
    np.add.at(y, COUNTS % 3, x**2)
    return y


def with_out(x):
    y = np.empty(12)
    np.multiply(x, V, out=y)
    np.divide(1, x, out=y, where=V > 0)
    z = M(x.copy())
    np.fill_diagonal(z, x[0] * x[1])
    z.sort(axis=1)
    return y + z.ravel()


def with_a_new_column(x):
    frame = FRAME.copy()
    frame["fit"] = frame[0] * x[0] + x[1]
    return (frame["fit"] - frame[1]) ** 2


CODE = """
x[::-2] * x[:6]; x[[0, 0, 5]]; M(x)[1:, None, ::2]; M(x)[[0, 2], [1, 3]]; x[x > 1]; x[V > 0]
M(x).T.ravel(); M(x).ravel("F"); M(x).flatten(); M(x)[..., -1]; x[np.argmax(x)]; x[np.argsort(x)]
M(x)[np.argsort(x[:3])]; np.take(M(x), np.argsort(x[:4]), axis=1); x[int(3 * x[0])]; V[x > 1] * x[0]
np.concatenate([x, [1.0, x[0]]]); np.stack([x, V], 1); np.vstack((x, x**2)); np.hstack([x[0], x])
np.column_stack([x, V]); np.block([[M(x), B.T], [B.T, M(x)]]); np.append(x, 2)
np.insert(x, 1, x[5])
np.roll(x, 2); np.tile(x, 2); np.repeat(x, 2); np.flip(M(x), 0); np.diag(x); np.diag(M(x))
np.tril(M(x))
np.pad(x, 2); np.pad(M(x), 1, "edge"); np.pad(x, (1, 2), constant_values=x[0]); np.delete(x, 3)
np.split(x, 3)[1]; np.meshgrid(x[:2], x[2:5])[0]; np.r_[x, 1, x[0]]; np.c_[x, V]; linalg.toeplitz(x)
linalg.block_diag(M(x), B); np.array([[x[0], 1], [2, x[1]]]); np.array([x, V])
np.asarray(x, dtype=float)
np.full(3, x[0]); np.full_like(V, x[0]); np.ones_like(x) * x; np.linspace(x[0], x[1], 5)
copy.deepcopy(x)
M(x) * x[:4]; M(x)[:, :, None] - M(x)[:, None, :]; M(x).T + x[:3]; x * list(V); 2**x; x**x; x**-1.5
x % 0.4
np.where(x > 1, x, V); np.clip(x, 0.5, 1.5); np.maximum(x, 1)
np.select([x < 1, x < 1.3], [x, x**2], 3)
(x > 1) * x; ((x > 0.5) & ~(x > 1)).astype(float) * x; np.nan_to_num(np.log(x - 1))
np.polyval(x[:3], V)
np.piecewise(x, [x < 1, x >= 1], [lambda t: t**2, 2.0]); np.exp([x[0], x[1]]); np.sinc(x)
np.hypot(x, V)
np.polynomial.polynomial.polyval(V, x[:3]); np.poly1d([1, 2, 3])(x)
np.vectorize(lambda t: t * t)(x)
special.gammaln(x); special.erf(x); special.j0(x); special.j1(x[0]); special.xlogy(COUNTS, x)
special.entr(x)
special.huber(1, x); special.pseudo_huber(1, x); special.rel_entr(x, 2); special.boxcox(x, x[0])
special.boxcox(x, x[0] * 1e-5); special.kl_div(x, x[0]); special.poch(x, 0.5); np.copysign(x, V)
M(x).sum(0); M(x).sum(1, keepdims=True); x.reshape(2, 3, 2).sum((0, 2)); M(x).mean(1); M(x).T.sum(1)
x.var(ddof=1); M(x).std(0); x.prod(); M(x).prod(0); x.max(); M(x).min(1); np.ptp(x)
np.max([x[0], x[1], 1])
x.cumsum(); M(x).cumsum(0); x.cumprod(); np.maximum.accumulate(x); np.add.reduce(M(x))
np.trace(M(x))
np.sort(x); np.sort(M(x), 0); np.median(x); np.percentile(x, [10, 35])
np.quantile(M(x), 0.3, axis=1)
np.average(x, weights=abs(V)); np.nansum(np.log(x - 1)); np.nanmean(x * GAPS.values); np.cov(M(x))
np.bincount(COUNTS, x); np.count_nonzero(x > 1) * x; np.any(x > 1) * x; np.all(x > 1) + x
np.gradient(x)
special.logsumexp(x); special.logsumexp(M(x), axis=1, b=2); special.softmax(M(x), 0)
special.log_softmax(x)
A @ x; x @ A.T; x @ V; A.dot(x); A.T.T.dot(x); M(x) @ B; B @ M(x); M(x) @ M(x).T; np.dot(x[0], x)
A[:, ::-1] @ x
x.reshape(2, 2, 3) @ B.T; B[:2, :2] @ x.reshape(3, 2, 2); x[:2] @ x.reshape(3, 2, 2); np.outer(x, V)
np.inner(x, x)
np.einsum("ij,jk", M(x), B); np.einsum("ij,ij->i", M(x), M(x)); np.einsum("ii", square(x))
np.einsum("i,ji,j", x, A, x[:5])
np.einsum("...j,...j", M(x), x[:4])
np.einsum("bij,bjk->bki", x.reshape(2, 2, 3), x.reshape(2, 3, 2))
np.tensordot(x.reshape(2, 3, 2), B, ([1], [1])); np.tensordot(M(x), M(x)); np.kron(M(x), B)
np.cross(x[:3], x[3:6])
np.subtract.outer(x, V); np.linalg.matrix_power(square(x), 3); SPARSE @ x; SPARSE.tocsr().dot(x)
x @ SPARSE.T
sparse.csr_array(SPARSE) @ np.outer(x, x); SPARSE.tocsc() * x; BIG @ np.resize(x, 300)
np.resize(x, (5, 400)) @ BIG
np.resize(x, (300, 40)).T @ np.resize(x, (300, 30))
np.resize(x, (4, 30, 30)) @ np.resize(x, (30, 30))[None]
np.linalg.norm(x); np.linalg.norm(M(x), axis=1); np.linalg.norm(x, 1); np.linalg.norm(x, np.inf)
linalg.norm(M(x), 2)
np.linalg.norm(M(x), "nuc"); np.linalg.norm(M(x), 1); np.linalg.norm(x, 3); np.linalg.norm(Z(x))
np.linalg.solve(square(x), x[:3]); linalg.solve(square(x), M(x)); np.linalg.solve(B[:3], x[:3])
np.linalg.inv(square(x))
np.linalg.det(square(x)); np.linalg.slogdet(square(x)).logabsdet; np.linalg.cholesky(definite(x))
linalg.cholesky(definite(x))
np.linalg.cholesky(square(x) / 9 + np.eye(3))
linalg.cho_solve(linalg.cho_factor(definite(x)), x[:3])
linalg.solve_triangular(square(x), M(x))
linalg.solve_triangular(square(x), x[:3], trans="T", lower=True)
np.linalg.lstsq(M(x).T, x[:4])[0]; np.linalg.lstsq(M(x), x[:3])[0]
np.linalg.lstsq(M(x).T, V[:4])[1]; linalg.lstsq(M(x).T, B)[0]
np.linalg.pinv(M(x)); np.linalg.eigh(definite(x))[1] ** 2; np.linalg.eigvalsh(square(x))
linalg.eigh(definite(x))[0]
linalg.expm(square(x) / 3); np.linalg.inv(x.reshape(3, 2, 2) + np.eye(2))
np.linalg.det(x.reshape(3, 2, 2))
np.linalg.cholesky(np.stack([definite(x), definite(x**2)]))
np.linalg.det(np.outer(x[:2], x[2:4]) * [1, 0] + x[4] * np.diag([1, 0]))
special.ellipk(np.zeros(12)) * x; special.comb(5, x > 1) * x
np.matrix(B) * np.matrix(M(x)); MATRIX * M(x); M(x) * MATRIX; (np.matrix(x[:3]) * MATRIX.T)[0, 1]
np.multiply(np.matrix(x), V).sum(1); np.matrix(square(x)).I[:, 1]; np.matrix(square(x)) ** 2
np.ma.sum(MASKED * x); np.ma.std(MASKED * x)
np.ma.masked_invalid(np.log(x - 1)).mean(); x.view(complex); pdist(M(x))
squareform(pdist(M(x), "sqeuclidean")); cdist(M(x), B.T); special.ndtri(x / 2); special.i0(x[0])
special.jv(2, x); special.kv(1.5, x); special.gammainc(2, x); special.erfinv(x / 2); special.i0e(x)
special.jv(x[0], x); special.gammaincinv(x, 0.5); special.lambertw(-x / 9, -1).real
special.lambertw(x).real; abs(special.lambertw(-x, k=-1)); special.lambertw(-1 - x).imag
special.i1(x) + special.k0(x) * special.k1(x) + special.exp1(x) + special.iv(COUNTS, x[0])
stats.norm.ppf(0.9, x[0], x[1]); stats.vonmises.logpdf(V, x[0]); stats.norm.nnlf(x[:2], V)
(pd.Series(x[:6], index=list("zyxwvu")) * FRAME[0]).iloc[0]; FRAME.T @ pd.Series(x[:6], [*"zyxwvu"])
(pd.Series(x[:2], index=[3, 20]) + FRAME).sum(); np.vectorize(lambda t, a: t * a)(V, x[0])
special.cosm1(x); special.exprel(x - x[0]); VECTORISED(V, x[0]); stats.vonmises.pdf(V, x[0])
dataclasses.astuple(dataclasses.replace(POINT, a=x[0]))
np.diff(x, 2); np.diff(M(x), axis=0, prepend=0); np.trapezoid(x, V); np.trapezoid(M(x), dx=0.1)
integrate.trapezoid(x, V)
integrate.cumulative_trapezoid(x, initial=0); integrate.simpson(x[:9], x=GRID)
squareform(np.arange(3.0)) * x[0]
np.interp(x, GRID, GRID**2); np.interp(2 * x - 1, GRID, x[:9]); np.interp(V, np.cumsum(x) - 2, x)
SPLINE(x); LINE(x); CUBIC(2 * x - 1); B_SPLINE(2 * x - 1); B_SPLINE(M(x), 1); SMOOTH(2 * x - 1)
interpolate.splev(2 * x - 1, TCK); interpolate.splev(2 * x - 1, TCK, ext=1)
ndimage.gaussian_filter1d(x, 0.8); ndimage.gaussian_filter1d(x, 9, order=1, mode="nearest")
ndimage.gaussian_filter(M(x), 1.2); ndimage.gaussian_filter(M(x), (0, 0.7), mode="mirror")
ndimage.convolve1d(M(x), x[:2], 0, mode="wrap"); ndimage.correlate1d(x, V[:5], origin=1)
ndimage.convolve(M(x), B[:2]); ndimage.correlate(B, M(x)[:2, :2], mode="constant", cval=1)
signal.convolve2d(M(x), B); signal.convolve2d(B, M(x), "same", "symm"); Z(x).view(float)
signal.convolve2d(M(x)[:2, :2], B, "valid"); np.linalg.lstsq(np.outer(x[:4], x[4:7]), M(x).T)[0]
np.convolve(x, V[:5]); np.convolve(x[:4], x, "same"); np.convolve(x, x[:3], "valid")
np.correlate(x, x[:4], "full")
np.correlate(x[:4], x, "same"); np.convolve(np.resize(x, 900), np.resize(x, 400))
np.fft.fft(x, 16); np.fft.ifft(Z(x), 4); np.fft.irfft(np.fft.rfft(x, 64) ** 2)
np.fft.fft(x, 67); np.fft.ifft(Z(x), 2); np.interp(x, [0.5, 1.5], x[:2])
np.interp(x, [0, 2], [1, 5])
np.convolve(np.resize(x, 29), np.r_[0, 0, np.resize(x, 37), 0]); np.fft.fft(x)
np.fft.ifft(Z(x), 99); np.fft.rfft(x, 70)
 np.fft.ifft(Z(x), 8); np.fft.rfft(x, norm="ortho"); np.fft.irfft(Z(x))
np.fft.irfft(Z(x), 7); np.fft.fft2(M(x))
np.fft.irfft2(np.fft.rfft2(M(x)) ** 2); np.fft.fftshift(np.fft.ifftn(M(x)))
scipy.fft.fft(M(x), axis=0); np.fft.fftn(x.reshape(2, 3, 2), (4, 5), (0, 1)); np.fft.fft(M(x), 67)
Z(x) * Z(x)[::-1]; 1 / Z(x); Z(x) ** 3; Z(x) ** 0.7; 2 ** Z(x); np.exp(Z(x)); np.log(Z(x))
special.loggamma(Z(x)); special.wofz(Z(x)); special.wofz(-2 * Z(x))
np.sqrt(Z(x)); np.tanh(Z(x))
np.sin(Z(x)) + np.cos(Z(x)) + np.tan(Z(x)); np.sinh(Z(x)) * np.cosh(Z(x)); np.angle(Z(x)); abs(Z(x))
Z(x).conj() @ Z(x)
np.vdot(Z(x), V[:6]); np.concatenate([Z(x), x]); np.array([[x[0], 1j], [x[1] * 1j, 2]]); Z(x).mean()
np.where(V[:6] > 0, Z(x), 1j)
np.linalg.solve(square(x) + 1j * B[:3], x[:3]); linalg.expm(1j * square(x))
np.linalg.eigvalsh(np.outer(Z(x), Z(x).conj()))[-1]
complex(x[0], x[1]) ** 2; cmath.exp(1j * x[0]); x.astype(complex) * 1j
math.sqrt(x[0]) + math.log(x[1], 2) + math.atan2(x[0], x[1]); math.fsum(t * t for t in x)
math.prod(x); math.hypot(*x[:3])
math.pow(x[0], x[1]) * math.erf(x[2]) * math.lgamma(x[3]); max(x); min(x[0], x[1], 1)
max(t * t for t in x); sum(x); sum(M(x))
sorted(x)[2]; abs(-x[0]); float(x[0]) ** 3; x.tolist()[1]; x[:1].item(); np.float64(x[0])
divmod(x[0], 0.3)[1]
stats.norm.logpdf(V, x[0], x[1]); stats.norm(x[0], 2).cdf(V)
stats.t.logpdf(V, 3 * x[0], scale=x[1]); stats.expon.logsf(x, scale=x[0])
stats.gamma.logpdf(x, x[0], scale=x[1]); stats.beta.pdf(x / 2, 2, 3)
stats.beta.logpdf(x / 2, x[0], x[1])
stats.lognorm.pdf(x, x[0]); stats.weibull_min.logpdf(x, x[0]); stats.cauchy.logpdf(V, x[0])
stats.laplace.logpdf(V, x[0], x[1])
stats.logistic.cdf(x); stats.chi2.logpdf(x, 3 * x[0]); stats.gumbel_r.logpdf(V, x[0])
stats.uniform.pdf(x, 0, 2 + x[0])
stats.genextreme.logpdf(x, x[0] / 9); stats.genpareto.logpdf(x, x[0] / 9)
stats.skewnorm.logpdf(V, x[0]); stats.invgauss.logpdf(x, x[0])
stats.poisson.logpmf(COUNTS, x); stats.poisson(x[0]).pmf(COUNTS)
stats.binom.logpmf(COUNTS, 20, x / 2); stats.binom.pmf(COUNTS, 20, x / 2)
stats.nbinom.logpmf(COUNTS, x[0], x / 2); stats.bernoulli.logpmf(COUNTS % 2, x / 2)
stats.geom.logpmf(COUNTS + 1, x / 2)
stats.betabinom.logpmf(COUNTS, 20, x[0], x[1])
stats.multivariate_normal.logpdf(B, x[:3], definite(x))
stats.multivariate_normal(x[:3], x[3:6]).pdf(B[0])
FRAME @ x; FRAME.dot(x).std(); (FRAME * x).sum(axis=1); (FRAME * x).mean()
FRAME.mul(x[:6], axis=0).values; x @ FRAME.T
(GAPS * x).sum(); np.mean((x - GAPS) ** 2); (FRAME[0] * x[0]).loc["w"]
(FRAME[0] * x[0]).diff().dropna(); np.exp(FRAME[1] * x[0]).iloc[1:]
(FRAME[0] * x[0]).cumsum().abs().max(); (FRAME[0] * x[0])[FRAME[1] > 0]; (MASKED * x).sum()
np.mean((x - MASKED) ** 2); (MASKED * x).filled(1)
np.exp(-x[0] * TALL**2).sum() + np.log(x[1] + TALL**2).mean()
(np.outer(TALL[:2000], x) ** 2).sum(0); np.sin(x[0] * TALL)[::-3] * x[1]
"""
FUNCTIONS = {
    text.strip(): eval(f"lambda x: {text}")
    for line in CODE.strip().splitlines()
    for text in line.split(";")
} | {f.__name__: f for f in (assigned, into_real_arrays, added_at, with_out, with_a_new_column)}
IMPORTED = cmath, copy, math, scipy, integrate, linalg, special, stats, cdist, pdist, squareform
FILTERS = ndimage, signal


def as_objective(function):
    def objective(x):
        y = np.ravel(np.asarray(function(x)))
        weights = np.cos(np.arange(y.size))
        return weights @ y.real + weights[::-1] @ y.imag

    return objective


def differences(objective, x, step=1e-6):
    return [(objective(x + h) - objective(x - h)) / (2 * step) for h in step * np.eye(x.size)]


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:the matrix subclass")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_and_gradient_at_the_trace_and_in_a_replay(name):
    objective = as_objective(FUNCTIONS[name])
    traced = TracedFunction(Signature(objective))
    for x in X, X[::-1].copy():
        value, gradient = traced.evaluate(x)
        expected = differences(objective, x)
        assert value == pytest.approx(objective(x), rel=1e-11, abs=1e-12)
        np.testing.assert_allclose(gradient, expected, 0, 2e-7 * (1 + np.abs(expected).max()))
    assert not traced.watched
    forward = TracedVector(Signature(objective))
    forward.evaluate(x)
    np.testing.assert_allclose(forward.push()[:, 0], gradient, 0, 1e-11 * (1 + abs(gradient).max()))


@pytest.mark.parametrize("name", [*FUNCTIONS][::12])
def test_the_plain_tier_gives_the_same(name, request):
    objective = as_objective(FUNCTIONS[name])
    value, gradient = value_and_grad(objective)(X)
    request.getfixturevalue("plain_tier")
    plain = value_and_grad(objective)
    np.testing.assert_allclose(np.hstack(plain(X)), [value, *gradient], 1e-10, 1e-11)
    assert plain.derivatives == "traced"
