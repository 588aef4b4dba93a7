"""The container that parameters come in: one array, a list or a dict."""

from collections.abc import Mapping, Sequence
from typing import Any


class Structure:
    """One array. Subclasses hold several, in the order of their `labels`."""

    def __init__(self) -> None:
        self.labels = ["params"]

    def flatten(self, values: object, name: str) -> Sequence[Any]:
        """Return the entries of `values`, which must be arranged as the parameters are."""
        return (values,)

    def unflatten(self, entries: Sequence[Any]) -> Any:
        """Arrange `entries` as the parameters are."""
        return entries[0]


class _List(Structure):
    def __init__(self, length: int) -> None:
        self.labels = [f"params[{k}]" for k in range(length)]

    def flatten(self, values: object, name: str) -> Sequence[Any]:
        if not isinstance(values, (list, tuple)):
            raise TypeError(f"{name} must be a list, as params is, got {type(values).__name__}")
        if len(values) != len(self.labels):
            raise ValueError(f"{name} has {len(values)} entries, params has {len(self.labels)}")
        return values

    def unflatten(self, entries: Sequence[Any]) -> Any:
        return list(entries)


class _Dict(Structure):
    def __init__(self, params: Mapping[Any, Any]) -> None:
        self._keys = dict.fromkeys(params).keys()
        self.labels = [f"params[{(str(k) if isinstance(k, str) else k)!r}]" for k in params]
        if len(set(self.labels)) < len(self.labels):
            raise ValueError("the keys of params must differ when printed")

    def flatten(self, values: object, name: str) -> Sequence[Any]:
        if not isinstance(values, (dict, Mapping)):  # dict first: it is the quicker test.
            raise TypeError(f"{name} must be a dict, as params is, got {type(values).__name__}")
        if values.keys() != self._keys:
            missing = [key for key in self._keys if key not in values]
            extra = [key for key in values if key not in self._keys]
            raise ValueError(f"{name} must have params' keys: missing {missing}, extra {extra}")
        return [values[key] for key in self._keys]

    def unflatten(self, entries: Sequence[Any]) -> Any:
        return dict(zip(self._keys, entries, strict=True))


def structure_of(params: object) -> Structure:
    """Return the structure that `params` has."""
    if not isinstance(params, (list, tuple, Mapping)):
        return Structure()
    if not params:
        raise ValueError("params is empty")
    return _Dict(params) if isinstance(params, Mapping) else _List(len(params))
