import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "docs/examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib").use("agg")
    monkeypatch.setattr("sys.argv", ["example", str(tmp_path / "picture.png")])
    yield lambda name: runpy.run_path(str(EXAMPLES / name))
    assert (tmp_path / "picture.png").stat().st_size


def test_the_decay_map_has_honest_errors(run):
    names = run("decay_map.py")
    assert (names["result"].success == names["has_signal"]).all()
    assert names["covered"] == pytest.approx(0.67, abs=0.02)  # Student's t, for 21 degrees.


def test_the_spots_have_honest_errors(run):
    names = run("spots.py")
    assert names["result"].success.all()
    assert names["pulls"].std() == pytest.approx(1, abs=0.03)
