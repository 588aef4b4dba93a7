"""Minimization with SciPy's conventions."""
