"""One fused pass of a rule over any number of arrays on a GPU. It never waits for the GPU."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastada.backends.cuda.arrays import stream_of
from fastada.backends.cuda.copies import copy, fill
from fastada.backends.cuda.kernels import THREADS, Kernel, Pointer
from fastada.backends.cuda.libraries import DEFAULT_STREAM, library_of
from fastada.backends.cuda.memory import DeviceArray, empty, mapped_zeros, to_device
from fastada.optimizers.bounds import Pair
from fastada.optimizers.cuda import loops
from fastada.optimizers.cuda.coefficients import Coefficients
from fastada.optimizers.cuda.gradients import Locator
from fastada.optimizers.cuda.graphs import Clock
from fastada.optimizers.cuda.parameter import Parameter, State
from fastada.optimizers.hyperparameters import Hyperparameters
from fastada.optimizers.layout import Place
from fastada.rules import Rule

ALIGNMENT = 32  # Each array's state starts on a cache line.
# The words that one launch can write to the device: few for one array, as each takes time.
FEW_WORDS, MANY_WORDS = 16, 256


class DeviceStepper:
    """The state of a rule on some device arrays, and the pass that updates both.

    What changes between steps is in a row of words on the device: a flag that enables the
    pass, the gradients' addresses, the rule's coefficients, and the learning rates. It serves
    one caller at a time.
    """

    def __init__(
        self, settings: Hyperparameters, arrays: Mapping[str, DeviceArray], bounds: Sequence[Pair]
    ) -> None:
        self._parameters = parameters = [Parameter(*item) for item in arrays.items()]
        self._device = device = parameters[0].array.device
        self._stand_ins = [p for p in parameters if p.dense is not p.array]
        self._locate = Locator(parameters)
        self._owners = _one_for_each_stream([p.array.owner for p in parameters])

        reals = dict.fromkeys(p.real for p in parameters)
        self._groups = [_Group(settings.rule, real, parameters, bounds) for real in reals]
        self._first_coefficient = 1 + len(parameters)
        self._coefficients = self._lay_out(settings)
        edges = list(accumulate(self._coefficients.lengths, initial=self._first_coefficient))
        self._words = np.ones(edges[-1], np.int64)
        self._sent = empty(device, self._words.shape, np.int64)
        self._report, report = mapped_zeros(device, (1,), np.int64)
        parts = [self._sent[start:stop] for start, stop in pairwise(edges)]
        for k, group in enumerate(self._groups):
            group.bind(self._sent[:1], self._sent[1:], parts[k :: len(reals)], report)
        self._width = FEW_WORDS if len(self._words) <= FEW_WORDS else MANY_WORDS
        self._write = _WRITE_WORDS.bind(device, self._sent, 0, 0, (0,) * self._width)
        device.synchronize(DEFAULT_STREAM)

        self._addresses: list[int] = []
        self._clock: Clock | None = None
        self._t, self._is_current = 0, False

    def follow(self, settings: Hyperparameters, t: int) -> None:
        """Take other coefficients or another count of steps. Call `count_steps` first."""
        before, self._coefficients = self._coefficients, self._lay_out(settings)
        self._t, self._is_current = t, False
        if self._clock is None:
            return
        if t == self._clock.count and self._coefficients.has_the_rows_of(before):
            self._clock.hold(self._coefficients.rest)
        else:
            self._clock.start(t, self._coefficients)

    def count_steps(self) -> int:
        """Return the number of steps taken. That waits for the GPU if a graph may hold some."""
        if self._clock is None:
            return self._t
        self._device.synchronize()
        self._clock.refill()
        return self._clock.count

    def states(self) -> list[list[State]]:
        """Wait for the steps under way, and return each array's states."""
        self._device.synchronize()
        states = {p: group.states(p) for group in self._groups for p in group.members}
        return [states[p] for p in self._parameters]

    def run(self, gradients: Sequence[Any]) -> None:
        """Check every gradient, then queue a step in the order of the arrays' streams."""
        with self._device:  # CuPy has a current stream for each device.
            addresses, copies, streams = self._locate(gradients)
            stream = stream_of(self._owners[0])
            streams.update(map(stream_of, self._owners[1:]), (stream,))
        self._device.require_one_capture(streams)
        if len(streams) == 1:
            self._queue(addresses, copies, stream)
        else:
            with self._device.joined(stream, streams):
                self._queue(addresses, copies, stream)

    def take_skipped(self) -> Place | None:
        """Return the label and index of an element that a finished step skipped, if any."""
        if self._clock:
            self._clock.raise_if_refused()
        if not (word := int(self._report[0])):
            return None
        self._report[0] = 0
        number, position = divmod(word - 1, 2**loops.POSITION_BITS)
        return self._parameters[number].label, self._parameters[number].index_of(position)

    def _lay_out(self, settings: Hyperparameters) -> Coefficients:
        return Coefficients(settings, {group.real: group.numbers for group in self._groups})

    def _queue(self, addresses: list[int], copies: list[Any], stream: int) -> None:
        if self._clock is None and self._device.is_capturing(stream):
            self._clock = Clock(self._sent[:1], self._sent[self._first_coefficient :])
            self._clock.start(self._t, self._coefficients)
        if self._clock:  # From now on any step may be a replay, which the host knows nothing of.
            self._send(addresses, self._first_coefficient, stream)
            self._clock.tick(stream)
        elif not self._is_current or addresses != self._addresses:
            if not self._is_current:
                parts = self._coefficients.row(self._t + 1), self._coefficients.rest
                np.concatenate(parts, out=self._words[self._first_coefficient :])
            self._send(addresses, len(self._words), stream)
            self._is_current = not self._coefficients.vary

        for source, target in copies:
            copy(source, target, stream)
        for parameter in self._stand_ins:
            copy(parameter.array, parameter.dense, stream)
        for group in self._groups:
            group.launch(group.tiles, THREADS, stream)
        for parameter in self._stand_ins:
            copy(parameter.dense, parameter.array, stream)
        self._t += 1

    def _send(self, addresses: list[int], stop: int, stream: int) -> None:
        self._words[1 : self._first_coefficient] = self._addresses = addresses
        arguments = self._write.words[-self._width - 2 :]
        for start in range(0, stop, self._width):
            count = min(self._width, stop - start)
            arguments[0], arguments[1] = start, count
            arguments[2 : 2 + count] = self._words[start : start + count]
            self._write(1, THREADS, stream)


class _Group:
    """The arrays of one precision, which one launch updates."""

    def __init__(
        self, rule: Rule, real: np.dtype, parameters: list[Parameter], bounds: Sequence[Pair]
    ) -> None:
        self._rule, self.real = rule, real
        self.numbers = [k for k, p in enumerate(parameters) if p.real == real]
        self.members = members = [parameters[k] for k in self.numbers]
        boxes = [parameters[k].lay_out_bounds(*bounds[k]) for k in self.numbers]

        self._table = table = np.zeros((len(members), len(loops.COLUMNS)), np.int64)
        sizes, widths = np.array([p.size for p in members]), np.array([b.shape[1] for b in boxes])
        tiles, lengths = -(-sizes // loops.TILE), -(-sizes // ALIGNMENT) * ALIGNMENT
        table[:, loops.X] = [p.dense.address for p in members]
        table[:, loops.NUMBER], table[:, loops.SIZE] = self.numbers, sizes
        table[:, loops.BOX_STEP] = widths > 1
        for column, counts in (
            (loops.STATES, lengths),
            (loops.BOX, widths),
            (loops.FIRST_TILE, tiles),
        ):
            table[:, column] = np.cumsum(counts) - counts
        self.tiles = int(tiles.sum())

        device = members[0].array.device
        self._owners = to_device(device, np.arange(len(members), dtype=np.int32).repeat(tiles))
        self._boxes = to_device(device, np.concatenate(boxes, axis=1))
        self._states = empty(device, (len(rule.state), int(lengths.sum())), real)
        for row, value in enumerate(rule.state.values()):
            fill(self._states[row], value, DEFAULT_STREAM)

    def bind(
        self,
        enabled: DeviceArray,
        gradients: DeviceArray,
        words: list[DeviceArray],
        report: DeviceArray,
    ) -> None:
        """Prepare `launch`, on these parts of the words that the device is sent."""
        states, device = self._states, self._states.device
        kernel = Kernel(
            loops.update_tiles,
            REAL=self.real.type,
            LOG_ITEMSIZE=self.real.itemsize.bit_length() - 1,
            STATE_COUNT=len(states),
            STATE_SHAPE=(len(states), loops.DEPTH),
            ELEMENTWISE=bool(self._table[:, loops.BOX_STEP].any()),
            **self._rule.bindings,
        )
        fixed = Pointer(states), states.address, to_device(device, self._table), self._owners
        reals = (part.recast((part.nbytes // self.real.itemsize,), self.real) for part in words)
        self.launch = kernel.bind(
            device, *fixed, states, self._boxes, enabled, gradients, *reals, report
        )

    def states(self, parameter: Parameter) -> list[State]:
        start = int(self._table[self.members.index(parameter), loops.STATES])
        rows = (self._states[row] for row in range(len(self._states)))
        return [State(parameter, row[start : start + parameter.size]) for row in rows]


def _one_for_each_stream(owners: list[Any]) -> list[Any]:
    """Thin out the arrays of libraries in which a stream belongs to the thread."""
    return list({type(a) if library_of(a) else id(a): a for a in owners}.values())


_WRITE_WORDS = Kernel(loops.write_words)
