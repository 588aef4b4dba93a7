"""One parameter array on a GPU, and the gradients that arrive for it."""

from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastada.backends.cuda.arrays import view_of
from fastada.backends.cuda.libraries import DEFAULT_STREAM
from fastada.backends.cuda.memory import DeviceArray, empty
from fastada.inputs import in_place
from fastada.optimizers.layout import Layout


def as_parameters(values: Mapping[str, Any]) -> dict[str, DeviceArray]:
    """Return views of device arrays, or say why they cannot be updated in place together."""
    filled = [(label, value) for label, value in values.items() if all(value.shape)]
    device = view_of(*filled[0]).device if filled else None
    arrays = {label: view_of(label, value, device) for label, value in values.items()}
    for label, array in arrays.items():
        in_place.check_updatable(label, array, array.writeable)
    in_place.require_disjoint({label: extent(array) for label, array in arrays.items()})
    return arrays


def extent(array: DeviceArray) -> Any:
    """Return something whose addresses NumPy can compare with another's. It must not read them."""
    return SimpleNamespace(__array_interface__=array.__cuda_array_interface__, size=array.size)


class Parameter(Layout):
    """A device array that a step updates.

    Attributes
    ----------
    array
        The caller's array, with its axes in memory order.
    dense
        `array` itself or, if that has gaps, a stand-in to step instead.
    """

    def __init__(self, label: str, array: DeviceArray) -> None:
        super().__init__(label, array)
        # The stream that is current now may be gone by the first step.
        self.array = array = replace(array.transpose(self._axes), stream=DEFAULT_STREAM)
        self.dense = array if array.is_contiguous else self._new_buffer(array)
        self._staging: DeviceArray | None = None

    def gradient(self, g: object) -> DeviceArray:
        """Check `g`, and return it with its axes in the order of `array`."""
        view = view_of(f"the gradient of {self.label}", g, self.array.device)
        in_place.check_gradient(self.label, g, view, self)
        return view.transpose(self._axes)

    def staging(self, gradient: DeviceArray) -> DeviceArray:
        """Return a place for gradients that cannot be read where they are. A graph may keep it."""
        if self._staging is None:
            self._staging = self._new_buffer(gradient)
        return self._staging

    def unflatten_on_device(self, flat: DeviceArray) -> DeviceArray:
        return flat.recast(self._lengths).transpose(self._inverse)

    def _new_buffer(self, like: DeviceArray) -> DeviceArray:
        return empty(like.device, like.shape, self.dtype, like.stream)


class State:
    """One of a parameter's states, read and written from the host in the parameter's shape."""

    def __init__(self, parameter: Parameter, reals: DeviceArray) -> None:
        self.shape, self.dtype = parameter.shape, parameter.dtype
        self._parameter, self._flat = parameter, reals.recast((parameter.array.size,), self.dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._parameter.unflatten_on_device(self._flat).__cuda_array_interface__

    def copy(self) -> NDArray[Any]:
        return self._parameter.unflatten(self._flat.read())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.copy(), dtype)

    def __setitem__(self, everything: object, values: NDArray[Any]) -> None:
        self._flat.write(self._parameter.flatten(values))
