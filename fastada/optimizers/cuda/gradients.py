"""Find where each gradient of a step lies, in as little time on the host as can be."""

import sys
from bisect import bisect_right
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

from numpy.lib.array_utils import byte_bounds

from fastada.backends.cuda.arrays import stream_of
from fastada.backends.cuda.libraries import is_cupy, is_tensor
from fastada.backends.cuda.memory import DeviceArray
from fastada.optimizers.cuda.parameter import Parameter, extent
from fastada.optimizers.tensors import layout_check


class Located(NamedTuple):
    """Gradients, checked."""

    addresses: list[int]
    #: Copies to make first, from and to, for those that cannot be read where they are.
    copies: list[tuple[DeviceArray, DeviceArray]]
    streams: set[int]


class Locator:
    """Checks gradients. One that looks like the last, to its own library, needs no more."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._parameters = parameters
        spans = sorted(byte_bounds(extent(p.dense)) for p in parameters if p.size)
        self._edges = [edge for span in spans for edge in span]
        # For each parameter: the type of its last gradient, how to look at one, and what was seen.
        self._known: list[tuple[Any, Any, Any]] = [_UNKNOWN] * len(parameters)
        self._addresses = [0] * len(parameters)
        self._same_tensors: Any = None

    def __call__(self, gradients: Sequence[Any]) -> Located:
        if self._same_tensors and self._same_tensors(*gradients):
            addresses = list(map(sys.modules["torch"].Tensor.data_ptr, gradients))
            if addresses == self._addresses or all(map(self._is_usable, count(), addresses)):
                self._addresses = addresses
                return Located(addresses, [], {stream_of(gradients[0])})
        located = self._one_by_one(gradients)
        in_place = not located.copies and all(map(is_tensor, gradients))
        self._same_tensors = layout_check(gradients) if in_place else None
        return located

    def _one_by_one(self, gradients: Sequence[Any]) -> Located:
        located, last, familiar = Located(self._addresses.copy(), [], set()), self._addresses, {}
        for k, (kind, look, seen) in enumerate(self._known):
            g = gradients[k]
            if type(g) is kind:
                layout, address = look(g)
                if layout == seen and (address == last[k] or self._is_usable(k, address)):
                    located.addresses[k], familiar[kind] = address, g
                    continue
            self._examine(k, g, located)
        # In these libraries a stream belongs to the thread, not the array.
        located.streams.update(map(stream_of, familiar.values()))
        self._addresses = located.addresses
        return located

    def _examine(self, k: int, g: object, located: Located) -> None:
        parameter, self._known[k] = self._parameters[k], _UNKNOWN
        view = parameter.gradient(g)
        located.streams.add(view.stream)
        # A resolved conjugate is a temporary, and not writeable: it must be held for the copy.
        plain = view.is_contiguous and view.dtype == parameter.dtype and view.writeable
        if not (plain and self._is_usable(k, view.address)):
            staging = parameter.staging(view)
            located.copies.append((view, staging))
            located.addresses[k] = staging.address
            return
        located.addresses[k] = view.address
        if look := _look_at_tensor if is_tensor(g) else _look_at_cupy if is_cupy(g) else None:
            self._known[k] = type(g), look, look(g)[0]

    def _is_usable(self, k: int, address: int) -> bool:
        """Whether a dense gradient here is aligned, and clear of all that the step changes."""
        parameter = self._parameters[k]
        edge = bisect_right(self._edges, address)
        end = address + parameter.size * parameter.real.itemsize
        clear = edge % 2 == 0 and (edge == len(self._edges) or end <= self._edges[edge])
        return clear and address % parameter.real.itemsize == 0


_UNKNOWN = (None, None, None)


def _look_at_tensor(g: Any) -> tuple[Any, int]:
    return (g.dtype, g.shape, g.stride(), g.device, g.is_conj(), g.is_neg()), g.data_ptr()


def _look_at_cupy(g: Any) -> tuple[Any, int]:
    return (g.dtype, g.shape, g.strides, g.data.device_id), g.data.ptr
