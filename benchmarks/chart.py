"""Draws docs/speed.svg from the table of speeds in docs/benchmarks.md: python -m benchmarks.chart"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
TARGET_SPEEDUP = 2


def draw_chart() -> None:
    page = (DOCS_DIRECTORY / "benchmarks.md").read_text("utf-8").replace("`", "")
    summary = page.partition("\n## Speed")[2].partition("\n#")[0]
    rows = re.findall(r"^\| (.+?) \| (.+?) \|.* ([\d.]+)× \|$", summary, re.MULTILINE)
    labels, ratios = [f"{job} ({peer})" for job, peer, _ in rows], [float(row[2]) for row in rows]
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "cfsql", "font.size": 9}
    figure, axes = plt.subplots(figsize=(8, 0.3 * len(rows) + 0.8), layout="constrained")
    bars = axes.barh(
        labels, ratios, color=["#2a6fbb" if r >= TARGET_SPEEDUP else "#9db7d5" for r in ratios]
    )
    axes.bar_label(bars, fmt="%.1f×", padding=3)
    axes.axvline(1, color="#444444", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("Times as fast as the fastest peer. Dark bars reach twice.")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS_DIRECTORY / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw_chart()
