"""Adaptive optimizers as fused Numba kernels, and a SciPy-style ``minimize``."""
