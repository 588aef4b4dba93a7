"""Turn an elementwise NumPy model into code for its value and exact derivatives."""

from fastada.tracing.compiled import ScalarCode
from fastada.tracing.graph import Untraceable
from fastada.tracing.model import Trace

__all__ = ["ScalarCode", "Trace", "Untraceable"]
