"""SciPy's method names and options, in terms of fastada's own."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastada.inputs.arrays import Array
from fastada.rules.options import NON_NEGATIVE, POSITIVE
from fastada.solvers.state import MAX_PAIRS


class _Method(NamedTuple):
    #: fastada's name for each of the method's tolerances. SciPy's `tol` sets them all.
    tolerances: Mapping[str, str]
    #: How many iterations here do the work of one of the method's, at the most.
    worth: int = 10
    #: Whether one of its iterations runs through every variable or direction.
    has_inner_loop: bool = False


_GRADIENT = {"gtol": "gtol"}
REPORT_HESSIANS = "dogleg", "trust-ncg", "trust-exact", "trust-krylov"
METHODS = {
    "nelder-mead": _Method({"fatol": "fatol", "xatol": "xatol"}, 2),
    "powell": _Method({"ftol": "ftol", "xtol": "xatol"}, 20, True),
    "cg": _Method(_GRADIENT),
    "bfgs": _Method(_GRADIENT),
    "newton-cg": _Method({"xtol": "xatol"}, 20, True),
    "l-bfgs-b": _Method({"ftol": "ftol", **_GRADIENT}),
    "tnc": _Method({"ftol": "fatol", "xtol": "xatol", **_GRADIENT}, 20, True),
    "cobyla": _Method({"tol": "xatol"}),
    "cobyqa": _Method({"final_tr_radius": "xatol"}),
    "slsqp": _Method({"ftol": "fatol"}),
    "trust-constr": _Method({"xtol": "xatol", **_GRADIENT}, 20, True),
    **dict.fromkeys(REPORT_HESSIANS, _Method(_GRADIENT, 20, True)),
}
# Without a name, SciPy may run L-BFGS-B or SLSQP. The absolute reading of `ftol` suits both.
_UNNAMED = _Method({"ftol": "fatol", "fatol": "fatol", "xatol": "xatol", **_GRADIENT})
TOLERANCES = "ftol", "fatol", "gtol", "xatol"
WITHOUT_DERIVATIVES = "nelder-mead", "powell", "cobyla", "cobyqa"

# These tune a part that fastada's solver lacks, or sets for itself.
_WITHOUT_EFFECT = {
    *("accuracy", "adaptive", "barrier_tol", "c1", "c2", "catol", "eta"),
    *("factorization_method", "feasibility_tol", "final_tr_radius", "finite_diff_rel_step"),
    *("hess_inv0", "inexact", "initial_barrier_parameter", "initial_barrier_tolerance"),
    *("initial_constr_penalty", "initial_trust_radius", "iprint", "maxCGit", "max_trust_radius"),
    *("maxls", "mesg_num", "minfev", "norm", "offset", "rescale", "scale", "sparse_jacobian"),
    *("stepmx", "subproblem_maxiter", "verbose", "workers", "xrtol", "xtol"),
}
_LOOSEST_DEFAULT = 1e-4  # Of all SciPy's methods. Beyond it, a caller wants only a rough answer.
_LOOSEST_CHECKED, _ROUGHEST = 1e-6, 0.1
_FEW_ITERATIONS = 5  # Such a limit asks for a few steps, not for the answer.
_LARGE = 200  # Variables. Beyond, a limit on a like method is a budget, and memory counts.


def scipys_name(method: object) -> str | None:
    """Return the name in lower case, if it is that of one of SciPy's methods."""
    name = method.lower() if isinstance(method, str) else None
    return name if name in METHODS else None


def translate(name: str | None, options: Mapping[str, Any], size: int) -> dict[str, Any]:
    """Return the options of SciPy's method `name` as fastada's. Any others are kept as they are."""
    given = {key: value for key, value in options.items() if value is not None}
    method = METHODS[name] if name else _UNNAMED
    own = _tolerances(method, given, given.pop("tol", None) if name else None)
    if name == "cobyla" and "maxiter" in given:  # There it counts evaluations.
        own["maxfun"] = given.pop("maxiter")
    if name and "maxiter" in given:
        own["maxiter"] = _iterations(name, given.pop("maxiter"), size)
    if name not in ("cobyla", "cobyqa"):
        given.pop("f_target", None)
    if "maxfev" in given:
        own["maxfun"] = given.pop("maxfev")
    if (pairs := given.pop("maxcor", None)) is not None and size > _LARGE:
        own["memory"] = min(POSITIVE.number("maxcor", pairs), MAX_PAIRS)
    if (steps := _first_steps(given, size)) is not None:
        own["first_steps"] = steps
    dropped = {*_WITHOUT_EFFECT, *TOLERANCES}
    return own | {key: value for key, value in given.items() if key not in dropped}


def with_slsqps_limit(options: Mapping[str, Any], size: int) -> Mapping[str, Any]:
    """Given constraints and no method, SciPy runs SLSQP. So `maxiter` counts its iterations."""
    if (maxiter := options.get("maxiter")) is None:
        return options
    return {**options, "maxiter": _iterations("slsqp", maxiter, size)}


def start_in_simplex(start: Array, options: Mapping[str, Any]) -> Array:
    """Nelder-Mead ignores x0 if it is given a simplex, so x0 may be a mere placeholder."""
    if (simplex := options.get("initial_simplex")) is None:
        return start
    points, x = np.asarray(simplex, float), start.ravel()
    is_within = ((points.min(0) <= x) & (x <= points.max(0))).all()
    return start if is_within else points[0].reshape(start.shape)


def relative_tolerances(options: Mapping[str, float], default: float) -> tuple[float, float]:
    """Return the solver's `tol` and `rough_tol` for SciPy's tolerances, which hold besides."""
    given = {name: options[name] for name in TOLERANCES if name in options}
    if not given:
        return default, 0.0
    # Near a minimum, the error in the value is the square of that in x or in the gradient.
    tol = min(v if name in ("ftol", "fatol") else v * v for name, v in given.items())
    tol = tol and min(max(tol, min(default, given.get("ftol", default))), _LOOSEST_CHECKED)
    tightest = min(given.values())
    return tol, min(tightest, _ROUGHEST) if tightest > _LOOSEST_DEFAULT else 0.0


def _tolerances(method: _Method, given: Mapping[str, Any], tol: object) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for theirs, ours in method.tolerances.items():
        value = given.get(theirs, tol)
        if value is not None and value != -1:  # TNC's way to ask for its default.
            found[ours] = min(NON_NEGATIVE.number(theirs, value), found.get(ours, np.inf))
    return found


def _iterations(name: str, maxiter: object, size: int) -> float:
    """Return a limit under which a run that `name` would finish is finished here too."""
    if maxiter == np.inf:
        return np.inf
    method, limit = METHODS[name], NON_NEGATIVE.number("maxiter", maxiter)
    if method.has_inner_loop and limit > 1:
        return limit * max(method.worth, size)
    is_budget = limit <= _FEW_ITERATIONS or (size > _LARGE and name in ("l-bfgs-b", "cg"))
    return limit if is_budget else limit * method.worth


def _first_steps(given: dict[str, Any], size: int) -> float | tuple[float, ...] | None:
    """Take out the options that tell a derivative-free method how far to look at first."""
    radius = given.pop("rhobeg", given.pop("initial_tr_radius", None))
    for name, rows in ("initial_simplex", size + 1), ("direc", size):
        if name in given:
            points = np.asarray(given.pop(name), float)
            if points.shape != (rows, size) or not np.isfinite(points).all():
                raise ValueError(f"{name} must be finite, and of shape {(rows, size)}")
            spans = abs(points).max(0) if name == "direc" else np.ptp(points, 0)
            return tuple(spans.tolist())
    return None if radius is None else POSITIVE.number("rhobeg", radius)
