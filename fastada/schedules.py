"""The built-in schedules for `lr` and `rho`."""

from fastada.rules.schedules import Cosine, InverseSqrt, OneMinusInverse

__all__ = ["Cosine", "InverseSqrt", "OneMinusInverse"]
