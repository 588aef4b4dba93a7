"""Run every example in the manual and in the docstrings."""

import doctest
import re
import runpy
from importlib import import_module
from pathlib import Path

import pytest

import fastada

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_page(page, tmp_path):
    code = code_of(page)
    if re.search(r"\btorch\b", code):
        pytest.importorskip("torch")
    script = tmp_path / "page.py"
    script.write_text(code)
    runpy.run_path(str(script), run_name="__main__")


def test_co2_example_matches_least_squares(capsys):
    from scipy.optimize import least_squares

    names = runpy.run_path(str(ROOT / "docs/examples/co2.py"))
    reference = least_squares(
        lambda x: names["model"](x) - names["ppm"], [260, 50, 0.02, 1, 1, 1, 1]
    )
    assert names["result"].success
    assert names["result"].x == pytest.approx(reference.x, rel=1e-4)
    assert "Converged" in capsys.readouterr().out


def modules_with_examples():
    folder = Path(fastada.__path__[0])
    for path in sorted(folder.rglob("*.py")):
        if ">>>" in path.read_text():
            yield ".".join(path.relative_to(folder.parent).with_suffix("").parts).removesuffix(
                ".__init__"
            )


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_docstrings(name):
    if "torch" in name:
        pytest.importorskip("torch")
    assert doctest.testmod(import_module(name), extraglobs={"__name__": "__main__"}).failed == 0
