"""What the solver's statuses mean for a fit."""

from fastada.solvers import status

MESSAGES = {
    status.CONVERGED: status.MESSAGES[status.CONVERGED],
    status.LIMIT: "The number of evaluations has reached maxfev. Raise it, or start nearer; if "
    "a parameter keeps growing, the model may have no best fit to these data.",
    status.STALLED: "No step lowers the cost, yet this is not shown to be a minimum. Try another "
    "p0, and check jac if you gave one.",
    status.NOT_SMOOTH: "The model's own noise hides its derivatives. If it integrates or iterates, "
    "tighten its tolerances, such as rtol and atol; or give jac.",
    status.FLAT: "The model does not respond to its parameters here, or the cost only falls as "
    "they grow without limit. Try another p0, give bounds, or use a simpler model.",
    status.NOT_FINITE: "Stopped next to parameters at which the model is NaN or infinite. Give "
    "bounds that keep it defined.",
    status.BAD_START: "The cost or its derivatives are NaN or infinite at p0.",
}
AT_JUMP = (
    "A parameter moves a step in the density, so the likelihood jumps at each event. Fix that "
    "parameter, or give the step a width."
)
