"""A record in the making."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from fastada.tracing.blame import Refusals
from fastada.tracing.elementwise.interpreter import Floats
from fastada.tracing.record.fusion import fuse
from fastada.tracing.record.program import Code, Program
from fastada.tracing.record.regions import Operands, Region, Template, template
from fastada.tracing.record.steps import (
    LISTED,
    REGION,
    SKIP,
    STEP_BYTES,
    THREADED,
    VALUES,
    Walk,
    pack_step,
)

MAX_STEPS, MAX_NUMBERS = 500_000, 2**30
MAX_BYTES = MAX_STEPS * STEP_BYTES
#: From this many elements, regions are fused, and the user's arrays are read in place.
LARGE = 4096
_WORTH_THREADS = 1_500_000  # Elements times the words of their instructions: about 50 us.

Place = tuple[int, int, Sequence[int] | None]
#: The record that this thread is making, for calls that are given no stand-in.
CURRENT: ContextVar["Record"] = ContextVar("record")


class Record(Code, Refusals):
    """Code, and what was learned in writing it.

    A `careful` record computes each result of `math`, to raise as that would. In a `thorough` one
    every array of floats is a stand-in, so that any can be assigned to. Both cost time, so they
    are only tried when a plain one has failed. One that `is_reused` for many problems repays the
    fusion of its small regions too. Unless it `may_call`, it refuses what would return to Python.
    """

    #: Where the function runs.
    sandbox: Any

    def __init__(
        self,
        careful: bool = False,
        thorough: bool = False,
        is_reused: bool = False,
        may_call: bool = True,
    ) -> None:
        Code.__init__(self)
        self.careful, self.thorough, self.may_call = careful, thorough, may_call
        self._fused_from = 2 if is_reused else LARGE
        #: Whether even large products and transforms are compiled steps, on one thread.
        self.prefers_kernel = is_reused or not may_call
        self.regions: list[Region] = []
        #: An exception was raised where no guard can tell whether it would be again.
        self.holds_here_only = False
        #: A variable was compared for equality, as caches do.
        self.tests_equality = False
        self.has_guards = self.has_kinks = False
        #: The function wrote to an array of its caller's, or turned a stand-in into text.
        self.has_effects = False
        #: Why it was refused: a careful record might not be, or not even a thorough one would do.
        self.left_domain = self.is_hopeless = False
        self._known: dict[int, tuple[Floats, Place]] = {}
        self._program: Program | None = None

    def allocate(self, count: int) -> int:
        address = self.size
        self.size += count
        if self.size > MAX_NUMBERS or len(self.details) > MAX_NUMBERS // 8:
            self.is_hopeless = True
            self.refuse(f"holds more than {MAX_NUMBERS:,} numbers")
        return address

    def number(self, value: float) -> int:
        address = self.size
        self.size += 1
        self.slots.append(address)
        self.numbers.append(value)
        return address

    def block(self, values: Floats) -> int:
        """Copy an array into the values, in C order, and return its address."""
        address = self.allocate(values.size)
        self.blocks.append((address, np.array(values, np.float64, order="C").ravel()))
        return address

    def locate(self, values: Floats) -> Place:
        """Return the source and offset of a constant array, and its strides unless in C order."""
        # Only the function's caller can change an array that the function cannot.
        if known := self._known.get(id(values)):
            return known[1]
        place = self._locate(values)
        if not values.flags.writeable:
            self._known[id(values)] = values, place
        return place

    def _locate(self, values: Floats) -> Place:
        if values.size < LARGE:
            return VALUES, self.block(values), None
        in_place = (
            values.dtype == np.float64 and values.flags.aligned and not values.flags.writeable
        )
        if not in_place or min(values.strides) < 0 or any(step % 8 for step in values.strides):
            self.data.append(np.array(values, np.float64, order="C").ravel())
            return len(self.data) - 1, 0, None
        strides = [step // 8 for step in values.strides]
        extent = 1 + sum((n - 1) * step for n, step in zip(values.shape, strides, strict=True))
        self.data.append(np.lib.stride_tricks.as_strided(values, (extent,), (8,), subok=False))
        return len(self.data) - 1, 0, strides

    def describe(self, words: Sequence[int]) -> int:
        at = len(self.details)
        self.details.extend(words)
        return at

    def listed(self, addresses: np.ndarray) -> Walk:
        at = len(self.details)
        self.details.frombytes(addresses.astype(np.int32, copy=False).tobytes())
        return LISTED, at, 0, 0, 0

    def add(self, kind: int, out: int, a: int = 0, b: int = 0, c: int = 0) -> None:
        self.steps += pack_step(kind, out, a, b, c)
        if len(self.steps) > MAX_BYTES:
            self.refuse_length()

    def refuse_length(self) -> NoReturn:
        self.is_hopeless = True
        self.refuse(f"takes more than {MAX_STEPS:,} steps")

    def elementwise(
        self, made: Template, operands: Operands, size: int
    ) -> tuple[int, Region | None]:
        """Apply an expression. Return the result's address, and its region if that may be fused."""
        out = self.size
        self.size += 1 if made.summed else size
        if size < self._fused_from:
            self.add(REGION, out, len(self.details), size, self._place(made, operands, size))
            return out, None
        region = Region(made.expression, made.roles, operands, size, made.summed)
        region.step, region.out = len(self.steps), out
        self.regions.append(region)
        # Until it is fused, it serves only to find the values that guards need.
        self.add(REGION, out, len(self.details), size)
        self._place(template(made.expression, made.roles, made.summed, False), operands, size)
        return out, region

    def _place(self, made: Template, operands: Operands, size: int) -> int:
        """Write a region's details, and return the address of its slopes."""
        walks: list[int] = []
        uniforms = []
        for operand in operands:
            if type(operand) is tuple:
                walks += operand
            elif isinstance(operand, Region):
                walks += VALUES, operand.out, size, 0, 1
            else:
                uniforms.append(operand)
        self.details += made.details
        self.details.fromlist(walks + uniforms)  # type: ignore[operator]
        if made.scratch > self.scratch:
            self.scratch = made.scratch
        self.has_rare |= made.has_rare
        self.has_kinks |= made.has_kinks
        return self.allocate(made.whole_slopes * size + made.single_slopes)

    def compute(self) -> Program:
        """Return a program that holds every value so far."""
        if program := self._program:
            program.load()
        else:
            program = self._program = Program(self, is_finished=False)
        try:
            holds = program.forward()
        except (np.linalg.LinAlgError, ValueError):
            holds = False
        if not holds:
            self.left_domain = True
            self.refuse("takes a value outside a function's domain, or an index outside an array")
        return program

    def value(self, address: int, count: int) -> Floats:
        return self.compute().values[address : address + count]

    def finish(self) -> None:
        """Fuse the large regions. Nothing may be added after this."""
        for region in self.regions:
            self.steps[region.step : region.step + STEP_BYTES] = pack_step(SKIP, 0, 0, 0, 0)
        for region in fuse(self.regions) if self.regions else ():
            made, at = template(region.expression, region.roles, region.summed), len(self.details)
            slopes = self._place(made, region.operands, region.size)
            work = len(made.details) * region.size
            kind = THREADED if work > _WORTH_THREADS and not self.prefers_kernel else REGION
            step = pack_step(kind, region.out, at, region.size, slopes)
            self.steps[region.step : region.step + STEP_BYTES] = step
            self.leaves_kernel |= kind == THREADED
        self.leaves_kernel |= bool(self.calls)
        self.is_large = bool(self.regions)
        self.regions, self._program, self._known = [], None, {}
