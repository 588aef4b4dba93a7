"""A record's steps with the memory to run them in."""

from array import array
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from fastada.backends.cpu.threads import map_ranges, thread_count
from fastada.backends.tiers import is_plain
from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.elementwise.interpreter import Floats, rare_operations
from fastada.tracing.record.replay import Frame, replayer
from fastada.tracing.record.steps import BLOCK, CALL, THREADED
from fastada.tracing.record.tangents import pusher

Shape = tuple[int, ...]
#: Takes the adjoints of a call's results, and returns those of its operands, or None for zero.
Pullback = Callable[..., Sequence[Floats | None]]
_LARGEST_JACOBIAN = 2**20
_PLAIN_BLOCK = 2048  # NumPy's cost is in its calls.
_NO_DATA, _NOTHING = np.empty((0, 2), np.int64), np.empty(0)
_STEP = np.dtype((np.int32, 5))


LINEAR, MULTILINEAR, DIAGONAL = "linear", "multilinear", "diagonal"


class Call(NamedTuple):
    """A step that NumPy or SciPy takes. `function` returns its results, then their `Pullback`."""

    function: Callable[..., tuple]
    #: Each is a constant array, or an address and a shape.
    operands: list[Floats | tuple[int, Shape]]
    results: list[tuple[int, Shape]]
    #: LINEAR in all its operands at once, MULTILINEAR, DIAGONAL in its last, or none of those.
    structure: str = ""


class TwoWay(NamedTuple):
    """A `Pullback` that can also `push` the tangents of a call's operands to its results."""

    pull_back: Pullback
    push: Callable[..., Sequence[Any]]

    def __call__(self, *adjoints: Floats) -> Sequence[Floats | None]:
        return self.pull_back(*adjoints)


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
        self.scratch, self.has_rare = 2, False
        #: Whether it has fused regions; whether a replay needs Python.
        self.is_large = self.leaves_kernel = False


class Program:
    """Runs `code`, which may grow between calls of `load`. One thread uses it at a time."""

    def __init__(self, code: Code, is_finished: bool) -> None:
        self.code, self.kernels = code, replayer()
        self._block = _PLAIN_BLOCK if is_plain() else BLOCK
        self._pullbacks: dict[int, Pullback] = {}
        self._known_views: dict[tuple[int, bool], tuple[list[Any], list[Floats]]] = {}
        self._jacobians: dict[int, list[Floats]] = {}
        self._other_frames: list[Frame] = []
        self.values = np.empty(code.size)
        self.adjoints = np.zeros(code.size if is_finished else 0)
        self._details, self._scratch = np.array(code.details, np.int32), _NOTHING
        self._numbers = self._blocks = self._steps = 0
        self._form: tuple[int, ...] = len(code.details), -1
        self.load()

    def load(self) -> None:
        """Take in what was added to the code. Only its new steps will be run."""
        code = self.code
        if (
            self._form != (len(code.details), len(code.blocks), len(code.data))
            or len(self.values) < code.size
        ):
            self._make_room()
        if (count := len(code.numbers) - self._numbers) > 8:
            self.values.put(code.slots[-count:], code.numbers[-count:])
        else:
            for k in range(-count, 0):
                self.values[code.slots[k]] = code.numbers[k]
        self.steps: np.ndarray = np.frombuffer(code.steps[self._steps :], _STEP)
        self._numbers, self._steps = len(code.numbers), len(code.steps)
        self.frame: Frame = (self.steps, *self._rest)

    def _make_room(self) -> None:
        code, described = self.code, self._form[0]
        if len(self.values) < code.size:
            self.values = _grown(self.values, 2 * code.size)
        if len(self._details) < len(code.details):
            self._details = _grown(self._details, 2 * len(code.details))
        if described < len(code.details):
            self._details[described : len(code.details)] = code.details[described:]
        for address, block in code.blocks[self._blocks :]:
            self.values[address : address + len(block)] = block
        self._blocks, self._form = (
            len(code.blocks),
            (len(code.details), len(code.blocks), len(code.data)),
        )
        if len(self._scratch) < (needed := code.scratch * self._block):
            self._scratch = _aligned(needed) if code.is_large else np.empty(needed)
        data = np.array([(a.ctypes.data, a.size) for a in code.data]) if code.data else _NO_DATA
        machine = self.kernels.interpreter, rare_operations() if code.has_rare else 0, self._block
        self._rest = self._details, data, self.values, self.adjoints, self._scratch, *machine

    def forward(self) -> bool:
        """Compute the values. Return whether the guards held."""
        run, steps = self.kernels.forward.call, self.steps
        self._jacobians.clear()
        at = run(self.frame, 0)
        while at < len(steps):
            if steps.item(at, 0) == CALL:
                number = steps.item(at, 2)
                operands, targets = self._views(number, self.values)
                *results, self._pullbacks[number] = self.code.calls[number].function(*operands)
                for target, result in zip(targets, results, strict=True):
                    target[...] = result
            elif steps.item(at, 0) == THREADED:
                self._share_out(at)
            else:
                return False
            at = run(self.frame, at + 1)
        return True

    def reverse(self) -> None:
        """Carry the adjoints back to the inputs."""
        at, run = len(self.steps), self.kernels.reverse.call
        while (at := run(self.frame, at - 1)) >= 0:
            number = self.steps.item(at, 2)
            targets, results = self._views(number, self.adjoints)
            for target, share in zip(targets, self._pullbacks.pop(number)(*results), strict=True):
                if share is not None and target is not None:
                    target += share
            for result in results:
                result.fill(0.0)

    def push(self) -> None:
        """Carry the inputs' tangents forward. They are kept where adjoints would be."""
        at, run = -1, pusher().call
        while (at := run(self.frame, at + 1)) < len(self.steps):
            number = self.steps.item(at, 2)
            given, results = self._views(number, self.adjoints)
            for target, tangent in zip(results, self._pushed(number, given), strict=True):
                target[...] = tangent

    def _pushed(self, number: int, tangents: list[Any]) -> Sequence[Any]:
        call, pull_back = self.code.calls[number], self._pullbacks[number]
        operands, results = self._views(number, self.values)
        moving = [k for k, tangent in enumerate(tangents) if tangent is not None and tangent.any()]
        if not moving:
            return [0.0] * len(results)
        if call.structure == LINEAR or isinstance(pull_back, TwoWay):
            given = [
                np.zeros_like(a) if t is None else t
                for a, t in zip(operands, tangents, strict=True)
            ]
            if isinstance(pull_back, TwoWay):
                return pull_back.push(*given)
            return call.function(*given)[:-1]
        if call.structure == MULTILINEAR:
            terms = (
                call.function(*operands[:k], tangents[k], *operands[k + 1 :])[0] for k in moving
            )
            return [sum(terms)]
        if call.structure == DIAGONAL:
            return [0.0 if (share := pull_back(tangents[-1])[-1]) is None else share]
        # The rest are small factorisations. Each element's row of the Jacobian is pulled back once.
        if number not in self._jacobians:
            self._jacobians[number] = _rows(pull_back, operands, results)
        flat = sum(self._jacobians[number][k] @ tangents[k].ravel() for k in moving)
        return _split(flat, results)

    def operands_of(self, call: Call, memory: Floats) -> list[Any]:
        """Return a call's operands, or among the adjoints theirs, with None for constants."""
        is_values = memory is self.values
        return [
            _view(memory, *a) if type(a) is tuple else a if is_values else None
            for a in call.operands
        ]

    def _views(self, number: int, memory: Floats) -> tuple[list[Any], list[Floats]]:
        key = number, memory is self.values
        if key not in self._known_views:
            call = self.code.calls[number]
            results = [_view(memory, *place) for place in call.results]
            self._known_views[key] = self.operands_of(call, memory), results
        return self._known_views[key]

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


def _split(flat: Any, like: list[Floats]) -> list[Floats]:
    parts = np.split(flat, np.cumsum([array.size for array in like])[:-1])
    return [part.reshape(array.shape) for part, array in zip(parts, like, strict=True)]


def _rows(pull_back: Pullback, operands: list[Floats], results: list[Floats]) -> list[Floats]:
    """Return the Jacobian of a call's results by each operand."""
    count = sum(array.size for array in results)
    if count * sum(array.size for array in operands) > _LARGEST_JACOBIAN:
        raise Untraceable("the function factorises a matrix too large for its Jacobian")
    shares = [pull_back(*_split(unit, results)) for unit in np.eye(count)]
    return [np.reshape(rows, (count, -1)) for rows in zip(*shares, strict=True)]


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
