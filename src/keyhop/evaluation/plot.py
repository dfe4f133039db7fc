"""A benchmark's curves of speed against accuracy."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from keyhop.evaluation.bench import Row
from keyhop.evaluation.comparison import EqualAccuracy, Findings
from keyhop.evaluation.variants import ACCURATE, FAST, FRAME, LIVE, SECOND

INK, FAINT = "#24292f", "#8c959f"
OURS = {
    FRAME.series: INK,
    FAST.series: "#0b4fc4",
    LIVE.series: "#1a9fd9",
    SECOND.series: "#1a7f37",
    ACCURATE.series: "#8250df",
}
# Markers differ too, for print and for readers who cannot tell these colours apart.
OTHERS = {
    "Norfair": ("#b08800", "s"),
    "Norfair, camera motion": ("#7d8c1e", "p"),
    "ByteTrack": ("#8a5a2b", "D"),
    "MOSSE": ("#e377c2", "v"),
    "MedianFlow": ("#d1242f", "^"),
    "KCF": ("#f0883e", "P"),
    "CSRT": ("#8250df", "X"),
    "shift by motion": ("#57606a", "."),
    "hold boxes": ("#afb8c1", "."),
}


def save_plot(findings: Findings, path: Path) -> None:
    figure = Figure(figsize=(11, 5.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    for axes, field in ((left, "ap50"), (right, "ap")):
        _draw_curves(axes, findings.rows, field)
        axes.set_title(field.upper(), loc="left", fontweight="bold")
        axes.set_xscale("log")
        axes.set_xlabel("speed, as a multiple of frame mode's")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    if findings.equal_accuracy:
        _mark_equal_accuracy(left, findings.equal_accuracy, findings.rows[0].seconds)
    key = "Stars are default settings. Lines join fixed intervals between key frames."
    figure.suptitle(f"{findings.setting} {key}", fontsize=9, color="#57606a")
    handles = left.get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=6, fontsize=8.5, frameon=False)
    figure.savefig(path, dpi=130)


def _draw_curves(axes: Axes, rows: Sequence[Row], field: str) -> None:
    def points(chosen: Sequence[Row]) -> tuple[list[float], list[float]]:
        return [row.speedup for row in chosen], [getattr(row, field) for row in chosen]

    def curve(series: str) -> list[Row]:
        members = (row for row in rows if row.series == series and row.interval)
        return sorted(members, key=lambda row: row.interval or 0)

    axes.axhline(getattr(rows[0], field), color=FAINT, linewidth=0.8, linestyle=":")
    for series, colour in OURS.items():
        if default := [row for row in rows if row.name == series]:
            axes.plot(
                *points(default),
                "*",
                color=colour,
                label=f"keyhop {series}",
                markersize=16,
                markeredgecolor="white",
                zorder=5,
            )
        axes.plot(*points(curve(series)), "o-", color=colour, linewidth=2.2, markersize=4.5, zorder=4)
        for row in curve(series):
            place = row.speedup, getattr(row, field)
            axes.annotate(
                str(row.interval), place, color=colour, fontsize=7, xytext=(4, 5), textcoords="offset points"
            )
    for series, (colour, marker) in OTHERS.items():
        if members := curve(series):
            axes.plot(
                *points(members), marker=marker, color=colour, linewidth=1.1, markersize=4.5, label=series
            )


def _mark_equal_accuracy(axes: Axes, equal: EqualAccuracy, frame_seconds: float) -> None:
    ours, theirs = ((frame_seconds / seconds, equal.ap50) for seconds in (equal.seconds, equal.peer_seconds))
    axes.annotate("", ours, theirs, arrowprops={"arrowstyle": "->", "color": INK, "shrinkA": 0, "shrinkB": 7})
    text = f"Arrow: at equal AP50 and with no look-ahead,\nkeyhop costs {equal.cost} of {equal.peer}."
    axes.text(0.03, 0.04, text, transform=axes.transAxes, fontsize=9, color=INK)
