"""The results as Markdown and as a chart."""

from pathlib import Path

import matplotlib.pyplot as plt
from timing import Row

CHARTED = ("Lone query, 10M", "Batch of", "Lone query, clustered")


def duration(milliseconds: float) -> str:
    return f"{milliseconds / 1000:.3g} s" if milliseconds >= 1000 else f"{milliseconds:.3g} ms"


def line(row: Row) -> str:
    """The first contender's median and p99, then each other's, with its ratio to the first's median."""

    def times(name: str) -> str:
        median, tail = row.times[name]
        return duration(median) + (f" (p99 {duration(tail)})" if tail != median else "")

    ours, *others = row.times
    ratios = [
        f"{name} {times(name)}: **{row.times[name][0] / row.times[ours][0]:.1f}x**"
        for name in others
    ]
    return f"| {row.work} | {times(ours)} | {'<br>'.join(ratios)} |"


def chart(rows: list[Row], path: Path) -> None:
    rows = [row for row in rows if row.work.startswith(CHARTED)][::-1]
    plt.rcParams.update({"svg.fonttype": "none", "font.family": "sans-serif", "font.size": 11})
    figure, axes = plt.subplots(figsize=(8.5, 0.62 * len(rows) + 0.9), layout="constrained")
    ratios = [row.times["Faiss"][0] / row.times["Lookalike"][0] for row in rows]
    for place, (row, ratio) in enumerate(zip(rows, ratios, strict=True)):
        for name, shift, speed, colour in [
            ("Lookalike", 0.19, ratio, "#2563eb"),
            ("Faiss", -0.19, 1, "#9ca3af"),
        ]:
            bar = axes.barh(place + shift, speed, 0.36, color=colour, label=None if place else name)
            gain = f"{ratio:.1f}x, " if name == "Lookalike" else ""
            axes.bar_label(bar, [gain + duration(row.times[name][0])], padding=4, fontsize=10)
    axes.set(
        yticks=range(len(rows)),
        yticklabels=[row.work for row in rows],
        xticks=[],
        xlim=(0, max(ratios) * 1.3),
    )
    axes.set_title(
        "Exact search, k = 10: speed relative to Faiss IndexBinaryFlat", loc="left", fontsize=11
    )
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(path, metadata={"Date": None, "Creator": None})
