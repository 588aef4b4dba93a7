"""The pattern that is read from a record, against the Jacobian itself."""

import numpy as np
import pytest
from scipy import sparse, special

from fastada.tracing.recording import Signature
from fastada.tracing.sparsity import Colouring, find_pattern
from fastada.tracing.vector import TracedVector

SIZE = 48
RNG = np.random.default_rng(0)
INDICES, SQUARE, LONG = RNG.integers(0, SIZE, 200), RNG.normal(size=(4, 4)), RNG.normal(size=5000)
BAND = sparse.diags([1.0, 2.0], [0, 3], (SIZE, SIZE), "csr")
GRID = np.linspace(-1, 3, 9)

EXACT = {
    "numbers": lambda x: [x[i] * np.sin(x[i - 1]) for i in range(SIZE)],
    "slices": lambda x: np.r_[x[:0:-1] * x[:-1], x[::5], 1.0],
    "indices": lambda x: np.exp(x[INDICES]) * x[0],
    "fused": lambda x: (np.exp(-x[:, None] * LONG[:99] ** 2) * x[3] - LONG[:99]).ravel(),
    "fused sum": lambda x: x[1:] * np.sum(np.sin(x[0] * LONG)),
    "sums": lambda x: (x.reshape(-1, 4) ** 2).sum(axis=1),
    "bins": lambda x: np.bincount(np.arange(SIZE) % 12, x * x),
    "left factor": lambda x: x.reshape(-1, 4) @ SQUARE,
    "right factor": lambda x: SQUARE @ x.reshape(-1, 4).T,
    "sparse factor": lambda x: BAND @ x,
    "special": lambda x: special.jv(1, x),
    "constant table": lambda x: np.interp(x, GRID, GRID**3),
    "transform": lambda x: np.r_[abs(np.fft.fft(x[:4] ** 2)), x[4:]],
    "solve": lambda x: np.r_[np.linalg.solve(SQUARE + x[0], x[1:5]), x[5:]],
}
# Here a slope may be zero at one point and not at another.
COVERING = {
    "where": lambda x: np.where(x[1:] > 1, x[1:], x[:-1]),
    "largest": lambda x: x.reshape(-1, 4).max(axis=1),
    "running sums": lambda x: x.reshape(-1, 4).cumsum(axis=1),
    "table": lambda x: np.interp(x[9:], GRID, x[:9]),
    "sort": lambda x: np.r_[np.sort(x[:6]), x[6:]],
}


def traced(fun, x):
    tracer = TracedVector(Signature(fun))
    tracer.evaluate(x)
    return tracer


@pytest.mark.parametrize("name", EXACT | COVERING)
def test_colours_give_the_whole_jacobian_elsewhere(name):
    tracer = traced((EXACT | COVERING)[name], np.full(SIZE, 0.5))
    pattern = find_pattern(tracer.recordings[0])
    colouring = Colouring(pattern)
    tracer.evaluate(np.random.default_rng(1).uniform(0.1, 2, SIZE))
    assert tracer.traces == 1 and len(colouring.directions) <= 12
    rows = tracer.push()
    found = colouring.expanded(tracer.push(colouring.directions))
    np.testing.assert_allclose(found.toarray(), rows, rtol=1e-12, atol=1e-14)
    if name in EXACT:
        assert np.array_equal(pattern.toarray(), rows != 0)


@pytest.mark.parametrize("fun", [np.cumsum, lambda x: x / x.sum(), lambda x: np.r_[x, x @ x]])
def test_a_result_that_depends_on_most_variables_leaves_no_pattern(fun):
    assert find_pattern(traced(fun, np.ones(SIZE)).recordings[0]) is None
