"""One fused pass of a rule over any number of arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fastada.backends.cpu import loops
from fastada.backends.cpu.compiler import kernel
from fastada.backends.cpu.parameter import Array, Parameter
from fastada.backends.cpu.threads import map_ranges, thread_count
from fastada.rules import Rule

# An array's label, and an index in that array.
Place = tuple[str, tuple[int, ...]]

# With less than this to update, a thread takes longer to wake than it saves.
BYTES_PER_THREAD = 2**19
HEAD_START = 2**19


class Sweep:
    """The state of a rule on some arrays, and the pass that updates both.

    This is all that an optimizer asks of a back end. It serves one caller at a time.
    """

    def __init__(
        self, rule: Rule, arrays: Mapping[str, Array], bounds: Sequence[tuple[Array, Array]]
    ) -> None:
        self._parameters = [
            Parameter(label, array, pair, rule)
            for (label, array), pair in zip(arrays.items(), bounds, strict=True)
        ]
        self._stand_ins = [p for p in self._parameters if p.is_stand_in]
        self._groups = _group_by_kernel(rule, self._parameters)
        rows = {p: row for g in self._groups for p, row in zip(g.parameters, g.table, strict=True)}
        self._entries = [(p.flat_gradient, rows[p]) for p in self._parameters]
        spans = sorted(byte_bounds(p.flat) for p in self._parameters if p.flat.size)
        self._edges = np.array(spans, np.int64).ravel()
        self._enter_gradient = kernel(loops.enter_gradient)

    def states(self) -> list[list[Array]]:
        """Return each array's states, as views with its shape and dtype."""
        return [[p.unflatten(row) for row in p.states] for p in self._parameters]

    def set_coefficients(self, rule: Rule, t: int) -> None:
        """Take the coefficients that `rule` has at step `t`."""
        for group in self._groups:
            group.vector = rule.coefficients(t, group.vector.dtype)

    def set_lr_scales(self, scales: Sequence[float]) -> None:
        """Take a factor on the learning rate for each array."""
        by_parameter = dict(zip(self._parameters, scales, strict=True))
        for group in self._groups:
            group.lr_scales[:] = [by_parameter[p] for p in group.parameters]

    def run(self, gradients: Sequence[Any]) -> Place | None:
        """Check every gradient, then step. Return the place of a skipped element, if any."""
        held = self._enter(gradients)
        for parameter in self._stand_ins:
            parameter.dense[...] = parameter.array
        skipped = None
        for group in self._groups:
            place = group.run(held)
            skipped = skipped or place
        for parameter in self._stand_ins:
            parameter.array[...] = parameter.dense
        return skipped

    def _enter(self, gradients: Sequence[Any]) -> list[Array]:
        """Put the gradients' addresses in the tables. Return the arrays at those addresses."""
        held: list[Array] = []
        for flat_gradient, row in self._entries:
            g = flat_gradient(gradients[len(held)])
            if self._enter_gradient(row, g, self._edges):  # The pass would change it as it went.
                g = g.copy()
                self._enter_gradient(row, g, self._edges)
            held.append(g)
        return held


class _Group:
    """The arrays that one kernel can update, in one call for each thread."""

    def __init__(self, rule: Rule, parameters: list[Parameter], bounds_stride: int) -> None:
        dtype = parameters[0].flat.dtype
        self.parameters = parameters
        self.table = np.array([_table_row(p) for p in parameters], np.int64)
        self.lr_scales = np.ones(len(parameters), dtype)
        self.vector = np.empty(0, dtype)
        self._size = sum(p.flat.size for p in parameters)
        self._threads = min(thread_count(), self._size * dtype.itemsize // BYTES_PER_THREAD)
        self._kernel = kernel(loops.sweep_table, BOUNDS_STRIDE=bounds_stride, **rule.bindings)

    def run(self, gradients: list[Array]) -> Place | None:
        if self._threads > 1:
            skipped = self._run_threaded(gradients)
        else:
            skipped = self._kernel(self.table, self.lr_scales, self.vector, 0, self._size)
        return None if skipped < 0 else self._locate(skipped)

    def _run_threaded(self, gradients: list[Array]) -> int:
        # `held` keeps the gradients' memory alive for a thread that outlasts a Ctrl-C.
        def run_part(start: int, stop: int, held: list[Array] = gradients) -> int:
            return self._kernel(self.table, self.lr_scales, self.vector, start, stop)

        skipped = map_ranges(
            run_part, self._size, self._threads, HEAD_START // self.vector.itemsize
        )
        return next((position for position in skipped if position >= 0), -1)

    def _locate(self, position: int) -> Place:
        for parameter in self.parameters:
            if position < parameter.flat.size:
                break
            position -= parameter.flat.size
        return parameter.label, parameter.index_of(position)


def _group_by_kernel(rule: Rule, parameters: list[Parameter]) -> list[_Group]:
    members: dict[tuple[Any, int], list[Parameter]] = {}
    for p in parameters:
        members.setdefault((p.flat.dtype, int(p.box.shape[1] > 1)), []).append(p)
    return [_Group(rule, group, bounds_stride) for (_, bounds_stride), group in members.items()]


def _table_row(p: Parameter) -> list[int]:
    row = {
        loops.X: p.flat.ctypes.data,
        loops.GRADIENT: 0,
        loops.STATES: p.states.ctypes.data,
        loops.BOX: p.box.ctypes.data,
        loops.SIZE: p.flat.size,
        loops.STATE_STRIDE: p.states.strides[0] // p.states.itemsize,
    }
    return [row[column] for column in loops.COLUMNS]
