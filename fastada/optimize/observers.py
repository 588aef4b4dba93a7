"""What watches a run: the callback, the history and the progress bar."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult

from fastada.inputs.arrays import Array
from fastada.optimize.session import Session
from fastada.optimize.settings import Settings
from fastada.solvers.status import CONVERGED

# Above this many variables, a history of x would outgrow the problem itself.
MAX_RECORDED_VARIABLES = 1000
_TARGET_VIOLATION = 1.5e-8  # What COBYLA counts as feasible.


class _Iteration(NamedTuple):
    fun: float
    nfev: int
    x: Array | None


def is_observed(callback: Callable[..., Any] | None, settings: Settings) -> bool:
    is_shown = callback is not None or settings.disp or settings.keeps_history
    return is_shown or "f_target" in settings.options


class Observer:
    """Passes each iteration to those who asked for it."""

    def __init__(self, callback: Callable[..., Any] | None, settings: Settings) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable, got {callback!r}")
        self._callback, self._settings = callback, settings
        self._wants_result = callback is not None and takes_result(callback)
        self._records: list[_Iteration] | None = [] if settings.keeps_history else None
        self._bar = progress_bar(True, desc=settings.method) if settings.disp else None
        self._target, self._is_target_met = float(settings.options.get("f_target", "nan")), False

    def __call__(self, session: Session) -> bool:
        """Return True if the callback asks to stop, or `f_target` is reached."""
        (x, value), run = session.latest(), session.runs[0]
        return self.see(x, value, int(run["nit"]), int(run["nfev"]))

    def see(self, x: Array, value: float, nit: int, nfev: int, violation: float = 0.0) -> bool:
        if self._records is not None:
            is_kept = x.size <= MAX_RECORDED_VARIABLES or "return_all" in self._settings.options
            self._records.append(_Iteration(value, nfev, np.array(x) if is_kept else None))
        if self._bar is not None:
            self._bar.set_postfix_str(f"fun={value:.10g}", refresh=False)
            self._bar.update()
        self._is_target_met = value <= self._target and violation <= _TARGET_VIOLATION
        if self._callback is None:
            return self._is_target_met
        state = OptimizeResult(x=x.copy(), fun=value, nit=nit, nfev=nfev)
        if is_trust_constr := self._settings.named == "trust-constr":
            state.update(niter=nit, constr_violation=violation, optimality=np.nan, tr_radius=np.nan)
        try:
            if self._wants_result:
                answer = self._callback(intermediate_result=state)
            else:
                answer = self._callback(state.x, *[state] * is_trust_constr)
        except StopIteration:
            return True
        return self._is_target_met or (is_trust_constr and bool(answer))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def report(self, start: Array, x: Array) -> dict[str, object]:
        """Return the entries that were asked for, of a run from `start` that ended at `x`."""
        records, entries = self._records or [], dict[str, object]()
        if self._is_target_met:
            entries.update(success=True, status=CONVERGED, message="Reached f_target.")
        if self._settings.options.get("return_all"):
            path = [record.x for record in records]
            entries["allvecs"] = [np.array(start, x.dtype), *path[:-1], x.copy()][: len(path) + 1]
        if self._settings.history:
            entries["history"] = history = OptimizeResult(
                fun=np.array([record.fun for record in records], float),
                nfev=np.array([record.nfev for record in records], int),
            )
            if x.size <= MAX_RECORDED_VARIABLES:
                history["x"] = np.array([record.x for record in records]).reshape(-1, *x.shape)
        return entries


def progress_bar(shown: bool, **options: Any) -> Any:
    from tqdm.auto import tqdm  # Slow to import, and seldom wanted.

    return tqdm(disable=not shown, **options)


@contextmanager
def counting(shown: bool, **options: Any) -> Iterator[Callable[[int], Any]]:
    """Yield a function to call with each count of work done, which may move a bar."""
    if shown:
        with progress_bar(True, **options) as bar:
            yield bar.update
    else:
        yield lambda count: None


def takes_result(callback: Callable[..., Any]) -> bool:
    try:
        return set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # Some built-in functions have no signature.
        return False
