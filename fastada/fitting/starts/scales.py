"""Draw each parameter on the scale that its place in the model's formula gives it.

A curve has a shape on its data only if the argument of each function changes by about 1 over
some stretch of x, and the terms of each sum are alike in size, or cancel somewhere. These aims
pass down the graph, through products and powers, until they reach a parameter. In
``exp(-((x - m) / s)**2)``, m cancels x at a random point, and s is then a random stretch of x.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastada.fitting.data.points import Floats
from fastada.fitting.starts.draws import Dice, Flags
from fastada.fitting.starts.formula import PERIODS, Formula
from fastada.tracing.elementwise.graph import LEAVES, Expression, dependents

MAX_NODES = 400  # The walk is recursive.

# How often the second operand is made to cancel the first, and the sign that does so.
_SUMS = {"add": (0.4, -1), "subtract": (0.9, 1), "hypot": (0.0, 1), "arctan2": (0.0, 1)}
_SUMS |= dict.fromkeys(["less", "less_equal", "seam", "equal"], (1.0, 1))
_PRODUCTS = ("multiply", "chain", "divide")
_POWERS = {"negative": 1.0, "absolute": 1.0, "square": 2.0, "sqrt": 0.5}
_NUMBERS = {"parameter", "constant"}, {"parameter", "literal"}
_BY_VALUE = 0.25  # How often a node's size is its value, and not its change over the stretch.
_ANY_KIND = 0.1  # How often a parameter ignores its aim.


class Aim(NamedTuple):
    """What a node should come to, in each draw."""

    size: Floats
    is_exact: Flags | bool = False  # Whether that is its value at the current place, with its sign.
    ends: Floats | None = None  # The stretch of x over which to change by `size`, if not any.
    level: Floats | float = 0.0  # What the terms of a sum leave where they cancel.


class Walk:
    """Fills `p`, except where it `is_kept`. The linear parameters may be left as they were."""

    def __init__(
        self, formula: Formula, dice: Dice, p: Floats, is_kept: Flags, bounds: Floats
    ) -> None:
        self._formula, self._dice, self._p, self._is_kept = formula, dice, p, is_kept
        self._bounds, self._nodes = bounds.tolist(), formula.expression.nodes
        self._place, self._any = dice.places(), dice.of_any_kind(False)
        self._nonlinear = {i for k, i in enumerate(formula.free) if k not in formula.linear}
        self._leave(frozenset(formula.free))

    def run(self) -> None:
        for n, (name, *operands) in enumerate(self._nodes):  # As in 1 - f, a number sets a scale.
            if name in ("add", "subtract") and {self._nodes[k][0] for k in operands} in _NUMBERS:
                self._visit(n, None)
        size = self._dice.level * self._dice.between(0.3, 3)
        self._visit(self._formula.expression.outputs[0], Aim(size))

    def _leave(self, undrawn: frozenset[int]) -> None:
        self._undrawn = undrawn
        self._varying, self._open, self._scalable = _states(self._formula.expression, undrawn)

    def _visit(self, n: int, aim: Aim | None) -> None:
        if n not in self._open or self._nonlinear.isdisjoint(self._undrawn):
            return
        name, *operands = self._nodes[n]
        if name == "parameter":
            self._draw(operands[0], aim)
        elif name in _SUMS:
            self._sum(name, operands, aim)
        elif name in _PRODUCTS:
            self._product(name, operands, aim)
        elif name == "select":  # A condition on the parameters alone only guards a formula.
            for operand in operands if operands[0] in self._varying else operands[::-1]:
                self._visit(operand, aim)
        elif name in _POWERS or name == "power" or (n in self._scalable):
            self._visit(operands[0], aim and self._inverse(name, operands, aim))
        else:
            for operand in operands:
                self._visit(operand, self._argument(name, aim))

    def _draw(self, index: int, aim: Aim | None) -> None:
        dice, i = self._dice, self._formula.free.index(index)
        values = self._any = dice.rng.permutation(self._any)
        if aim:
            aimed = np.where(aim.is_exact, aim.size, abs(aim.size) * dice.signs())
            is_sound = np.isfinite(aimed / aimed)
            values = np.where(is_sound & dice.chance(1 - _ANY_KIND), aimed, values)
        np.copyto(self._p[i], dice.within(values, *self._bounds[i]), where=~self._is_kept[i])
        self._leave(self._undrawn - {index})

    def _sum(self, name: str, operands: list[int], aim: Aim | None) -> None:
        first, second = sorted(
            operands, key=lambda n: (n in self._open, n not in self._varying, n in self._scalable)
        )
        self._visit(first, aim)
        if second not in self._open or self._nonlinear.isdisjoint(self._undrawn):
            return
        dice, (often, sign) = self._dice, _SUMS[name]
        cancels = dice.chance(often if first in self._varying and second in self._scalable else 0)
        if cancels.any():
            self._place = np.where(cancels, dice.places(), self._place)
        size, level = self._size(first, Aim(self._any, cancels)), aim.level if aim else 0.0
        level = -level if name == "subtract" and second == operands[1] else level
        size = np.where(cancels, sign * size + level, size * dice.between(0.1, 3))
        self._visit(second, Aim(size, cancels))

    def _product(self, name: str, operands: list[int], aim: Aim | None) -> None:
        first, second = sorted(
            operands, key=lambda n: (n in self._open, n in self._scalable, n not in self._varying)
        )
        self._visit(first, None)
        if not aim or second not in self._open or self._nonlinear.isdisjoint(self._undrawn):
            return self._visit(second, None)
        is_divisor = [name == "divide" and n == operands[1] for n in (first, second)]
        size = aim.size / self._size(first, aim, is_divisor[0])
        return self._visit(second, Aim(1 / size if is_divisor[1] else size, *aim[1:3]))

    def _inverse(self, name: str, operands: list[int], aim: Aim) -> Aim:
        """Return the aim for the first operand, of a function that can be undone."""
        dice, size = self._dice, abs(aim.size)
        if name == "negative":
            return aim._replace(size=-aim.size, level=-aim.level)
        if name == "exp":
            return Aim(np.log(size), True)
        if name == "log":
            return Aim(np.exp(np.where(aim.is_exact, aim.size, size * dice.signs(0.5))), True)
        if name != "power":
            return Aim(size ** (1 / _POWERS[name]))
        exponent = self._size(operands[1], Aim(size))
        if operands[1] in self._varying:
            return Aim(np.exp(dice.signs(0.5) / exponent), True)
        return Aim(size ** (1 / exponent))

    def _argument(self, name: str, aim: Aim | None) -> Aim:
        dice = self._dice
        if name in PERIODS and len(dice.x.x) == 1:
            ends = dice.x.sorted[:, [0, -1], None]
            return Aim(PERIODS[name] * dice.frequencies() * dice.x.spans[0], False, ends)
        level = np.log(abs(aim.size)) if name == "exp" and aim else 0.0
        return Aim(dice.between(0.5, 3), level=level)

    def _size(self, n: int, aim: Aim, is_divisor: bool = False) -> Floats:
        """Measure a node, or its reciprocal, in the way that the aim is meant."""
        dice, ends, is_varying = self._dice, aim.ends, n in self._varying
        if not is_varying:
            ends = dice.x.x[:, :1, None]
        elif ends is None:
            ends = dice.x.at_ranks(np.stack([self._place, dice.near(self._place)], axis=1))
        values = self._formula.at(n, np.broadcast_to(ends, (*ends.shape[:2], dice.count)), self._p)
        values = 1 / values if is_divisor else values
        if not is_varying:
            return values[0]
        change = values[1] - values[0] * dice.chance(1 - _BY_VALUE if aim.ends is None else 1)
        return np.where(aim.is_exact, values[0], change)


@lru_cache(maxsize=1024)
def _states(expression: Expression, undrawn: frozenset[int]) -> tuple[set[int], ...]:
    """Return the nodes that vary with x, that await a draw, and that a draw can give any size."""
    nodes, varying = expression.nodes, expression.varying()
    scalable = {nodes.index(("parameter", i)) for i in undrawn}
    is_open = dependents(nodes, scalable)
    for n, (name, *operands) in enumerate(nodes):
        flags = [] if name in LEAVES else [operand in scalable for operand in operands]
        if name in ("add", "subtract", "hypot", "select"):
            is_scalable = all(flags[-2:])
        else:
            is_undone = name in _POWERS or name == "power" or name in _PRODUCTS
            is_scalable = any(flags) and (
                is_undone or (name in ("exp", "log") and n not in varying)
            )
        if is_scalable:
            scalable.add(n)
    return varying, is_open, scalable
