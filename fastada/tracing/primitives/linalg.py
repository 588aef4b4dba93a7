"""Factorisations. The rules are those of Giles, "Collected matrix derivative results" (2008)."""

from collections import namedtuple
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg.lapack import dgesdd, dgesv, dgetrs, dpotrf, dpotrs, dtrtri, dtrtrs

from fastada.backends.linking import Function
from fastada.tracing.arrays.base import COMPLEX, RULES, Unknown, call, contents, rule
from fastada.tracing.arrays.complexes import join, shape_of
from fastada.tracing.arrays.elementwise import apply
from fastada.tracing.blame import here
from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.elementwise.interpreter import Floats
from fastada.tracing.primitives.calls import step
from fastada.tracing.primitives.creation import asarray
from fastada.tracing.primitives.reductions import Axis, total
from fastada.tracing.record.program import TwoWay
from fastada.tracing.record.record import CURRENT

SlogdetResult = namedtuple("SlogdetResult", "sign logabsdet")
EighResult = namedtuple("EighResult", "eigenvalues eigenvectors")


def _embedded(a: Any) -> Any:
    """Return the real matrix that acts on (real, imaginary) as `a` does on complex vectors."""
    a = call(np.asarray, a)
    rows = [call(np.concatenate, row, -1) for row in ([a.real, -a.imag], [a.imag, a.real])]
    return call(np.concatenate, rows, -2)


def _from_embedded(function: Function, *matrices: Any) -> Any:
    result = function(*map(_embedded, matrices))
    m, n = result.shape[-2] // 2, result.shape[-1] // 2
    return join(result[..., :m, :n], result[..., m:, :n])


def _solve(a: Floats, b: Floats) -> tuple:
    def pull_back(g: Floats) -> tuple:
        share = dgetrs(factors, pivots, g, trans=1)[0] if a.ndim == 2 else np.linalg.solve(a.mT, g)
        return -share @ x.mT, share

    def push(da: Floats, db: Floats) -> tuple:
        change = db - da @ x
        return (dgetrs(factors, pivots, change)[0] if a.ndim == 2 else np.linalg.solve(a, change),)

    if a.ndim > 2:
        x = np.linalg.solve(a, b)
        return x, TwoWay(pull_back, push)
    factors, pivots, x, singular_at = dgesv(a, b)
    if singular_at:
        raise np.linalg.LinAlgError("singular matrix")
    return x, TwoWay(pull_back, push)


def _with_columns(solve: Function, a: Any, b: Any) -> Any:
    b = call(np.asarray, b)
    return solve(a, b[:, None])[..., 0] if b.ndim == 1 else solve(a, b)


@rule(np.linalg.solve, linalg.solve)
def solve(a: Any, b: Any, *, assume_a: Any = None, check_finite: bool = True) -> Any:
    if assume_a in ("pos", "sym", "her", "positive definite", "symmetric", "hermitian"):
        a = call(np.triu, a) + call(np.triu, a, 1).T  # SciPy reads only that half.
    if len(shape_of(b)) == 1:
        return _with_columns(solve, a, b)
    if contents((a, b)) & COMPLEX:
        return _from_embedded(solve, a, b)
    if shape_of(a)[:-2] != shape_of(b)[:-2]:
        stack = np.broadcast_shapes(shape_of(a)[:-2], shape_of(b)[:-2])
        a, b = (call(np.broadcast_to, m, stack + shape_of(m)[-2:]) for m in (a, b))
    return step(_solve, a, b)


def _inverse(a: Floats) -> tuple:
    inverse = np.linalg.inv(a)
    return inverse, TwoWay(
        lambda g: (-inverse.mT @ g @ inverse.mT,), lambda da: (-inverse @ da @ inverse,)
    )


@rule(np.linalg.inv, linalg.inv)
def _inv(a: Any, **_: Any) -> Any:
    return _from_embedded(_inv, a) if contents((a,)) & COMPLEX else step(_inverse, a)


def _determinant(a: Floats) -> tuple:
    def pull_back(g: Floats) -> tuple:
        # The cofactors exist even where the inverse does not.
        u, s, vt = np.linalg.svd(a)
        others = np.where(np.eye(s.shape[-1], dtype=bool), 1.0, s[..., None, :]).prod(-1)
        factor = g * np.sign(np.linalg.det(u) * np.linalg.det(vt))
        return ((u * (factor[..., None] * others)[..., None, :]) @ vt,)

    value = np.linalg.det(a)
    if not np.all(value):
        return value, pull_back
    return value, lambda g: ((g * value)[..., None, None] * np.linalg.inv(a).mT,)


def _log_determinant(a: Floats) -> tuple:
    return *np.linalg.slogdet(a), lambda _, g: (g[..., None, None] * np.linalg.inv(a).mT,)


@rule(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    return SlogdetResult(*step(_log_determinant, a))


def _folded(symmetric: Floats) -> Floats:
    """Turn the adjoint of a symmetric matrix into that of the lower triangle that holds it."""
    return (symmetric + symmetric.mT) * _triangle(symmetric.shape[-1], 0.5)


@lru_cache(maxsize=8)
def _triangle(size: int, diagonal: float = 1.0) -> Floats:
    """Return ones below the diagonal. Multiplying by this is far faster than `np.tril`."""
    return np.tri(size, k=-1) + diagonal * np.eye(size)


def _cholesky(a: Floats) -> tuple:
    def pull_back(g: Floats) -> tuple:
        # Murray, "Differentiation of the Cholesky decomposition" (2016).
        size, inverse = a.shape[-1], _inverse_of_lower(factor)
        inner = factor.mT @ (g * _triangle(size)) * _triangle(size, 0.5)
        return (_folded(inverse.mT @ inner @ inverse),)

    factor, fails_at = dpotrf(a, lower=1) if a.ndim == 2 else (np.linalg.cholesky(a), 0)
    if fails_at:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return factor, pull_back


def _inverse_of_lower(factor: np.ndarray) -> np.ndarray:
    return dtrtri(factor, lower=1)[0] if factor.ndim == 2 else np.linalg.inv(factor)


@rule(np.linalg.cholesky)
def cholesky(a: Any, *, upper: bool = False) -> Any:
    if upper:
        return call(np.matrix_transpose, cholesky(call(np.matrix_transpose, a)))
    return step(_cholesky, a)


def _triangular(lower: bool, transposed: bool, a: Floats, b: Floats) -> tuple:
    def pull_back(g: Floats) -> tuple:
        share = dtrtrs(a, g, lower, not transposed)[0]
        product = -x @ share.T if transposed else -share @ x.T
        return product * (_triangle(len(a)) if lower else _triangle(len(a)).T), share

    x, singular_at = dtrtrs(a, b, lower, transposed)
    if singular_at:
        raise np.linalg.LinAlgError("singular matrix")
    return x, pull_back


@rule(linalg.solve_triangular)
def solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, *, check_finite: bool = True
) -> Any:
    return _with_columns(partial(step, partial(_triangular, lower, trans not in (0, "N"))), a, b)


def _by_factor(factor: Floats, b: Floats) -> tuple:
    def pull_back(g: Floats) -> tuple:
        share, triangle = dpotrs(factor, g, lower=1)[0], factor * _triangle(len(factor))
        both = np.hstack([share, x]) @ (np.vstack([x.T, share.T]) @ triangle)
        return -both * _triangle(len(factor)), share

    x = dpotrs(factor, b, lower=1)[0]
    return x, pull_back


@rule(linalg.cho_solve)
def _cho_solve(c_and_lower: Any, b: Any, **_: Any) -> Any:
    factor, lower = c_and_lower
    return _with_columns(partial(step, _by_factor), factor if lower else factor.T, b)


def _least_squares(rcond: Any, a: Floats, b: Floats) -> tuple:
    def pull_back(g: Floats, *_: Floats) -> tuple:
        # Golub and Pereyra (1973), for a constant rank.
        share, beyond = inverse.T @ g, g - inverse @ (a @ g)
        return (b - a @ x) @ (inverse @ share).T - share @ x.T + inverse.T @ x @ beyond.T, share

    def push(da: Floats, db: Floats) -> tuple:
        turn = da.T @ (inverse.T @ x)
        change = db - da @ x + inverse.T @ (da.T @ (b - a @ x)) - a @ turn
        return inverse @ change + turn, 0.0

    u, s, vt, failed = dgesdd(a, full_matrices=0)
    if failed:
        raise np.linalg.LinAlgError("the singular value decomposition did not converge")
    rank = np.count_nonzero(s > rcond * s[0])
    inverse = vt[:rank].T / s[:rank] @ u[:, :rank].T
    x = vt[:rank].T @ (u[:, :rank].T @ b / s[:rank, None])
    return x, float(rank), TwoWay(pull_back, push)


@rule(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple:
    a, b = call(np.asarray, a), call(np.asarray, b)
    eps = np.finfo(float).eps
    rcond = eps * max(a.shape) if rcond is None else eps if rcond < 0 else rcond
    x, rank = step(partial(_least_squares, rcond), a, b.reshape(len(b), -1))
    rank, squares = int(rank), np.empty(0)
    if rank == a.shape[1] < len(a):
        squares = total((b.reshape(len(b), -1) - a @ x) ** 2, 0)
    effects = CURRENT.get().has_effects
    singular_values = Unknown("uses the singular values from lstsq, which are not traced")
    CURRENT.get().has_effects = effects
    return x[:, 0] if b.ndim == 1 else x, squares, rank, singular_values


@rule(linalg.lstsq)
def _scipy_lstsq(a: Any, b: Any, cond: Any = None, **_: Any) -> tuple:
    x, squares, *rest = lstsq(a, b, -1 if cond is None else cond)
    return x, squares[0] if squares.size and x.ndim == 1 else squares, *rest


def _eigen(decompose: Function, place: str, a: Floats) -> tuple:
    def pull_back(of_values: Floats, of_vectors: Floats) -> tuple:
        inner = of_values[..., None] * np.eye(a.shape[-1])
        if of_vectors.any():
            gaps, turns = values[..., None, :] - values[..., None], vectors.mT @ of_vectors
            is_repeated = (
                abs(gaps) + np.eye(a.shape[-1]) * abs(values).max() < 1e-8 * abs(values).max()
            )
            if (is_repeated & (abs(turns) > 1e-12 * abs(turns).max())).any():
                raise Untraceable(f"{place} uses the eigenvectors of a repeated eigenvalue")
            inner += np.divide(turns, gaps, out=np.zeros_like(gaps), where=gaps != 0)
        return (_folded(vectors @ inner @ vectors.mT),)

    values, vectors = decompose(a)
    return values, vectors, pull_back


@rule(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    if contents((a,)) & COMPLEX:
        return eigvalsh(a), Unknown("uses complex eigenvectors, which are not traced")
    a = call(np.matrix_transpose, a) if UPLO == "U" else a
    return EighResult(*step(partial(_eigen, np.linalg.eigh, here()), a))


@rule(linalg.eigh)
def _scipy_eigh(a: Any, *, lower: bool = True, eigvals_only: bool = False, **_: Any) -> Any:
    if eigvals_only or contents((a,)) & COMPLEX:
        return eigvalsh(a) if eigvals_only else eigh(a)
    return tuple(step(partial(_eigen, linalg.eigh, here()), a if lower else asarray(a).T))


@rule(np.linalg.eigvalsh, linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    # The real form of a complex matrix has each of its eigenvalues twice.
    if contents((a,)) & COMPLEX:
        return eigvalsh(_embedded(a))[..., ::2]
    return step(_eigenvalues, call(np.matrix_transpose, a) if UPLO == "U" else a)


def _eigenvalues(a: Floats) -> tuple:
    values, vectors = np.linalg.eigh(a)
    return values, lambda g: (_folded((vectors * g[..., None, :]) @ vectors.mT),)


def _singular_values(a: Floats) -> tuple:
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    return s, lambda g: ((u * g[..., None, :]) @ vt,)


def _exponential(a: Floats) -> tuple:
    frechet = partial(linalg.expm_frechet, compute_expm=False)
    return linalg.expm(a), TwoWay(lambda g: (frechet(a.T, g),), lambda da: (frechet(a, da),))


@rule(linalg.expm)
def _expm(A: Any) -> Any:
    return _from_embedded(_expm, A) if contents((A,)) & COMPLEX else step(_exponential, A)


@rule(np.linalg.norm, linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Axis = None, keepdims: bool = False, **_: Any) -> Any:
    x = asarray(x)
    if ord is None or ord == "fro" or (ord == 2 and (x.ndim == 1 or isinstance(axis, int))):
        squares = x.real**2 + x.imag**2 if x.dtype.kind == "c" else x**2
        return apply("sqrt", total(squares, axis, keepdims=keepdims))
    if x.ndim == 2 and axis is None and not keepdims:
        if ord in (2, -2, "nuc"):
            sizes = step(_singular_values, x)
        else:
            sizes = abs(x).sum(0 if abs(ord) == 1 else 1)
        return sizes.sum() if ord == "nuc" else sizes.max() if ord > 0 else sizes.min()
    if abs(ord) == np.inf:
        return call(np.max if ord > 0 else np.min, abs(x), axis, keepdims=keepdims)
    return total(abs(x) ** ord if ord else x != 0, axis, keepdims=keepdims) ** (1 / (ord or 1))


RULES.update(
    {
        **dict.fromkeys([np.linalg.det, linalg.det], lambda a, **_: step(_determinant, a)),
        **dict.fromkeys([np.linalg.svdvals, linalg.svdvals], partial(step, _singular_values)),
        **dict.fromkeys(
            [np.linalg.pinv, linalg.pinv], lambda a: lstsq(a, np.eye(shape_of(a)[0]), 1e-15)[0]
        ),
        linalg.cholesky: lambda a, lower=False, **_: cholesky(a, upper=not lower),
        linalg.cho_factor: lambda a, lower=False, **_: (cholesky(a, upper=not lower), lower),
    }
)
