"""An optimizer's state as plain data."""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.rules.schedules import SCHEDULES

VERSION = 1
FIELDS = ("version", "rule", "step", "options", "state")

# From an array's label, and then a state's name, to that state.
States = Mapping[str, Mapping[str, NDArray[Any]]]

_CUSTOM = {"schedule": "custom"}


def encode(option: Any) -> Any:
    """Return an option as JSON can hold it. A user's own schedule leaves only a marker."""
    if type(option) in SCHEDULES.values():
        return {"schedule": type(option).__name__, **asdict(option)}
    return dict(_CUSTOM) if callable(option) else option


def decode(name: str, saved: object, current: object) -> Any:
    """Undo `encode`. Where it left a marker, take the schedule from the `current` option."""
    if saved == _CUSTOM:
        if encode(current) != _CUSTOM:
            raise ValueError(
                f"the checkpoint's {name} was a custom schedule, which cannot be saved; "
                "construct the optimizer with that schedule, then load"
            )
        return current
    if isinstance(saved, Mapping):
        fields = dict(saved)
        if (kind := str(fields.pop("schedule", None))) not in SCHEDULES:
            raise ValueError(f"the checkpoint's {name} is an unknown schedule, {kind!r}")
        return SCHEDULES[kind](**fields)
    return saved


def check_version(checkpoint: object) -> None:
    """Raise unless `checkpoint` has the fields of a format that this release reads."""
    if not isinstance(checkpoint, Mapping) or "version" not in checkpoint:
        raise ValueError("not a fastada checkpoint: it has no version")
    if checkpoint["version"] != VERSION:
        raise ValueError(
            f"the checkpoint has format version {checkpoint['version']!r}; "
            f"this release of fastada reads version {VERSION}"
        )
    check_names("fields", checkpoint, FIELDS)


def check_fits(checkpoint: Mapping[str, Any], rule: str, states: States) -> None:
    """Raise unless `checkpoint` suits an optimizer with this rule and these states."""
    check_version(checkpoint)
    if checkpoint["rule"] != rule:
        raise ValueError(f"the checkpoint is for {checkpoint['rule']}, not {rule}")
    step = checkpoint["step"]
    if not isinstance(step, (int, np.integer)) or step < 0:
        raise ValueError(f"the checkpoint's step must be a count, got {step!r}")
    check_names("arrays", checkpoint["state"], states)
    for label, expected in states.items():
        saved = checkpoint["state"][label]
        check_names(f"states of {label}", saved, expected)
        for name, state in expected.items():
            _check_array(f"the checkpoint's {name} of {label}", np.asarray(saved[name]), state)


def check_names(what: str, saved: object, expected: Collection[str]) -> None:
    """Raise unless the mapping `saved` has just the `expected` keys."""
    if not isinstance(saved, Mapping):
        raise ValueError(f"the checkpoint's {what} must be a dict, got {type(saved).__name__}")
    missing = [name for name in expected if name not in saved]
    extra = [name for name in saved if name not in expected]
    if missing or extra:
        raise ValueError(f"the checkpoint's {what} do not match: missing {missing}, extra {extra}")


def _check_array(subject: str, saved: NDArray[Any], expected: NDArray[Any]) -> None:
    if saved.shape != expected.shape:
        raise ValueError(f"{subject} has shape {saved.shape}, not {expected.shape}")
    if saved.dtype.type != expected.dtype.type:
        raise ValueError(f"{subject} has dtype {saved.dtype}, not {expected.dtype}")
    if not np.isfinite(saved).all():
        raise ValueError(f"{subject} is not finite")
