"""Read a list in `p0` or `bounds`: it has a map for each parameter, or is an array's rows."""

from typing import Any

import numpy as np

from fastada.backends.devices import on_host
from fastada.fitting.data.parameters import Model, parameter_names, signature_of
from fastada.inputs.arrays import Shape, common_shape
from fastada.inputs.masks import mask_of, masked_as_nan, with_masks


def stacked_maps(model: Model, name: str, value: Any, series: Shape) -> Any:
    """Return (..., p) for a list with a number or a map for each parameter, and else `value`."""
    if not isinstance(value, list | tuple):
        return _parameters_last(model, name, value)
    entries = [on_host(name, with_masks(entry)) for entry in value]
    shapes = {tuple(np.shape(entry)) for entry in entries}
    if not (sizes := shapes - {()}):
        return value
    fits = common_shape(series, *sizes) if min(map(len, sizes)) >= len(series) else None
    if len(shapes) == 1:
        whole = (len(entries), *min(shapes))
        as_rows = _merit(model, whole[-1], common_shape(series, whole[:-1]), series)
        as_maps = _merit(model, len(entries), fits, series)
        if as_rows > as_maps or not as_maps:
            return value
        if as_rows == as_maps and not _reads_alike(entries):
            raise ValueError(
                f"{name} could list a map for each parameter, or the rows of an array of shape "
                f"(..., p). Pass np.stack({name}, axis=-1) for maps, or np.array({name}) for rows"
            )
    if fits is None:
        raise ValueError(
            f"each entry of {name} must be a number, or have a value for each fit, "
            f"in shape {series}; got {min(sizes - {series})}"
        )
    return stack_parameters(entries)


def _parameters_last(model: Model, name: str, array: Any) -> Any:
    """Put named columns in the model's order, and refuse maps stacked along the first axis."""
    shape: Shape = getattr(array, "shape", ())
    if len(shape) < 2 or shape[-1] == 1:
        return array
    if not _takes(model, shape[-1]) and _takes(model, shape[0]):
        raise ValueError(
            f"{name} must have shape (..., p), but has the model's {shape[0]} parameters along "
            f"its first axis, in shape {shape}: pass np.moveaxis({name}, 0, -1)"
        )
    if hasattr(array, "columns") and set(array.columns) == set(names := parameter_names(model)):
        return array[names]
    return array


def stack_parameters(maps: list[Any]) -> Any:
    """Return (..., p). A masked value becomes NaN, which fails its own fit."""
    filled = (masked_as_nan(entry) if mask_of(entry).any() else entry for entry in maps)
    return np.stack(np.broadcast_arrays(*filled), axis=-1)


def _merit(model: Model, count: int, fits: Shape | None, series: Shape) -> int:
    """Rank a reading: it must broadcast, should suit the model, and had better add no fits."""
    return 0 if fits is None else 1 + 2 * _takes(model, count) + (fits == series)


def _takes(model: Model, count: int) -> bool:
    try:
        signature_of(model).bind(*range(count + 1))
    except TypeError:
        return False
    except ValueError:  # It has no signature.
        pass
    return True


def _reads_alike(entries: list[Any]) -> bool:
    rows = np.array([masked_as_nan(entry) for entry in entries])
    return np.array_equal(rows, np.moveaxis(rows, 0, -1))
