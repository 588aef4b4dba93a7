"""What a step's kernels are told, as words: the rule's coefficients, then the learning rates.

The coefficients are those at a learning rate of 1. So a new rate leaves valid all that have been
worked out in advance for the replays of a graph.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastada.optimizers.hyperparameters import Hyperparameters
from fastada.rules import RULES
from fastada.rules.element import VECTOR_SIZE
from fastada.rules.options import as_given

Words = NDArray[np.int64]


class Coefficients:
    """The words of every step. `groups` gives the numbers of the arrays of each precision.

    Attributes
    ----------
    lengths
        The words in each group's coefficients, and then in each group's rates.
    width
        The words in a `row`: all but the rates, unless those follow a schedule.
    vary
        Whether the rows differ from step to step.
    """

    def __init__(self, settings: Hyperparameters, groups: Mapping[np.dtype, Sequence[int]]) -> None:
        rule, self._groups = settings.rule, groups
        self._options = {k: as_given(v) for k, v in rule.options.items()} | {"lr": 1.0}
        self._rule = RULES[rule.name](**self._options)
        self._lr, self._rates = rule.options["lr"], settings.rates
        self._is_scheduled = any(map(callable, self._rates or [self._lr]))
        self.lengths = [_length(VECTOR_SIZE, real) for real in groups]
        self.lengths += [_length(len(numbers), real) for real, numbers in groups.items()]
        self.width = sum(self.lengths[: None if self._is_scheduled else len(groups)])
        self.vary = self._rule.varies or self._is_scheduled
        #: The words that follow every row.
        self.rest = np.empty(0, np.int64) if self._is_scheduled else self._rate_words(1)

    def row(self, t: int) -> Words:
        parts = [_words(self._rule.coefficients(t, real), real) for real in self._groups]
        return np.concatenate([*parts, self._rate_words(t)] if self._is_scheduled else parts)

    def has_the_rows_of(self, other: "Coefficients") -> bool:
        return not (self._is_scheduled or other._is_scheduled) and self._options == other._options

    def _rate_words(self, t: int) -> Words:
        rates = np.array([r(t) if callable(r) else r for r in self._rates or [self._lr]])
        parts = (
            _words(rates[numbers] if self._rates else rates.repeat(len(numbers)), real)
            for real, numbers in self._groups.items()
        )
        return np.concatenate(list(parts))


def _length(count: int, real: np.dtype) -> int:
    return -(-count * real.itemsize // 8)


def _words(values: ArrayLike, real: np.dtype) -> Words:
    reals = np.asarray(values, real)
    words = np.zeros(_length(reals.size, real), np.int64)
    words.view(real)[: reals.size] = reals
    return words
