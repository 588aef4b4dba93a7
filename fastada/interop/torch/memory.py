"""Where tensors lie: their memory as NumPy sees it, and which of them share some."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.dlpack import to_dlpack


def as_numpy(tensor: Tensor) -> NDArray[Any]:
    """Return a CPU tensor's memory, or a copy if it is a lazy conjugate or negation."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    # `numpy` forbids resizing a storage for good, so give it another storage of the same memory.
    return torch.from_dlpack(to_dlpack(tensor)).numpy()


def require_memory(tensor: Tensor) -> None:
    """Raise if a tensor's storage has been resized to less than it needs."""
    if _is_dense(tensor):
        start, end = _span(tensor)
        needed = tensor.storage_offset() * tensor.element_size() + end - start
        if (held := tensor.untyped_storage().nbytes()) < needed:
            raise RuntimeError(
                f"a parameter or gradient of shape {tuple(tensor.shape)} needs {needed} bytes, "
                f"but its storage has been resized to {held}"
            )


def take_turns(tensors: Sequence[Tensor]) -> dict[int, tuple[int, ...]]:
    """Return, by id, the turns in which to step each tensor.

    torch steps one after another, so that tensors with memory in common, or one that is listed
    twice, each add their step. They take turns in the order listed. All others have turn 0.
    """
    spans = [(str(p.device), *_span(p), k) for k, p in enumerate(tensors) if _is_dense(p)]
    clusters: list[list[int]] = []
    reach = "", 0
    for device, start, end, k in sorted(spans):
        if (device, start) >= reach:
            clusters.append([])
        clusters[-1].append(k)
        reach = max(reach, (device, end))
    turn_at = {k: turn for cluster in clusters for turn, k in enumerate(sorted(cluster))}
    turns: dict[int, tuple[int, ...]] = {}
    for k, p in enumerate(tensors):
        turns[id(p)] = (*turns.get(id(p), ()), turn_at.get(k, 0))
    return turns


def _is_dense(tensor: Tensor) -> bool:
    plain = type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
    return plain and tensor.layout is torch.strided and tensor.numel() > 0


def _span(tensor: Tensor) -> tuple[int, int]:
    """Return the first and the past-the-end address of a tensor that has elements."""
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()
