"""Draw the README's table of speed-ups, for the manual: ``python -m asv_bench.chart``."""

import re
from pathlib import Path

from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]


def main() -> None:
    text = (ROOT / "README.md").read_text().replace("`", "")
    rows = re.findall(r"^\| (.+) \| (.+) \| ([\d.]+)x \|$", text, re.M)
    rows.sort(key=lambda row: float(row[2]))
    figure = Figure(figsize=(8, 0.8 + 0.5 * len(rows)), layout="constrained")
    axes = figure.subplots()
    labels = [f"{work}\nagainst {peer}" for work, peer, _ in rows]
    bars = axes.barh(labels, [float(row[2]) - 1 for row in rows], left=1, log=True)
    axes.bar_label(bars, [f"{row[2]}x" for row in rows], padding=3)
    axes.set(xlim=(1, 2 * float(rows[-1][2])), xlabel="The peer's time over fastada's")
    axes.tick_params("y", labelsize=9, length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs/images/speed.png", dpi=110)


if __name__ == "__main__":
    main()
