"""Here an objective with no `jac` tests the solver's finite differences, and is not traced."""

import pytest


@pytest.fixture(autouse=True)
def gradients(request, monkeypatch):
    if getattr(request, "param", "differences") == "differences":
        monkeypatch.setattr("fastada.optimize.single.why_not_traced", lambda *_: "a test")
