"""What tells one problem from another, so that a checkpoint serves only its own."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from numbers import Number
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from fastada.inputs.arrays import FloatArray, as_reals
from fastada.optimize.objective import Reader
from fastada.optimize.sums.job import Job
from fastada.optimize.sums.sampling import spread_rows
from fastada.optimizers.checkpoint import encode

LIMITS = ("maxiter", "maxfun")
_MAY_CHANGE = {*LIMITS, "disp", "history"}
_FEW_ROWS = 32


def describe(job: Job) -> dict[str, Any]:
    """Return all of a job but `fun` and `args`, as JSON would read it back."""
    options = job.settings.options
    description = {
        "data": job.table.checksum(),
        "x0": [job.x0.shape, _checksum(as_reals(job.x0))],
        "bounds": job.bounds and _checksum(job.bounds),
        "method": job.settings.method,
        "jac": job.source,
        "tol": job.tol,
        "batch_size": job.batch_size,
        "options": {k: encode(v) for k, v in options.items() if k not in _MAY_CHANGE},
    }
    return json.loads(json.dumps(description, default=np.generic.item))


def fingerprint(value: object, within: tuple[int, ...] = ()) -> int:
    """Return a CRC of the numbers and text in `value`. An opaque object counts as nothing."""
    if id(value) in within:
        return 0
    return zlib.crc32(repr(_contents(value, (*within, id(value)))).encode())


def _contents(value: Any, within: tuple[int, ...]) -> object:
    if is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name, None) for field in fields(value)}
    elif isinstance(value, SimpleNamespace):
        value = vars(value)
    elif issparse(value):
        rows = value.tocsr()
        value = rows.shape, rows.data, rows.indices, rows.indptr
    elif isinstance(value, np.ma.MaskedArray):
        value = value.filled(), np.ma.getmaskarray(value)
    elif isinstance(value, Number | np.bool_) or hasattr(type(value), "to_numpy"):
        value = np.asarray(value)

    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biufc":
            return (
                value.shape,
                _checksum(value.real),
                np.iscomplexobj(value) and _checksum(value.imag),
            )
        return [fingerprint(item, within) for item in value.flat] if value.ndim else str(value)
    if isinstance(value, Mapping):
        return sorted(fingerprint(item, within) for item in value.items())
    if isinstance(value, set | frozenset):
        return sorted(fingerprint(item, within) for item in value)
    if isinstance(value, tuple | list | range):
        return [fingerprint(item, within) for item in value]
    return str(value) if value is None or isinstance(value, str | bytes | slice | np.generic) else 0


def _checksum(numbers: ArrayLike) -> int:
    """Return a CRC of real numbers as float64, a block at a time, since they may be on disk."""
    crc, array = 0, np.asarray(numbers)
    for block in np.nditer(
        array, ["external_loop", "buffered", "zerosize_ok"], None, "<f8", "C", "unsafe"
    ):
        crc = zlib.crc32(np.ascontiguousarray(block).data, crc)
    return crc


def on_few_rows(job: Job, x: FloatArray, reader: Reader) -> float:
    rows = spread_rows(job.table.rows, min(job.rows_a_step, _FEW_ROWS))
    return float(job.mean.of_batch(job.table.read(rows), x, reader)[0])


def on_all_rows(job: Job, x: FloatArray, reader: Reader) -> float:
    """Return the mean of `fun`, from a pass that is not counted as the solver's."""
    rows_read = job.mean.rows_read
    value = job.sample(job.table.rows).mean(job.mean, x, reader, job.rows_a_call)[0]
    job.mean.rows_read = rows_read
    return float(value)
