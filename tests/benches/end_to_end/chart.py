"""The chart in `docs/performance.md`."""

from pathlib import Path

from .timing import Timing


def draw(timings: list[Timing], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(8, 6), layout="constrained")
    rows = range(len(timings))
    for label, shift, colour, times in [
        ("pagescan", -0.2, "#1b7837", [timing.median for timing in timings]),
        ("DuckDB", 0.2, "#b0b0b0", [timing.peer for timing in timings]),
    ]:
        bars = axes.barh([row + shift for row in rows], times, height=0.4, label=label, color=colour)
        axes.bar_label(bars, fmt="%.0f", padding=3, fontsize=8)
    axes.set_yticks(rows, [timing.name for timing in timings])
    axes.set(xscale="log", xlabel="Milliseconds, on a logarithmic scale")
    axes.set_xlim(left=1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
