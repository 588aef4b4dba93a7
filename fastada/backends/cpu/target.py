"""What the processor that Numba compiles for can do."""

import re
from functools import cache

from llvmlite import binding
from numba.core.registry import cpu_target

_OPERANDS = {"fma": 3, "rint": 1}


@cache
def has_instruction(name: str) -> bool:
    """Whether C's function of this name, "fma" or "rint", needs no call to the C library.

    LLVM assembles one, since a processor's name implies features that Numba's list leaves out.
    """
    call = f"call double @llvm.{name}.f64({', '.join(['double %x'] * _OPERANDS[name])})"
    module = binding.parse_assembly(f"define double @f(double %x) {{ %y = {call} ret double %y }}")
    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    machine = binding.Target.from_triple(triple).create_target_machine(processor, features)
    return not re.search(rf"\b_?{name}\b", machine.emit_assembly(module))
