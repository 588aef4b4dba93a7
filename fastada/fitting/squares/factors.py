"""Factorise a damped curvature, in whichever way suits its pattern."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import lu_factor, lu_solve, solve_banded
from scipy.sparse import csc_array, csr_array, eye_array
from scipy.sparse.linalg import splu

from fastada.fitting.data.points import Floats


def factorised(matrix: Floats | csr_array, scale: Floats) -> Callable[[Floats], Floats]:
    """Return a solver for a symmetric matrix, scaled on both sides and given a unit diagonal."""
    if isinstance(matrix, np.ndarray):
        scaled = scale[:, None] * matrix * scale
        np.fill_diagonal(scaled, 1.0)
        factors = lu_factor(scaled, overwrite_a=True, check_finite=False)
        return partial(lu_solve, factors, check_finite=False)
    size = len(scale)
    if not matrix.diagonal().all():  # The diagonal's entries must all be stored.
        matrix = matrix + eye_array(size, format="csr")
    lengths, columns = np.diff(matrix.indptr), matrix.indices
    rows = np.repeat(np.arange(size), lengths)
    data = np.where(rows == columns, 1.0, scale[rows] * matrix.data * scale[columns])
    if (width := int((rows - columns).max())) * size <= 2 * len(data):
        bands = np.zeros((2 * width + 1, size))
        bands[width + rows - columns, columns] = data
        return partial(solve_banded, (width, width), bands, check_finite=False)
    # Minimum degree gives less fill, but takes quadratic time over a variable shared by all.
    order = "COLAMD" if 2 * lengths.max() > size else "MMD_AT_PLUS_A"
    panel = 1 if len(data) < 8 * size else None
    symmetric = csc_array((data, columns.copy(), matrix.indptr), matrix.shape)
    return splu(symmetric, order, 0.0, panel, panel, {"SymmetricMode": True}).solve
