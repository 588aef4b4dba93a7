"""Turn NumPy code into a record of its operations, for its value and exact derivatives."""

from fastada.tracing.elementwise.compiled import ScalarCode
from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.elementwise.model import Trace

__all__ = ["ScalarCode", "Trace", "Untraceable"]
