"""The rows of the "anneal" control, which are those that the other controls use otherwise."""

from fastada.solvers.state import BEND, DIFFERENCE, DIRECTION, FIRST_PAIR, SIZE, TRIAL_G

# For each variable:
LENGTH = DIRECTION  # How far a step moves it.
MEAN = LENGTH + 1  # The average of the iterates, which is the answer.
BEST = LENGTH + 2  # That average after the window with the lowest values.
PENDING = LENGTH + 3  # The trial that a limit interrupted.
ALIGNED = LENGTH + 4  # 1 if its axis is a direction of the basis, and no other moves it. Else 0.

# For each direction, in units of its length:
SLOPE = LENGTH + 5
SLOPES, SLOPE_SQUARES = LENGTH + 6, LENGTH + 7  # Summed over a window or a test.

# With a gradient, also for each direction:
STEP = TRIAL_G
POSITION = LENGTH + 8  # From where the window began.
POSITIONS, POSITION_SQUARES, STEP_SQUARES = SIZE, DIFFERENCE, BEND

# Without one:
CENTRE = POSITION  # The iterate, which the probes surround.
SECOND_DIFFERENCES, THIRD_DIFFERENCES = POSITIONS, POSITION_SQUARES

assert POSITION < FIRST_PAIR
