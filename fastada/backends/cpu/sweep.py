"""One fused pass of a rule over any number of arrays."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fastada.backends.cpu import loops
from fastada.backends.cpu.compiler import kernel
from fastada.backends.cpu.crew import Crew
from fastada.backends.cpu.parameter import Array, Parameter
from fastada.backends.cpu.threads import thread_count
from fastada.rules import Rule
from fastada.rules.element import VECTOR_SIZE

# An array's label, and an index in that array.
Place = tuple[str, tuple[int, ...]]

# With less than this to update, a thread costs more than it saves.
BYTES_PER_THREAD = 2**17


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
            group.vector[:] = rule.coefficients(t, group.vector.dtype)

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
            position = group.run()
            if position < group.size and not skipped:
                skipped = group.locate(position)
        del held  # Until here, it kept the memory behind the tables' addresses alive.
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
    """The arrays that one kernel can update, in one call."""

    def __init__(self, rule: Rule, parameters: list[Parameter], bounds: int) -> None:
        dtype = parameters[0].flat.dtype
        self.parameters = parameters
        self.table = np.array([_table_row(p) for p in parameters], np.int64)
        self.lr_scales = np.ones(len(parameters), dtype)
        self.vector = np.zeros(VECTOR_SIZE, dtype)
        self.size = size = sum(p.flat.size for p in parameters)

        arguments = self.table, self.lr_scales, self.vector, size
        bindings = {"BOUNDS": bounds, **rule.bindings}
        threads = min(thread_count(), size * dtype.itemsize // BYTES_PER_THREAD)
        self.run: Callable[[], int] = (
            Crew(loops.sweep_table, arguments, size, threads, **bindings).run
            if threads > 1
            else partial(kernel(loops.sweep_table, **bindings), *arguments, 0, size)
        )

    def locate(self, position: int) -> Place:
        """Return the place of an element, given its number among the whole group's."""
        for parameter in self.parameters:
            if position < parameter.flat.size:
                break
            position -= parameter.flat.size
        return parameter.label, parameter.index_of(position)


def _group_by_kernel(rule: Rule, parameters: list[Parameter]) -> list[_Group]:
    members: dict[tuple[Any, int], list[Parameter]] = {}
    for p in parameters:
        members.setdefault((p.flat.dtype, _kind_of_bounds(p)), []).append(p)
    return [_Group(rule, group, bounds) for (_, bounds), group in members.items()]


def _kind_of_bounds(p: Parameter) -> int:
    if np.isinf(p.box).all():
        return loops.UNBOUNDED
    return loops.UNIFORM if p.box.shape[1] == 1 else loops.ELEMENTWISE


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
