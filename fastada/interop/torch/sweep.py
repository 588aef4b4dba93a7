"""The CPU's pass, given gradients as tensors and run on torch's threads."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fastada.backends.checks import layout_check
from fastada.backends.cpu import loops, openmp
from fastada.backends.cpu.compiler import kernel
from fastada.backends.cpu.sweep import Sweep


class TensorSweep(Sweep):
    """A sweep of one precision. Gradients that look like the last are known by address alone."""

    _crew = staticmethod(openmp.crew_of(torch._C.__file__, torch.get_num_threads))
    _look_familiar: Callable[..., bool] | None = None

    def _enter(self, gradients: Sequence[Tensor]) -> Any:
        (group,) = self._groups
        column, addresses = group.table[:, loops.GRADIENT], list(map(Tensor.data_ptr, gradients))
        if self._look_familiar and self._look_familiar(*gradients):
            column[:] = addresses
            if _can_read_all(group.table, self._edges):
                return gradients
        self._look_familiar = None
        held = super()._enter([g.numpy(force=True) for g in gradients])
        if (column == addresses)[group.table[:, loops.SIZE] > 0].all():  # None was copied.
            self._look_familiar = layout_check(gradients)
        return held


_can_read_all = kernel(loops.can_read_all)
