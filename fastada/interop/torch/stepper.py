"""The CPU's pass, given gradients as tensors and run on torch's threads."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fastada.backends.cpu import openmp
from fastada.backends.cpu.compiler import kernel
from fastada.interop.torch.memory import as_numpy, require_memory
from fastada.optimizers.cpu import loops
from fastada.optimizers.cpu.stepper import Stepper
from fastada.optimizers.tensors import layout_check
from fastada.rules import Rule

_TORCHS_GRAIN = 32_768  # It works on a tensor of up to this many elements in one thread.


class TensorStepper(Stepper):
    """A stepper of one precision. Gradients that look like the last are known by address alone."""

    _look_familiar: Callable[..., bool] | None = None
    _max_plain_size = 0  # Importing torch takes longer than compiling a step.

    def __init__(self, rule: Rule, arrays: Mapping[str, Any], bounds: Any) -> None:
        # OpenMP's threads do not survive a fork, so use them only where torch itself would.
        if any(array.size > _TORCHS_GRAIN for array in arrays.values()):
            self._team = openmp.team_of(torch._C.__file__, torch.get_num_threads)
        super().__init__(rule, arrays, bounds)

    def _enter(self, gradients: Sequence[Tensor]) -> Any:
        (group,) = self._groups
        column, addresses = group.table[:, loops.GRADIENT], list(map(Tensor.data_ptr, gradients))
        if self._look_familiar and self._look_familiar(*gradients):
            column[:] = addresses
            if _can_read_all(group.table, self._edges):
                return gradients
        self._look_familiar = None
        for g in gradients:
            require_memory(g)
        held = super()._enter([as_numpy(g) for g in gradients])
        if (column == addresses)[group.table[:, loops.SIZE] > 0].all():  # None was copied.
            self._look_familiar = layout_check(gradients)
        return held


_can_read_all = kernel(loops.can_read_all)
