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

# Above this many variables, a history of x would outgrow the problem itself.
MAX_RECORDED_VARIABLES = 1000


class _Iteration(NamedTuple):
    fun: float
    nfev: int
    x: Array | None


class Observer:
    """Passes each iteration to those who asked for it."""

    def __init__(self, callback: Callable[..., Any] | None, settings: Settings) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable, got {callback!r}")
        self._callback = callback
        self._wants_result = callback is not None and takes_result(callback)
        self._records: list[_Iteration] | None = [] if settings.history else None
        self._bar = progress_bar(settings.disp, desc=settings.method)

    def __call__(self, session: Session) -> bool:
        """Return True if the callback asks to stop."""
        (x, value), run = session.latest(), session.runs[0]
        if self._records is not None:
            kept = np.array(x) if x.size <= MAX_RECORDED_VARIABLES else None
            self._records.append(_Iteration(value, run["nfev"], kept))
        self._bar.set_postfix_str(f"fun={value:.10g}", refresh=False)
        self._bar.update()
        try:
            if self._callback and self._wants_result:
                state = OptimizeResult(x=x.copy(), fun=value, nit=int(run["nit"]))
                self._callback(intermediate_result=state)
            elif self._callback:
                self._callback(x.copy())
        except StopIteration:
            return True
        return False

    def close(self) -> None:
        self._bar.close()

    def history(self, x: Array) -> OptimizeResult:
        """Return the record, with one entry an iteration, of a run that ended at `x`."""
        records = self._records or []
        history = OptimizeResult(
            fun=np.array([record.fun for record in records], float),
            nfev=np.array([record.nfev for record in records], int),
        )
        if x.size <= MAX_RECORDED_VARIABLES:
            history["x"] = np.array([record.x for record in records]).reshape(-1, *x.shape)
        return history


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
