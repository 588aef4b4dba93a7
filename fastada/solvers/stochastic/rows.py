"""The rows of the "anneal" control, which are those that the other controls use otherwise."""

from fastada.solvers.state import DIRECTION, FIRST_PAIR, SIZE

LENGTH = DIRECTION  # Of each variable's steps.
MEAN = LENGTH + 1  # The last window's average.
BEST = LENGTH + 2  # The average of the window with the lowest values.
MEMORY = LENGTH + 3  # The steps that a variable needs to forget, over the last window's size.
ORIGIN = LENGTH + 4  # Where this window began.
SUM, SUM_SQUARES, STEP_SQUARES = range(LENGTH + 5, LENGTH + 8)  # Measured from there.
ITERATE = LENGTH + 8  # Where the steps go on from, after a test of the average,
PENDING = LENGTH + 9  # and the trial that a limit interrupted.
RESPONSE = SIZE  # Summed second differences. The sizes are needed only at the start.

assert PENDING < FIRST_PAIR
