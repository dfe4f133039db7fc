"""A benchmark's findings as text."""

from collections.abc import Iterator, Sequence

from keyhop.evaluation.bench import Row
from keyhop.evaluation.cameras import Capacity
from keyhop.evaluation.comparison import Findings
from keyhop.evaluation.variants import SECOND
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


def report(findings: Findings) -> str:
    parts = [findings.setting, markdown_table(findings.rows), "\n".join(_figures(findings))]
    parts += ["\n".join([*findings.notes, *findings.missing_peers.values()])]
    if findings.cameras:
        parts += [_cameras_table(findings.cameras), findings.advice or ""]
    return "\n\n".join(filter(None, parts))


def markdown_table(rows: Sequence[Row]) -> str:
    shown = {field: style for field, style in COLUMNS.items() if getattr(rows[0], field) is not None}
    lines = []
    for row in rows:
        values = ((getattr(row, field), form) for field, (_, form) in shown.items())
        name = row.name + " *" * (row.detector_seconds is not None)
        lines.append([name, *("-" if value is None else form.format(value) for value, form in values)])
    return markdown(["", *(title for title, _ in shown.values())], lines)


def _figures(findings: Findings) -> Iterator[str]:
    if any(row.detector_seconds is not None for row in findings.rows):
        yield "* Replayed from frame mode's boxes, and charged its detector's time for each key frame."
    for name, errors in findings.replay_errors.items():
        yield (
            f"Replayed, {name} takes {errors['time_share']:.0%} of its whole process's time, "
            f"and its AP50 differs by {errors['ap50_gain']:+.1f}."
        )
    if findings.bytetrack_idf1 is not None:
        yield f"ByteTrack on frame mode's detections: IDF1 {findings.bytetrack_idf1:.1f}"
    for ratio in findings.ratios:
        kept = "" if ratio.ap50_share is None else f", keeping {ratio.ap50_share:.1%} of its AP50"
        yield (
            f"Fast mode on {ratio.device} is {ratio.speedup:.2f}x as fast as "
            f"frame mode on {ratio.against_device}{kept}."
            + " That is the second bundle."
            * (ratio.row == SECOND.name)
        )
    if equal := findings.equal_accuracy:
        yield (
            f"At an AP50 of {equal.ap50:.1f} with no look-ahead, keyhop costs {equal.cost} of "
            f"the best peer{' that ran' * bool(findings.missing_peers)}: {equal.seconds:.1f} s, against "
            f"{equal.peer_seconds:.1f} s for {equal.peer} at an interval of {equal.peer_interval:.1f}."
        )
    if fixed := findings.equal_accuracy_by_interval:
        ratios = (f"{each.cost} at {each.interval} (AP50 {each.ap50:.1f})" for each in fixed)
        yield f"At fixed intervals, against the peers' rows above, it costs {', '.join(ratios)}."


def _cameras_table(capacities: Sequence[Capacity]) -> str:
    header = ["live", f"cameras at {capacities[0].camera_rate:.3g} frames/s", "frames/s in all"]
    lines = [[each.mode, str(each.cameras), f"{each.frames_per_second:.1f}"] for each in capacities]
    if any(each.cameras for each in capacities):
        return markdown(header, lines)
    return markdown(header, lines) + "\n\nNo mode keeps up with one such camera. Try a lower --fps or --size."
