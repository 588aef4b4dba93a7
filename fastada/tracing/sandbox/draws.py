"""Random generators. A trace really draws from them, and notes how to put them back."""

from __future__ import annotations

import random
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastada.tracing.arrays.base import TRACED, contents
from fastada.tracing.arrays.complexes import shape_of
from fastada.tracing.arrays.elementwise import Data

if TYPE_CHECKING:
    from fastada.tracing.sandbox.sandbox import Sandbox

GENERATORS = np.random.Generator, np.random.RandomState, random.Random


class Draws:
    """`sandbox` is None for a generator that the function made from a seed, which is not random."""

    def __init__(self, generator: Any, sandbox: Sandbox | None) -> None:
        self.wrapped, self._sandbox, self._is_seeded = generator, sandbox, False

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.wrapped, name)
        return partial(self._draw, name) if callable(value) else value

    def note(self, seeding: bool = False) -> Any:
        """Return the generator, which is about to be used."""
        sandbox, generator = self._sandbox, self.wrapped
        if sandbox and id(generator) not in sandbox.rewinds:
            if isinstance(generator, np.random.Generator):
                bits = generator.bit_generator
                rewind: Any = partial(setattr, bits, "state", bits.state)
            elif isinstance(generator, random.Random):
                rewind = partial(generator.setstate, generator.getstate())
            else:
                rewind = partial(generator.set_state, generator.get_state(legacy=False))
            sandbox.rewinds[id(generator)] = rewind
            sandbox.is_random |= not seeding
            sandbox.record.has_effects |= seeding
        return generator

    def _draw(self, name: str, *args: Any, **options: Any) -> Any:
        generator = self.note(seeding=name == "seed" and bool(args) and args[0] is not None)
        if name in _REPARAMETERISED and contents((*args, *options.values())) & TRACED:
            return _REPARAMETERISED[name](generator, *args, **options)
        result = getattr(generator, name)(*args, **options)
        return result.view(Data) if type(result) is np.ndarray else result


def _size(size: Any, *parameters: Any) -> Any:
    return np.broadcast_shapes(*map(shape_of, parameters)) or None if size is None else size


def _normal(generator: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return loc + scale * generator.normal(size=_size(size, loc, scale))


def _uniform(generator: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    is_pythons = isinstance(generator, random.Random)
    share = generator.random() if is_pythons else generator.random(_size(size, low, high))
    return low + (high - low) * share


# Draws that are smooth functions of their parameters and of a standard draw.
_REPARAMETERISED: dict[str, Any] = {
    "normal": _normal,
    "uniform": _uniform,
    "lognormal": lambda g, mean=0.0, sigma=1.0, size=None: np.e ** _normal(g, mean, sigma, size),
    "exponential": lambda g, scale=1.0, size=None: scale * g.exponential(size=_size(size, scale)),
    "gauss": lambda g, mu=0.0, sigma=1.0: mu + sigma * g.gauss(),
}
