"""The examples in the docstrings and the manual run."""

import doctest
import re
import sys
from pathlib import Path

import pytest

from fastada import AdaDelta, AdaGrad, JitRule, RMSProp, schedules


@pytest.mark.parametrize("documented", [AdaDelta, AdaGrad, JitRule, RMSProp, schedules.InverseSqrt])
def test_docstrings(documented):
    results = doctest.testmod(sys.modules[documented.__module__])
    assert results.attempted
    assert not results.failed


def test_manual(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "optimizers.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
