"""Products of matrices, and all that can be written as one."""

from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from fastada.tracing.arrays.array import as_array, c_strides, contiguous, fresh
from fastada.tracing.arrays.base import BILINEAR, LINEAR, RULES, call, contents, rule
from fastada.tracing.arrays.complexes import shape_of
from fastada.tracing.arrays.elementwise import apply, store
from fastada.tracing.elementwise.interpreter import Floats
from fastada.tracing.primitives.calls import step
from fastada.tracing.primitives.reductions import total
from fastada.tracing.record import program
from fastada.tracing.record.record import CURRENT, LARGE, Record
from fastada.tracing.record.regions import ACTIVE, CONSTANT
from fastada.tracing.record.steps import PRODUCT, VALUES, Matrix

# Past this many multiplications, BLAS repays the return to Python.
# It does so sooner on two matrices.
_MOST_PRODUCTS = 100_000


def _dense(value: Any) -> Any:
    return as_array(value) if contents((value,)) else np.asarray(value)


@rule(np.matmul, kind=BILINEAR)
def matmul(a: Any, b: Any, out: Any = None) -> Any:
    a, b = _dense(a), _dense(b)
    if not (a.shape and b.shape) or a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} are not aligned")
    if len(a.shape) == len(b.shape) == 1:
        return apply("multiply", a, b, summed=True)
    if len(b.shape) > 2:
        return store(_stacked(a, b), out)
    shape, k = a.shape[:-1] + b.shape[1:], a.shape[-1]
    m, n, record = prod(a.shape[:-1]), prod(b.shape[1:]), CURRENT.get()
    if not m * k * n:
        return np.zeros(shape)
    if len(a.shape) > 2:
        a = a.reshape(m, k)
    if not record.prefers_kernel and m * k * n > (
        _MOST_PRODUCTS if min(m, n) == 1 else _MOST_PRODUCTS // 8
    ):
        a, b = a.reshape(m, k), b.reshape(k, n)
        return store(_by_blas(a, b, (m, n)).reshape(shape), out)
    (left, level), (right, other_level) = _matrix(record, a, 0), _matrix(record, b, 1)
    start = record.allocate(m * n)
    record.add(PRODUCT, start, record.describe((m, k, n, *left, *right)))
    return store(fresh(record, start, shape, max(level, other_level)), out)


def _matrix(record: Record, a: Any, missing_axis: int) -> tuple[Matrix, int]:
    """Describe a matrix, or a vector as a row or a column. Return its level too."""
    if contents((a,)):
        offset, strides = a.layout() or (contiguous(a), None)
        source, level = VALUES, a.buffer.level
    elif a.ndim == 2 and a.shape[missing_axis] > a.shape[1 - missing_axis] and a.size < LARGE:
        # The copy's long axis is made contiguous, so that the inner loops are long.
        source, offset, level = VALUES, record.block(a if missing_axis else a.T), CONSTANT
        strides = (a.shape[1], 1) if missing_axis else (1, len(a))
    else:
        (source, offset, strides), level = record.locate(a), CONSTANT
    strides = list(strides or c_strides(a.shape))
    if len(strides) == 1:
        strides.insert(missing_axis, 0)
    return (source, offset, strides[0], strides[1], level == ACTIVE), level


def _by_blas(a: Any, b: Any, shape: tuple[int, ...]) -> Any:
    # BLAS reads a transposed matrix in place.
    factors = [(f.T, True) if _is_transposed(f) else (f, False) for f in (a, b)]
    flipped = [is_flipped for _, is_flipped in factors]
    wanted = [bool(contents((f,))) and f.buffer.level == ACTIVE for f in (a, b)]
    return step(
        partial(_product, flipped, wanted),
        *(f for f, _ in factors),
        shapes=[shape],
        structure=program.MULTILINEAR,
    )


def _is_transposed(a: Any) -> bool:
    view = getattr(a, "listing", None)
    is_regular_view = isinstance(view, np.ndarray) and not a.buffer.irregular
    return is_regular_view and view.ndim == 2 and not view.flags.c_contiguous and view.flags.fortran  # type: ignore[union-attr]


def _product(flipped: list[bool], wanted: list[bool], a: Floats, b: Floats) -> tuple:
    a, b = a.mT if flipped[0] else a, b.mT if flipped[1] else b

    def pull_back(g: Floats) -> tuple:
        left = (b @ g.mT if flipped[0] else g @ b.mT) if wanted[0] else None
        return left, (g.mT @ a if flipped[1] else a.mT @ g) if wanted[1] else None

    return a @ b, pull_back


def _stacked(a: Any, b: Any) -> Any:
    if a.ndim == 1:
        return _stacked(a[None], b)[..., 0, :]
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*stack, a.shape[-2], b.shape[-1])
    if prod(shape) * a.shape[-1] <= _MOST_PRODUCTS // 10:
        return total(a[..., :, :, None] * b[..., None, :, :], -2)
    a, b = (call(np.broadcast_to, f, stack + f.shape[-2:]) for f in (a, b))
    return _by_blas(a, b, shape)


@rule(np.dot, kind=BILINEAR)
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    if not (shape_of(a) and shape_of(b)):
        return apply("multiply", a, b)
    return store(matmul(a, b) if len(shape_of(b)) < 3 else _tensordot(a, b, (-1, -2)), out)


@rule(np.tensordot, kind=BILINEAR)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = _dense(a), _dense(b)
    pairs = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for i, j in zip(*map(np.atleast_1d, pairs), strict=True):
        right[j] = left[i]
    kept = [n for n in left + right if (n in left) != (n in right)]
    return _contract((a, left), (b, right), kept)[0]


#: An array, and a name for each axis.
Tensor = tuple[Any, list[Any]]


def _arranged(tensor: Tensor, names: list[Any]) -> Any:
    """Take diagonals, sum and transpose, so that the axes are those named."""
    a, own = tensor
    while repeated := [name for name in own if own.count(name) > 1]:
        first = own.index(repeated[0])
        second = own.index(repeated[0], first + 1)
        a = call(np.diagonal, a, 0, first, second)
        own = [name for k, name in enumerate(own) if k not in (first, second)] + repeated[:1]
    if summed := tuple(k for k, name in enumerate(own) if name not in names):
        a, own = call(np.sum, a, summed), [name for name in own if name in names]
    return a if own == names else a.transpose([own.index(name) for name in names])


def _contract(left: Tensor, right: Tensor, wanted: list[Any]) -> Tensor:
    """Multiply two tensors as stacks of matrices, and sum over the axes that are not wanted."""
    ours, theirs = dict(zip(left[1], left[0].shape, strict=True)), dict.fromkeys(right[1])
    sizes = ours | dict(zip(right[1], right[0].shape, strict=True))
    stack = [name for name in ours if name in theirs and name in wanted]
    inner = [name for name in ours if name in theirs and name not in wanted]
    rows = [name for name in ours if name not in theirs and name in wanted]
    columns = [name for name in theirs if name not in ours and name in wanted]
    s, m, k, n = (prod(sizes[name] for name in group) for group in (stack, rows, inner, columns))
    a = call(np.reshape, _arranged(left, stack + rows + inner), (s, m, k) if stack else (m, k))
    b = call(np.reshape, _arranged(right, stack + inner + columns), (s, k, n) if stack else (k, n))
    names = stack + rows + columns
    result = a * b if k == 1 else call(np.matmul, a, b)
    return call(np.reshape, result, [sizes[name] for name in names]), names


@rule(np.einsum)
def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    inputs, arrow, output = subscripts.replace(" ", "").replace("...", ".").partition("->")
    arrays = [call(np.asarray, operand) for operand in operands]
    terms = inputs.split(",")
    hidden = [
        a.ndim - len(term) + 1 if "." in term else 0 for a, term in zip(arrays, terms, strict=True)
    ]
    if not arrow:
        output = "." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))

    def names(term: str, count: int) -> list[Any]:
        before, dots, after = term.partition(".")
        return [*before, *(range(-count, 0) if dots else ()), *after]

    tensors = list(zip(arrays, map(names, terms, hidden), strict=True))
    sizes = {name: n for a, own in tensors for name, n in zip(own, a.shape, strict=True) if n != 1}
    for k, (a, own) in enumerate(tensors):
        if (shape := tuple(sizes.get(name, 1) for name in own)) != a.shape:
            tensors[k] = call(np.broadcast_to, a, shape), own
    wanted = names(output, max(hidden))
    while len(tensors) > 1:
        first, second, *rest = tensors
        tensors = [_contract(first, second, wanted + [n for _, own in rest for n in own]), *rest]
    return _arranged(tensors[0], wanted)


@rule(np.cross, kind=BILINEAR)
def _cross(a: Any, b: Any) -> Any:
    a, b, after, before = _dense(a), _dense(b), [1, 2, 0], [2, 0, 1]
    if a.shape[-1] == b.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    return a[..., after] * b[..., before] - a[..., before] * b[..., after]


@rule(np.kron, kind=BILINEAR)
def _kron(a: Any, b: Any) -> Any:
    ndim = max(len(shape_of(a)), len(shape_of(b)), 1)
    a, b = call(np.array, a, ndmin=ndim), call(np.array, b, ndmin=ndim)
    each = slice(None)
    return (a[(each, None) * ndim] * b[(None, each) * ndim]).reshape(np.multiply(a.shape, b.shape))


@rule(np.linalg.matrix_power)
def _matrix_power(a: Any, n: int) -> Any:
    a = call(np.linalg.inv, a) if n < 0 else call(np.asarray, a)
    result = a.copy() if n else np.eye(a.shape[-1])
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ a if bit == "1" else result @ result
    return result


def outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    return call(ufunc, call(np.reshape, a, shape_of(a) + (1,) * len(shape_of(b))), b)


def sparse_product(dense: Any, matrix: Any) -> Any:
    """Return `matrix @ dense` for a constant sparse matrix."""
    matrix, dense = matrix.tocsr(), as_array(dense)
    if dense.shape[:1] != matrix.shape[1:]:
        raise ValueError(f"matmul: shapes {matrix.shape} and {dense.shape} are not aligned")
    if dense.ndim == 1 and 0 < matrix.nnz < _MOST_PRODUCTS // 20:
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        return call(np.bincount, rows, dense[matrix.indices] * matrix.data, matrix.shape[0])
    transposed, shape = matrix.T, matrix.shape[:1] + dense.shape[1:]
    return step(
        lambda x: (matrix @ x, lambda g: (transposed @ g,)),
        dense,
        shapes=[shape],
        structure=program.LINEAR,
    )


RULES.update(
    {
        np.outer: lambda a, b: outer(np.multiply, call(np.ravel, a), call(np.ravel, b)),
        np.inner: lambda a, b: call(np.tensordot, a, b, (-1, -1)) if shape_of(a) else _dot(a, b),
        np.vdot: lambda a, b: call(np.dot, call(np.conj, call(np.ravel, a)), call(np.ravel, b)),
        np.vecdot: lambda a, b, axis=-1: (call(np.conj, a) * b).sum(axis),
        np.linalg.multi_dot: lambda arrays: reduce(partial(call, np.dot), arrays),
        sparse_product: sparse_product,
    }
)
LINEAR.add(sparse_product)
