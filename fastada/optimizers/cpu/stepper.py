"""One fused pass of a rule over any number of arrays."""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fastada.backends import entries
from fastada.backends.cpu.threads import thread_count
from fastada.backends.stamps import Recipe
from fastada.backends.tiers import choose_tier, is_plain, tiered
from fastada.inputs.arrays import Array
from fastada.optimizers.cpu import loops
from fastada.optimizers.cpu.parameter import OTHER_PRECISION, Parameter
from fastada.optimizers.layout import Place
from fastada.rules import Rule
from fastada.rules.element import VECTOR_SIZE

if TYPE_CHECKING:
    from fastada.backends.cpu.team import ThreadTeam

# With less than this to update, a thread costs more than it saves.
BYTES_PER_THREAD = 2**17


def _own_threads(*args: Any, **bindings: Any) -> "ThreadTeam":
    from fastada.backends.cpu.team import ThreadTeam  # Small steps need no Numba.

    return ThreadTeam(*args, **bindings)


class Stepper:
    """The state of a rule on some arrays, and the pass that updates both.

    This is all that an optimizer asks of a back end. It serves one caller at a time.
    """

    _team: Callable[..., "ThreadTeam"] = staticmethod(_own_threads)
    #: Up to this many reals, a step in plain Python takes a few milliseconds.
    _max_plain_size = 1000

    def __init__(
        self, rule: Rule, arrays: Mapping[str, Array], bounds: Sequence[tuple[Array, Array]]
    ) -> None:
        self._parameters = [
            Parameter(label, array, pair, rule)
            for (label, array), pair in zip(arrays.items(), bounds, strict=True)
        ]
        self._stand_ins = [p for p in self._parameters if p.is_stand_in]
        self._groups = _group_by_kernel(rule, self._parameters)
        spans = sorted(byte_bounds(p.flat) for p in self._parameters if p.size)
        self._edges = np.array(spans, np.int64).ravel()
        self._needs = [group.recipe for group in self._groups]
        self._needs += {(_entering, p.dtype) for p in self._parameters}
        is_small = sum(group.size for group in self._groups) <= self._max_plain_size
        with choose_tier(is_small, *self._needs):
            self._load_kernels()

    def _load_kernels(self) -> None:
        for group in self._groups:
            group.load_kernel(self._team)
        rows = {p: row for g in self._groups for p, row in zip(g.parameters, g.table, strict=True)}
        self._entries = [
            (p.flat_gradient, p.dtype, _entering(p.dtype), rows[p]) for p in self._parameters
        ]
        self._is_plain = is_plain()

    def states(self) -> list[list[Array]]:
        """Return each array's states, as views with its shape and dtype."""
        return [[p.unflatten(row) for row in p.states] for p in self._parameters]

    def set_coefficients(self, rule: Rule, t: int) -> None:
        """Take the coefficients that `rule` has at step `t`."""
        for group in self._groups:
            group.set_coefficients(*rule.numbers(t, group.tiny))

    def set_lr_scales(self, scales: Sequence[float]) -> None:
        """Take a factor on the learning rate for each array."""
        by_parameter = dict(zip(self._parameters, scales, strict=True))
        for group in self._groups:
            group.lr_scales[:] = [by_parameter[p] for p in group.parameters]

    def run(self, gradients: Sequence[Any]) -> Place | None:
        """Check every gradient, then step. Return the place of a skipped element, if any."""
        if self._is_plain and not is_plain():  # The tiers give the same bits, so each step chooses.
            with choose_tier(True, *self._needs):
                self._load_kernels()
                return self.run(gradients)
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
        for flat_gradient, dtype, usual, row in self._entries:
            g = flat_gradient(gradients[len(held)])
            enter = usual if g.dtype is dtype else _entering(g.dtype)
            if not enter(row, g, self._edges):
                g = g.copy()
                enter(row, g, self._edges)
            held.append(g)
        return held


class _Group:
    """The arrays that one kernel can update, in one call."""

    run: Callable[[], int]

    def __init__(self, rule: Rule, parameters: list[Parameter], bounds: int) -> None:
        dtype = parameters[0].real
        self.parameters = parameters
        self.table = np.array([_table_row(p) for p in parameters], np.int64)
        self.lr_scales = np.ones(len(parameters), dtype)
        self.vector = np.zeros(VECTOR_SIZE, dtype)
        self.tiny = float(np.finfo(dtype).tiny)
        packer = struct.Struct(f"{VECTOR_SIZE}{dtype.char}")  # Quicker than assigning.
        self.set_coefficients = partial(packer.pack_into, self.vector.data, 0)
        self.size = sum(p.size for p in parameters)
        bindings = loops.bindings(rule, bounds) | {"OTHER_REAL": OTHER_PRECISION[dtype.type]}
        self.recipe: Recipe = _updater, tuple(bindings.items()), dtype

    def load_kernel(self, team: Callable[..., "ThreadTeam"]) -> None:
        """Set `run`, in the current tier."""
        size, (_, bindings, dtype) = self.size, self.recipe
        arguments = self.table, self.lr_scales, self.vector, size
        threads = min(thread_count(), size * dtype.itemsize // BYTES_PER_THREAD)
        if threads > 1:
            self.run = team(loops.update_table, arguments, size, threads, **dict(bindings)).run
        else:
            self.run = partial(_updater(bindings, dtype), *arguments, 0, size)

    def locate(self, position: int) -> Place:
        """Return the place of an element, given its number among the whole group's."""
        for parameter in self.parameters:
            if position < parameter.size:
                break
            position -= parameter.size
        return parameter.label, parameter.index_of(position)


@tiered
def _updater(bindings: tuple[tuple[str, Any], ...], dtype: np.dtype[Any]) -> Callable[..., int]:
    reals = entries.Array(dtype, 1)
    signature = entries.Array(np.int64, 2), reals, reals, int, int, int
    return entries.entry(loops.update_table, signature, **dict(bindings)).call


@tiered
def _entering(dtype: np.dtype[Any]) -> Callable[..., bool]:
    words = entries.Array(np.int64, 1)
    return entries.entry(loops.enter_gradient, (words, entries.Array(dtype, 1), words)).call


def _group_by_kernel(rule: Rule, parameters: list[Parameter]) -> list[_Group]:
    members: dict[tuple[Any, int], list[Parameter]] = {}
    for p in parameters:
        members.setdefault((p.real, _kind_of_bounds(p)), []).append(p)
    return [_Group(rule, group, bounds) for (_, bounds), group in members.items()]


def _kind_of_bounds(p: Parameter) -> int:
    if np.isinf(p.box).all():
        return loops.UNBOUNDED
    return loops.UNIFORM if p.box.shape[1] == 1 else loops.ELEMENTWISE


def _table_row(p: Parameter) -> list[int]:
    row = {
        loops.X: p.flat.ctypes.data,
        loops.STATES: p.states.ctypes.data,
        loops.BOX: p.box.ctypes.data,
        loops.SIZE: p.size,
        loops.STATE_STRIDE: p.states.strides[0] // p.states.itemsize,
    }
    return [row.get(column, 0) for column in loops.COLUMNS]
