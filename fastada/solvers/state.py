"""All that the solver remembers: scalars in a record, and vectors in the rows of one array."""

from typing import Any

import numpy as np

from fastada.rules.element import VECTOR_SIZE

Run = Any  # One record of RUN.
Work = Any  # float64, of shape (FIRST_PAIR + 2 * memory, n).

EPS = float(np.finfo(np.float64).eps)
MAX_PAIRS = 32

TRIAL = 0  # The caller evaluates the objective here,
TRIAL_G = 1  # and writes the gradient here.
X = 2  # The answer so far, and its gradient.
G = 3
LOWER = 4
UPPER = 5
START = 6
SIZE = 7  # The typical length of each variable.
DIFFERENCE = 8  # The step of each central difference.
RULE_STATE = 9  # Three rows.
ORIGIN = 12  # Where the current line search or survey began, and its gradient.
ORIGIN_G = 13
DIRECTION = 14
FREE = 15  # 0 for a variable that is held at a bound, else 1.
RATE = 16
SCRATCH = 17
ITERATE = 18  # The point that the rule's own steps have reached,
ITERATE_STATE = 19  # and their state, in three rows.
LATEST = 22  # The last such point evaluated, which X is only if it was the best.
PENDING = 23  # The trial that a limit interrupted.
BEND = 24  # Half the curvature that the last central difference met.
FIRST_PAIR = 25  # Then a step and the change in gradient over it, for each pair.

# What the evaluation under way is for.
STARTING = 0
REPEATING = 1
SEARCHING = 2
PROBING = 3
BALANCING = 4
SAMPLING_NOISE = 5
REFRESHING = 6
POLISHING = 7
STEPPING = 8
CHECKING = 9
RECHECKING = 10
RELEASING = 11


def _fields(dtype: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, dtype) for name in names.split()]


RUN = np.dtype(
    [
        # The caller's settings.
        *_fields("f8", "tol precision sign weight_decay"),
        *_fields("i8", "maxiter maxfun reserve memory"),
        *_fields("?", "bounded differencing central watch_noise tracks_noise may_search"),
        ("coefficients", "f8", VECTOR_SIZE),
        ("initial_state", "f8", 3),
        # Progress.
        *_fields("f8", "value first_value first_slope noise stiffness unit zero"),
        *_fields("i8", "phase nit nfev njev resumed_at"),
        *_fields("?", "started at_origin met_nonfinite closing"),
        # differences
        *_fields("f8", "ceiling centre base near far near_value room_up room_down"),
        *_fields("i8", "coordinate side attempts resized"),
        *_fields("?", "repeated"),
        # pairs
        *_fields("f8", "gamma"),
        *_fields("i8", "pairs newest"),
        ("curvature", "f8", MAX_PAIRS),
        ("weight", "f8", MAX_PAIRS),
        # linesearch
        *_fields("f8", "origin_value slope length"),
        *_fields("f8", "low low_change low_slope high high_change high_slope"),
        *_fields("i8", "trials"),
        # survey and verdict
        *_fields("f8", "gain descent anchor held first_residual surveyed_value"),
        *_fields("i8", "stage axis aimed probes rounds surveyed_at budget"),
        *_fields("i8", "strikes contradictions verdict rechecks"),
        ("quadratic", "i8"),  # A bit for each pair that came from a parabolic probe.
        *_fields("?", "due complete measured lenient"),
        ("brief", "?"),  # Probes take one difference a variable, until one meets anything odd.
        # What a survey's probes have met.
        ("responded", "?"),  # Any effect on the objective.
        ("met_level", "?"),  # No effect.
        ("coupled", "?"),  # No effect on the value, but one on the gradient.
        ("one_sided", "?"),  # No effect on one side: a plateau.
        ("degenerate", "?"),  # Anything but a parabola.
        ("kinked", "?"),  # A sharper bend than a parabola's.
        ("contradicted", "?"),  # A value that the gradients rule out.
        ("jumpy", "?"),  # A large effect at the shortest length.
        ("deep", "?"),  # Variables that nearly cancel.
        ("doubted", "?"),  # Anything but a parabola, in an earlier survey of this place.
        ("blurred", "?"),  # Gradients too coarse to follow such a valley.
        # probe
        *_fields("f8", "height least_height heading diagonal excess bend"),
        *_fields("f8", "shortest longest too_short too_long first_side mirror"),
        *_fields("i8", "refinements"),
        *_fields("?", "turned unclipped level_side walled recorded"),
        # noise
        ("samples", "f8", 3),
        *_fields("f8", "roughness"),
        # fixed
        *_fields("f8", "trigger latest"),
        *_fields("?", "stepped"),
        # anneal
        *_fields("f8", "first_length mean_value value_squares lowest"),
        *_fields("i8", "window taken moments"),
        ("reference", "f8", (3, 1)),
    ],
    align=True,
)
