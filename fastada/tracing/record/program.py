"""A record's steps with the memory to run them in."""

from array import array
from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from fastada.backends.cpu.threads import map_ranges, thread_count
from fastada.backends.tiers import is_plain
from fastada.tracing.interpreter import Floats, rare_operations
from fastada.tracing.record.replay import Frame, replayer
from fastada.tracing.record.steps import BLOCK, CALL, STEP_BYTES, THREADED

Shape = tuple[int, ...]
#: Takes the adjoints of a call's results, and returns those of its operands, or None for zero.
Pullback = Callable[..., Sequence[Floats | None]]
_PLAIN_BLOCK = 2048  # NumPy's cost is in its calls.
_NO_DATA = np.empty((0, 2), np.int64)


class Call(NamedTuple):
    """A step that NumPy or SciPy takes. `function` returns its results, then their `Pullback`."""

    function: Callable[..., tuple]
    #: Each is a constant array, or an address and a shape.
    operands: list[Floats | tuple[int, Shape]]
    results: list[tuple[int, Shape]]


class Code:
    """What a program is made from. See `steps` for the format."""

    def __init__(self) -> None:
        self.steps = bytearray()
        self.details = array("i")
        self.calls: list[Call] = []
        #: The addresses in use.
        self.size = 0
        #: Constants: single numbers and their addresses; small arrays; large ones, used in place.
        self.numbers: list[float] = []
        self.slots: list[int] = []
        self.blocks: list[tuple[int, Floats]] = []
        self.data: list[Floats] = []
        self.scratch_rows, self.scratch_numbers, self.has_rare = 1, 0, False


class Program:
    """Runs `code`, which may grow between calls of `load`. One thread uses it at a time."""

    def __init__(self, code: Code) -> None:
        self.code, self.kernels = code, replayer()
        self.values = self.adjoints = self._scratch = np.empty(0)
        self._details = np.empty(0, np.int32)
        self._loaded = 0, 0, 0
        self._block = _PLAIN_BLOCK if is_plain() else BLOCK
        self._pullbacks: dict[int, Pullback] = {}
        self._other_frames: list[Frame] = []

    def load(self, first_step: int = 0, room: int = 1) -> None:
        """Take in what was added to the code. Memory that must grow gets `room` times its need."""
        code, (numbers, blocks, details) = self.code, self._loaded
        if len(self.values) < code.size:
            self.values = _grown(self.values, room * code.size)
        if len(self._details) < len(code.details):
            self._details = _grown(self._details, room * len(code.details))
        if details < len(code.details):
            self._details[details : len(code.details)] = code.details[details:]
        if numbers < len(code.numbers):
            self.values.put(code.slots[numbers:], code.numbers[numbers:])
        for address, block in code.blocks[blocks:]:
            self.values[address : address + len(block)] = block
        self._loaded = len(code.numbers), len(code.blocks), len(code.details)
        if len(self._scratch) < (needed := code.scratch_rows * self._block + code.scratch_numbers):
            self._scratch = _aligned(room * needed)
        self.steps = np.frombuffer(code.steps[first_step * STEP_BYTES :], np.int32).reshape(-1, 5)
        data = np.array([(a.ctypes.data, a.size) for a in code.data]) if code.data else _NO_DATA
        memory = self.values, self.adjoints, self._scratch
        machine = self.kernels.interpreter, rare_operations() if code.has_rare else 0, self._block
        self.frame: Frame = (self.steps, self._details, data, *memory, *machine)

    def forward(self) -> bool:
        """Compute the values. Return whether the guards held."""
        at, steps = self.kernels.forward.call(self.frame, 0), self.steps
        while at < len(steps):
            if steps[at, 0] == CALL:
                self._make_call(steps[at, 2])
            elif steps[at, 0] == THREADED:
                self._share_out(at)
            else:
                return False
            at = self.kernels.forward.call(self.frame, at + 1)
        return True

    def reverse(self) -> None:
        """Carry the adjoints back to the inputs."""
        at = len(self.steps)
        while (at := self.kernels.reverse.call(self.frame, at - 1)) >= 0:
            number = self.steps[at, 2]
            call = self.code.calls[number]
            results = [_view(self.adjoints, *place) for place in call.results]
            with np.errstate(all="ignore"):
                shares = self._pullbacks.pop(number)(*results)
                for operand, share in zip(call.operands, shares, strict=True):
                    if share is not None and isinstance(operand, tuple):
                        _view(self.adjoints, *operand)[...] += share
            for result in results:
                result.fill(0.0)

    def results_of(self, call: Call) -> tuple:
        operands = [_view(self.values, *a) if isinstance(a, tuple) else a for a in call.operands]
        with np.errstate(all="ignore"):
            return call.function(*operands)

    def _make_call(self, number: int) -> None:
        call = self.code.calls[number]
        *results, self._pullbacks[number] = self.results_of(call)
        for place, result in zip(call.results, results, strict=True):
            _view(self.values, *place)[...] = result

    def _share_out(self, at: int) -> None:
        size, outputs = int(self.steps[at, 3]), self._details[self.steps[at, 2]]
        parts, frame, run = thread_count(), self.frame, self.kernels.part.call
        while len(self._other_frames) < parts:
            self._other_frames.append((*frame[:5], _aligned(len(self._scratch)), *frame[6:]))

        def run_part(k: int, _: int) -> Floats:
            run(self._other_frames[k], at, size * k // parts, size * (k + 1) // parts)
            return self._other_frames[k][5][:outputs]

        self._scratch[:outputs] = sum(map_ranges(run_part, parts, parts))
        run(frame, at, size, size)


def _view(memory: Floats, address: int, shape: Shape) -> Floats:
    return memory[address : address + prod(shape)].reshape(shape)


def _grown(old: np.ndarray, size: int) -> np.ndarray:
    new = np.empty(size, old.dtype)
    new[: len(old)] = old
    return new


def _aligned(size: int) -> Floats:
    """A vector load that straddles two lines of the cache costs double."""
    memory = np.empty(size + 8)
    return memory[-memory.__array_interface__["data"][0] // 8 % 8 :]
