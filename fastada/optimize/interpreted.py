"""Drive the solver with an objective written in Python."""

import math
from typing import Any

import numpy as np

from fastada.inputs.arrays import as_numbers
from fastada.optimize.session import Loop, Session
from fastada.optimize.undefined import counts_as_nan
from fastada.solvers.state import TRIAL, TRIAL_G
from fastada.solvers.status import EVALUATE, ITERATED


def interpreted_loop(fun: Any, jac: Any, args: tuple[Any, ...], readers: Any = None) -> Loop:
    together, separate = jac is True, callable(jac)
    as_value, as_gradient = readers or (read_value, read_gradient)

    def loop(session: Session, watch: bool) -> int:
        # Local names and exact-type shortcuts: this costs as much as the solver itself.
        runs, work, advance = session.runs, session.work, session.solver.advance
        copy_trial, slot = session.view(TRIAL).copy, session.view(TRIAL_G)
        shape, dtype = slot.shape, slot.dtype
        status, lowest = EVALUATE, EVALUATE if watch or session.varies else ITERATED
        while lowest <= status <= EVALUATE:
            try:
                value = fun(copy_trial(), *args)
                if together:
                    value, gradient = (
                        value if type(value) is tuple and len(value) == 2 else read_pair(value)
                    )
                if not isinstance(value, float):
                    value = as_value(value, session)
                if separate and not math.isfinite(value):
                    runs["njev"] -= 1  # `jac` may well raise here.
                elif separate or (together and math.isfinite(value)):
                    if separate:
                        gradient = jac(copy_trial(), *args)
                    clean = type(gradient) is np.ndarray and gradient.dtype is dtype
                    slot[...] = (
                        gradient
                        if clean and gradient.shape == shape
                        else as_gradient(gradient, session)
                    )
            except Exception as error:
                if not counts_as_nan(error, runs):
                    raise
                value = math.nan
            status = advance(runs, work, value)
        return status

    return loop


def read_pair(returned: Any) -> Any:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ValueError("with jac=True, fun must return (value, gradient)")
    return returned


def read_value(value: Any, session: Session) -> float:
    if isinstance(value, tuple) and len(value) == 2:
        raise ValueError("fun must return one number; pass jac=True if it returns a gradient too")
    value = value.detach() if hasattr(value, "detach") else value  # A torch loss.
    note_precision(np.asarray(value).dtype, session)
    array = as_numbers("the value of fun", np.nan if value is np.ma.masked else value)
    if array.size != 1:
        raise ValueError(f"fun must return one number, got an array of shape {array.shape}")
    number = array.item()
    if abs(number.imag) > 1e-12 * abs(number.real):
        raise ValueError(f"fun must return a real number, got {number}")
    return float(number.real)


def read_gradient(gradient: Any, session: Session) -> Any:
    note_precision(np.asarray(gradient).dtype, session)
    array = as_numbers("the gradient", gradient)
    check_gradient(array, session)
    return array.reshape(session.shape)


def check_gradient(array: Any, session: Session) -> None:
    given, wanted = ([n for n in shape if n != 1] for shape in (array.shape, session.shape))
    # A flat gradient is unambiguous; a transposed one is a mistake.
    if given not in (wanted, [math.prod(wanted)]):
        raise ValueError(f"the gradient has shape {array.shape}, but x0 has shape {session.shape}")
    if array.dtype.kind == "c" and session.dtype.kind != "c":
        raise ValueError("the gradient is complex, but x0 is real")


def note_precision(dtype: np.dtype[Any], session: Session) -> None:
    """Spare the solver from finding out by experiment that the objective is float32."""
    if dtype.kind in "fc" and np.finfo(dtype).eps > session.runs["precision"][0]:
        session.runs["precision"] = np.finfo(dtype).eps
