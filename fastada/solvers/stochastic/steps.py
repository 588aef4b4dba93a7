"""Finite differences of a noisy objective, with steps that shrink as the average sharpens.

Averaging removes a difference's noise, but not its bias. The step that balances the two after t
gradients falls as t**(-1/6) (Kiefer and Wolfowitz), so its second difference falls as t**(-1/3).
That is soon under the noise, and so is measured as a mean over a block of gradients.
"""

import math

from fastada.backends.vectors import lanes, vector_op
from fastada.solvers.points import clip
from fastada.solvers.state import BEND, DIFFERENCE, TRIAL, TRIAL_G, Core, Work
from fastada.solvers.stochastic.rows import RESPONSE

_CLEARANCE = 4.0  # The second difference at first, in units of the noise.
_FIRST = 32.0  # The gradients for which that lasts.


class Steps:
    #: The mean difference between two values at one point, and how many it is the mean of.
    noise: float
    pairs: int
    #: The gradients in this block so far.
    taken: int


def note_repeat(run: Core, own: Steps, first: float, second: float) -> None:
    """Take two values at one point. If they agree, the differences can fit their own steps."""
    if math.isfinite(second - first):
        own.pairs += 1
        own.noise += (abs(second - first) - own.noise) / min(own.pairs, 20)
        run.request.keep_steps = own.noise > 1e3 * run.precision * abs(second)


def fit_steps(own: Steps, w: Work) -> None:
    """Take the gradient at the trial."""
    own.taken += 1
    ends = 16 * own.taken >= own.pairs
    target = _CLEARANCE * own.noise * min(_FIRST / own.pairs, 1.0) ** (1 / 3)
    _fit(w, own.taken == 1, target * own.taken if ends else 0.0)
    own.taken = 0 if ends else own.taken


@vector_op
def _fit(w: Work, first: bool, target: float) -> None:
    for i in lanes(w):
        step = w[DIFFERENCE, i]
        # On a straight slope there is no second difference, and the first one limits the step.
        total = 2.0 * w[BEND, i] * step * step + 0.2 * abs(w[TRIAL_G, i]) * step
        w[RESPONSE, i] = total = total if first else total + w[RESPONSE, i]
        if target > 0.0 and total != 0.0:
            step *= clip(math.sqrt(target / abs(total)), 0.5, 2.0)
            w[DIFFERENCE, i] = min(step, 1e6 * max(abs(w[TRIAL, i]), 1.0))
