"""The `state` of a paused result: plain data, with a version, that later releases can resume."""

from typing import Any, NotRequired, cast

import numpy as np

from fastada.optimize.memory import Memory, from_version_1

FORMAT, VERSION = "fastada.minimize", 2


class Paused(Memory):
    format: str
    version: int
    method: str
    options: tuple[tuple[str, Any], ...]
    control: str
    #: The shape of x, whether it is complex, whether it is bounded, and the kind of `jac`.
    problem: tuple[tuple[int, ...], bool, bool, bool | str | None]
    #: Whether the run was in plain Python. It goes on so, to keep its digits.
    plain: NotRequired[bool]


def read_paused(state: Any) -> Paused:
    """Return a result's `state` in the current version."""
    if hasattr(state, "runs"):  # Release 0.2.0 kept the session itself.
        fields = {name: state.runs[name] for name in state.runs.dtype.names}
        return {
            **from_version_1(fields, state.work),
            "format": FORMAT,
            "version": VERSION,
            "method": state.settings.method,
            "options": tuple(state.settings.options.items()),
            "control": state.control,
            "problem": (state.shape, state.dtype == np.complex128, *state._problem[1:]),
        }
    if not isinstance(state, dict) or state.get("format") != FORMAT:
        raise ValueError("the result to resume has a state that is not from fastada.minimize")
    if state["version"] != VERSION:
        raise ValueError(
            f"the result to resume has a state of version {state['version']!r}; "
            f"this release of fastada reads versions up to {VERSION}"
        )
    return cast(Paused, state)
