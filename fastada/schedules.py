"""The built-in schedules for `lr` and `rho`."""

from fastada.rules.schedules import InverseSqrt, OneMinusInverse

__all__ = ["InverseSqrt", "OneMinusInverse"]
