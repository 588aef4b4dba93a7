"""Check a method and its options, and turn them into the solver's settings."""

import inspect
import math
import warnings
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import OptimizeWarning

from fastada.inputs.options import DEFAULT_RULE, read_limit, read_rule, whole_number
from fastada.optimize.conventions import (
    METHODS,
    TOLERANCES,
    WITHOUT_DERIVATIVES,
    relative_tolerances,
    scipys_name,
    translate,
)
from fastada.optimize.objective import Source
from fastada.rules import RULES, Rule
from fastada.rules.element import VECTOR_SIZE
from fastada.rules.options import NON_NEGATIVE, POSITIVE, choice, flag
from fastada.solvers.controls import CONTROLS
from fastada.solvers.machine import RUN
from fastada.solvers.state import CENTRAL, EPS, MAX_PAIRS

_GENERAL = {
    *("control", "tol", "maxiter", "maxfun", "memory", "maximize", "weight_decay"),
    *("disp", "history", "resume", "return_all", "difference_step", "first_steps", *TOLERANCES),
    "f_target",
}
# These shape the rule's rate, which every control uses. Its other options set the step.
_SHAPING = {"rho", "decay", "centered"}
_MAX_DRAWS = 1000  # For the means that a noisy run reports at a limit.
# Those who name a method without derivatives for a noisy objective expect a short run.
_DIRECT_TOL, _DIRECT_MAXITER = 0.07, 2000
MAX_SCHEDULED = MAX_DIFFERENCED = 10**6


class Settings:
    """A method and its options, checked. Results that release 0.2.0 pickled name this class."""

    def __init__(self, method: object, options: Mapping[str, Any]) -> None:
        self.method = read_rule(method, tuple(METHODS))
        #: The method of SciPy's that was asked for, if any.
        self.named = scipys_name(method)
        known = _GENERAL | _rule_option_names(self.method)
        if unknown := sorted(options.keys() - known):
            message = f"Unknown solver options: {', '.join(unknown)}"
            warnings.warn(message, OptimizeWarning, stacklevel=4)
        self.options = {k: v for k, v in options.items() if k in known and v is not None}
        self._rule_options = {k: v for k, v in self.options.items() if k not in _GENERAL}
        self.control = self._choose_control()
        # SciPy's methods print a summary at the end, which costs a run nothing.
        self.disp = bool(self.options.get("disp")) and not self.named
        self.history = flag("history", self.options.get("history", False))
        self.keeps_history = self.history or bool(self.options.get("return_all"))
        #: How far a search without derivatives should look at first: for all variables, or each.
        self.first_steps = (
            np.array(self.options["first_steps"]) if "first_steps" in self.options else None
        )
        self.penalty = self._share_weight_decay()
        self._built: dict[str, tuple[Rule, NDArray[Any]]] = {}
        self._build(self.control)

    def __reduce__(self) -> tuple[object, ...]:
        return Settings, (self.method, self.options)

    def rule(self, control: str) -> Rule:
        return self._build(control)[0]

    def varies(self, control: str) -> bool:
        """Whether the rule's coefficients change from step to step."""
        return control == "fixed" and self.rule(control).varies

    def new_run(self, control: str, size: int, bounded: bool, source: Source) -> NDArray[Any]:
        """Return an array of one record, ready to start a problem of `size` variables."""
        runs = copy_records(self._build(control)[1])
        run = runs[0]
        run["memory"] = self.memory(size)
        if bounded:
            run["bounded"] = True
        if source is not True:
            require_few_enough(size)
            # Differences of a noisy objective would be meaningless, so that is looked for first.
            run["differencing"] = run["thorough"] = True
            run["request"]["values_only"] = control == "anneal"
            if source == "3-point":
                run["request"]["scheme"] = CENTRAL
        return runs

    def memory(self, size: int) -> int:
        return int(self.options.get("memory") or default_memory(size))

    def coefficient_table(self, control: str) -> NDArray[Any]:
        """Return the coefficients of each step that may be taken, or no rows if they are fixed."""
        rule, runs = self._build(control)
        if not self.varies(control):
            return np.empty((0, VECTOR_SIZE))
        if (maxiter := int(runs["maxiter"][0])) > MAX_SCHEDULED:
            raise ValueError(f"with a schedule, a batch's maxiter is limited to {MAX_SCHEDULED}")
        return np.array([rule.coefficients(t) for t in range(1, maxiter + 2)])

    def _choose_control(self) -> str:
        stepping = {k for k, v in self._rule_options.items() if k not in _SHAPING or callable(v)}
        default = "fixed" if stepping else "secant"
        control = choice("control", self.options.get("control", default), tuple(CONTROLS))
        ignored = set() if control == "fixed" else stepping
        if control == "anneal" and not callable(self.options.get("lr")):
            ignored = ignored - {"lr"}
        if control != "secant":
            ignored = ignored | (self.options.keys() & {"memory"})
        if ignored:
            raise ValueError(f"the {control!r} control would ignore {', '.join(sorted(ignored))}")
        return control

    def _share_weight_decay(self) -> float:
        """Return the decay for the solver to add to the objective. Any other is the rule's."""
        if "weight_decay" not in self.options:
            return 0.0
        with_decay = self._rule_options | {"weight_decay": self.options["weight_decay"]}
        if not (penalty := RULES[self.method](**with_decay).penalty):
            self._rule_options = with_decay
        return penalty

    def _build(self, name: str) -> tuple[Rule, NDArray[Any]]:
        if name not in self._built:
            control, names = CONTROLS[name], _rule_option_names(self.method)
            defaults = {k: v for k, v in control.rule_defaults.items() if k in names}
            rule = RULES[self.method](**defaults | self._rule_options)
            self._built[name] = rule, self._template(name, rule)
        return self._built[name]

    def _template(self, control: str, rule: Rule) -> NDArray[Any]:
        given, defaults, runs = self.options, CONTROLS[control], np.zeros(1, RUN)
        run = runs[0]
        run["precision"], run["weight_decay"] = EPS, self.penalty
        run["sign"] = -1.0 if flag("maximize", given.get("maximize", False)) else 1.0
        run["watch_noise"] = control == "secant" and "control" not in given
        tol, maxiter = defaults.tol, defaults.maxiter
        if control == "anneal" and self.named in WITHOUT_DERIVATIVES:
            tol, maxiter = _DIRECT_TOL, _DIRECT_MAXITER
        elif control != "anneal":
            tol, run["rough_tol"] = relative_tolerances(given, tol)
            for name in ("fatol", "gtol", "xatol"):
                run[name] = given.get(name, 0.0)
            run["difference_step"] = given.get("difference_step", 0.0)
        run["tol"] = NON_NEGATIVE.number("tol", given.get("tol", tol))
        run["maxiter"] = read_limit("maxiter", given.get("maxiter", maxiter), 0)
        run["maxfun"] = read_limit("maxfun", given.get("maxfun", math.inf), 1)
        if "memory" in given:
            whole_number("memory", given["memory"], 1, MAX_PAIRS)
        run["coefficients"] = rule.coefficients(1)
        run["fixed"]["initial_state"] = [*rule.state.values(), 0.0, 0.0][:3]
        run["anneal"]["max_draws"] = _MAX_DRAWS
        if control == "anneal" and "lr" in given:
            run["anneal"]["first_length"] = POSITIVE.number("lr", given["lr"])
        return runs


def require_few_enough(size: int) -> None:
    if size > MAX_DIFFERENCED:
        raise ValueError(f"pass jac: finite differences are limited to {MAX_DIFFERENCED} variables")


def copy_records(runs: NDArray[Any]) -> NDArray[Any]:
    # NumPy copies field by field, which takes as long as a small solve.
    return np.frombuffer(bytearray(runs.tobytes()), RUN)


def default_memory(size: int) -> int:
    # Pairs are cheap in a small problem, and enough of them let its checks probe every direction.
    return min(max(size + 6, 10), MAX_PAIRS) if size <= 200 else 10


def read_settings(
    method: object, tol: float | None, options: Mapping[str, Any] | None, size: int
) -> Settings:
    """Return the settings for `minimize`'s arguments of these names, and `size` variables."""
    if not options and tol is None and isinstance(method, str | None):
        return _default_settings(method)
    named = scipys_name(method)
    own = translate(named, {"tol": tol, **(options or {})}, size)
    # A rule has an `eps` too. That is meant only by one who knows of rules.
    of_rules = own.keys() & (_rule_option_names(DEFAULT_RULE) - _GENERAL | {"control"})
    if of_rules == {"eps"} and (named or method is None):
        own["difference_step"] = POSITIVE.number("eps", np.min(np.abs(own.pop("eps"))))
    return Settings(method, own)


@lru_cache
def _default_settings(method: str | None) -> Settings:
    return Settings(method, {})


@cache
def _rule_option_names(method: str) -> frozenset[str]:
    return frozenset(inspect.signature(RULES[method]).parameters)
