"""torch, Dask and xarray. None is imported until it is asked for, or one of its arrays is met."""

import sys
from importlib import import_module
from typing import Any

from fastada.inputs.kinds import LABELLED, LAZY


def _has_graph(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__") and value.__dask_graph__() is not None


def _is_data_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("xarray"), "DataArray", ()))


def _load_dask() -> None:
    for name in "curve", "likelihood", "many", "shared", "sums":
        import_module(f"{__name__}.dask.{name}")


LAZY.register(_has_graph, _load_dask)
LABELLED.register(_is_data_array, lambda: import_module(f"{__name__}.xarray"))
