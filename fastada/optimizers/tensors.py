"""Tell quickly that torch tensors are laid out as some earlier ones were."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any


def layout_check(tensors: Sequence[Any]) -> Callable[..., bool]:
    """Return a test that torch tensors differ from these only in address."""
    return (_guard_check if _guards_work() else _plain_check)(tensors)


def _guard_check(tensors: Sequence[Any]) -> Callable[..., bool]:
    """The test of torch's own compiler, which is several times quicker, but private."""
    guards = sys.modules["torch"]._C._dynamo.guards.TensorGuards
    return guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def _plain_check(tensors: Sequence[Any]) -> Callable[..., bool]:
    expected = list(map(_look, tensors))
    return lambda *others: list(map(_look, others)) == expected


def _look(t: Any) -> tuple[Any, ...] | None:
    torch = sys.modules["torch"]
    if not isinstance(t, torch.Tensor) or t.layout is not torch.strided:
        return None
    return type(t), t.device, t.dtype, t.shape, t.stride(), t.is_conj(), t.is_neg()


@cache
def _guards_work() -> bool:
    """Whether this torch has the private test, and it notices each kind of difference."""
    torch = sys.modules["torch"]
    sample = torch.zeros(2, 2, dtype=torch.complex64, device="cpu")
    others = [sample[:1], sample.T, sample.conj(), sample.cdouble(), sample.to("meta"), None]
    try:
        check = _guard_check([sample])
        return check(sample.clone()) is True and not any(map(check, others))
    except Exception:
        return False
