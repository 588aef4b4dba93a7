"""Random generators. A trace really draws from them, and notes how to put them back."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastada.tracing.arrays.base import TRACED, contents
from fastada.tracing.arrays.complexes import shape_of
from fastada.tracing.arrays.elementwise import Data
from fastada.tracing.record.record import CURRENT

GENERATORS = np.random.Generator, np.random.RandomState, random.Random
#: The generator behind `np.random`'s own functions.
GLOBAL = vars(np.random.mtrand)["_rand"]


class Chance:
    """What one trace has drawn from the user's generators."""

    def __init__(self) -> None:
        #: For each generator, how to put it back as it was.
        self.rewinds: dict[int, Callable[[], object]] = {}
        self.is_random = False

    def rewind(self) -> None:
        for rewind in self.rewinds.values():
            rewind()


class Draws:
    """`chance` is None for a generator that the function made from a seed, which is not random."""

    def __init__(self, generator: Any, chance: Chance | None) -> None:
        self.wrapped, self._chance = generator, chance

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.wrapped, name)
        return partial(self._draw, name) if callable(value) else value

    def note(self, seeding: bool = False) -> Any:
        """Return the generator, which is about to be used."""
        chance, generator = self._chance, self.wrapped
        if chance and id(generator) not in chance.rewinds:
            if isinstance(generator, np.random.Generator):
                bits = generator.bit_generator
                rewind: Any = partial(setattr, bits, "state", bits.state)
            elif isinstance(generator, random.Random):
                rewind = partial(generator.setstate, generator.getstate())
            else:
                rewind = partial(generator.set_state, generator.get_state(legacy=False))
            chance.rewinds[id(generator)] = rewind
            chance.is_random |= not seeding
            CURRENT.get().has_effects |= seeding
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
