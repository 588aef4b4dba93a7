"""L D L', against LAPACK."""

import numpy as np
from numpy.testing import assert_allclose

from fastada.numerics.cholesky import eliminate, explained

ROOT = np.random.default_rng(0).normal(size=(5, 9))


def factorise(matrix, left_out=None):
    w = np.pad(matrix, [(2, 1), (3, 1)], constant_values=np.nan)
    for i in range(len(matrix)):
        eliminate(w, 2, 3, i)
        w[2 + i, 3 + i] = 0.0 if i == left_out else matrix[i, i] - explained(w, 2, 3, i)
    block = w[2:-1, 3:-1]
    return (np.tril(block, -1) + np.eye(len(matrix))) * np.sqrt(block.diagonal())


def test_the_factor_is_lapacks():
    assert_allclose(factorise(ROOT @ ROOT.T), np.linalg.cholesky(ROOT @ ROOT.T), atol=1e-14)


def test_a_zero_pivot_takes_no_part():
    kept = np.ix_([0, 1, 3, 4], [0, 1, 3, 4])
    expected = np.linalg.cholesky((ROOT @ ROOT.T)[kept])
    assert_allclose(factorise(ROOT @ ROOT.T, left_out=2)[kept], expected, atol=1e-14)
