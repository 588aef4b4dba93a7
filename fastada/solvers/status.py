"""How a run ends. The numbers 0, 1, 2 and 99 mean what they mean for SciPy's L-BFGS-B."""

CONVERGED = 0
LIMIT = 1
STALLED = 2
UNBOUNDED = 3
WRONG_GRADIENT = 4
NOT_SMOOTH = 5
FLAT = 6
NOT_FINITE = 7
BAD_START = 8
RAISED = 9
INFEASIBLE = 10
STOPPED = 99

MESSAGES = {
    CONVERGED: "Converged to a minimum.",
    LIMIT: "Reached the limit on iterations or evaluations. Raise maxiter or maxfun, or "
    "continue with options={'resume': result}.",
    STALLED: "No step lowers the objective, yet this is not shown to be a minimum. The "
    "objective may be too coarsely rounded or too ill-conditioned here.",
    UNBOUNDED: "The objective appears to be unbounded below. Check its sign, or give bounds.",
    WRONG_GRADIENT: "The gradient does not match the objective's values. Check jac, for "
    "example with scipy.optimize.check_grad.",
    NOT_SMOOTH: "Stopped at a kink or jump, which is not shown to be a minimum. Smooth the "
    "objective, or split absolute values into bounded variables.",
    FLAT: "Stopped on a plateau, where the objective is flat: a minimum may lie elsewhere or "
    "at infinity. Try another start, or give bounds.",
    NOT_FINITE: "Stopped next to points where the objective or its gradient is NaN or "
    "infinite. Give bounds that keep x where they are defined, or a lower lr.",
    BAD_START: "The objective or its gradient is NaN or infinite at x0.",
    RAISED: "The objective raised an exception.",
    INFEASIBLE: "The constraints appear to be infeasible: no point near by violates them less. "
    "Check their signs and the bounds or, if they are not convex, try another start.",
    STOPPED: "`callback` raised `StopIteration`.",
}

# While it runs, the solver asks for an evaluation at the trial point, with one of these.
EVALUATE = -1
ITERATED = -2  # An iteration has just ended, or a schedule has taken its first step.
NOISY = -3  # The objective answered differently at one point.
