"""Look ever further along each axis, to see that the values rise on both sides.

A probe is short where the objective might not be smooth, and so can miss a variable that acts
only on a far larger scale. Level slopes alone also cannot tell a minimum from a plateau.
"""

from fastada.solvers.points import clip
from fastada.solvers.state import LOWER, TRIAL, UPPER, Work, X
from fastada.solvers.stochastic.rows import LENGTH

LOWER_FOUND, ALL_SEEN, LOOKING = range(3)
_GROWTH, _FURTHEST = 3.0, 1e7  # In probes.
_CLEAR = 5.0  # A change that is not noise, in deviations.


class Poll:
    variable: int
    offset: float
    #: Whether any value has been clearly higher than at X.
    risen: bool


def begin_poll(own: Poll, w: Work) -> None:
    own.variable, own.offset, own.risen = 0, 1.0, False
    _place(own, w)


def continue_poll(own: Poll, w: Work, rise: float) -> int:
    """Take the rise from X to the trial, in deviations. The trial is left where it is if lower."""
    if rise < -_CLEAR:
        return LOWER_FOUND
    i, own.risen = own.variable, own.risen or rise > _CLEAR
    at_bound = w[TRIAL, i] == w[UPPER if own.offset > 0.0 else LOWER, i]
    if rise <= _CLEAR and abs(own.offset) < _FURTHEST and not at_bound:
        own.offset *= _GROWTH
    elif own.offset > 0.0:
        own.offset = -1.0
    else:
        w[TRIAL, i] = w[X, i]
        own.variable, own.offset = i + 1, 1.0
        if own.variable == w.shape[1]:
            return ALL_SEEN
    _place(own, w)
    return LOOKING


def _place(own: Poll, w: Work) -> None:
    i = own.variable
    w[TRIAL, i] = clip(w[X, i] + own.offset * w[LENGTH, i], w[LOWER, i], w[UPPER, i])
