"""Declare a record as a class, which mypy checks, and lay it out as a NumPy type.

A field is a `float`, an `int`, a `bool`, another record, or ``Annotated[Floats, shape]``. Every
field starts at zero. The classes are never instantiated: compiled code reads the fields of
NumPy's records as attributes, and `backends.python.values.Record` does the same for Python.
"""

from typing import get_args, get_type_hints

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_SCALARS = {float: "f8", int: "i8", bool: "?"}


def dtype_of(record: type) -> np.dtype[np.void]:
    """Return the type that holds the fields of `record`, and those of its bases."""
    fields = []
    for name, hint in get_type_hints(record, include_extras=True).items():
        if get_args(hint):
            fields.append((name, np.dtype(("f8", get_args(hint)[1]))))
        else:
            fields.append((name, np.dtype(_SCALARS.get(hint) or dtype_of(hint))))
    # Flags go last, so that they share their padding.
    return np.dtype(sorted(fields, key=lambda field: field[1].itemsize == 1), align=True)
