"""A benchmark's rows as a table and as a plot."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from keyhop.evaluation.bench import Row
from keyhop.tables import markdown

COLUMNS = {
    "speedup": ("speed", "{:.2f}x"),
    "frames_per_second": ("frames/s", "{:.1f}"),
    "ap50": ("AP50", "{:.1f}"),
    "ap": ("AP", "{:.1f}"),
    "key_share": ("key frames", "{:.1%}"),
    "boxes_per_frame": ("boxes/frame", "{:.2f}"),
    "found_share": ("found", "{:.1%}"),
    "median_delay_frames": ("delay", "{:g}"),
    "idf1": ("IDF1", "{:.1f}"),
    "peak_megabytes": ("peak MB", "{:.0f}"),
}
PLOTTED = {
    "frame": "black",
    "fast": "#1f6feb",
    "fast --no-lookahead": "#2da44e",
    "accurate": "#8250df",
    "shift by motion": "#d4760a",
    "hold boxes": "#8c959f",
}


def markdown_table(rows: Sequence[Row]) -> str:
    shown = {field: style for field, style in COLUMNS.items() if getattr(rows[0], field) is not None}
    lines = []
    for row in rows:
        values = ((getattr(row, field), form) for field, (_, form) in shown.items())
        lines.append([row.name, *("-" if value is None else form.format(value) for value, form in values)])
    return markdown(["", *(title for title, _ in shown.values())], lines)


def save_plot(rows: Sequence[Row], path: Path, title: str) -> None:
    """Stars are default settings, and lines join fixed intervals."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle(title, fontsize=10)
    for axes, field in zip(figure.subplots(1, 2), ("ap50", "ap"), strict=True):
        axes.axhline(getattr(rows[0], field), color="black", linewidth=0.6, linestyle=":")
        for series, colour in PLOTTED.items():
            members = sorted((row for row in rows if row.series == series), key=lambda row: row.speedup)
            for fixed, style, marker_size in ((False, "*", 14), (True, ".-", 6)):
                points = [
                    (row.speedup, getattr(row, field)) for row in members if bool(row.interval) == fixed
                ]
                if points:
                    label = f"{series}, fixed intervals" if fixed else series
                    axes.plot(
                        *zip(*points, strict=True), style, color=colour, markersize=marker_size, label=label
                    )
        axes.set(xlabel="speed, as a multiple of frame mode's", ylabel=COLUMNS[field][0])
        axes.grid(alpha=0.25)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, fontsize=8
    )
    figure.savefig(path, dpi=110)
