"""`keyhop eval`: every figure that the labels allow, each with its protocol."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from keyhop.classes import class_key, first_few
from keyhop.errors import KeyhopError
from keyhop.evaluation import track_scores, vid
from keyhop.evaluation.accuracy import ONE_OBJECT_GROUP, accuracy_by_group, mean_of_groups
from keyhop.evaluation.pairing import pair_up, read_matching
from keyhop.evaluation.pool import Pool
from keyhop.evaluation.runs import Run
from keyhop.labels import Labels, read_dataset
from keyhop.runtime.objects import CONFIDENT
from keyhop.tables import markdown

log = logging.getLogger(__name__)

COCO_PROTOCOL = "COCO"
HIT_PROTOCOL = f"hit rate of detections that score at least {CONFIDENT}"


def score(
    results: Sequence[Path], labels: Path, *, renames: Mapping[str, str], with_vid: bool
) -> dict[str, Any]:
    """The report that `--json` prints."""
    pairs = pair_up(results, read_dataset(labels))
    clips = [
        (read_matching(path, truth), truth)
        for path, truth in tqdm(pairs, "Reading results", leave=False, disable=None)
    ]
    _rename(clips, renames)
    groups = accuracy_by_group([run for run, _ in clips], [truth for _, truth in clips])
    if not groups:
        raise KeyhopError(
            f"{labels} has no box to find: there are none, or all are ignored. Check the labels."
        )
    whole = [(run, truth) for run, truth in clips if truth.every_object]
    _warn_of_other_names(whole)
    protocols = [COCO_PROTOCOL] * bool(whole) + [HIT_PROTOCOL] * (ONE_OBJECT_GROUP in groups)
    report: dict[str, Any] = {
        **_figures(mean_of_groups(groups)),
        "protocol": ", and for one object the ".join(protocols),
        "videos": len(clips),
        "frames": sum(len(truth.labelled) for _, truth in clips),
        "groups": {
            group: {
                **_figures(mean_of_groups({group: classes})),
                "classes": {name: _figures(figures) for name, figures in classes.items()},
            }
            for group, classes in groups.items()
        },
        "vid": None,
        "tracks": None,
    }
    if any(len(truth.frames) and (with_vid or truth.format == "ImageNet") for _, truth in whole):
        report["vid"] = {**vid.vid_accuracy(Pool.of(whole)), "protocol": vid.PROTOCOL}
    tracked = [(run, truth) for run, truth in whole if truth.tracked or not len(truth.frames)]
    if any(not truth.ignored.all() for _, truth in tracked) and _has_tracks(tracked):
        report["tracks"] = {**track_scores.track_scores(Pool.of(tracked)), "protocol": track_scores.PROTOCOL}
    return report


def describe(report: dict[str, Any]) -> str:
    groups = report["groups"]
    kind, parts = ("group", groups) if len(groups) > 1 else ("class", next(iter(groups.values()))["classes"])
    rows = [*parts.items(), ("mean", report)] if len(parts) > 1 else parts.items()
    sections = [
        f"{report['videos']} video(s), {report['frames']} labelled frames. Figures are in percent.",
        f"Boxes ({report['protocol']})",
        markdown(
            [kind, "AP50", "AP"], [[name, f"{each['ap50']:.1f}", f"{each['ap']:.1f}"] for name, each in rows]
        ),
    ]
    for key, title, header in (
        ("vid", "Boxes", ["mAP", "slow", "medium", "fast"]),
        ("tracks", "Tracks", ["HOTA", "DetA", "AssA", "IDF1", "MOTA"]),
    ):
        if part := report[key]:
            cells = [
                "no boxes" if (value := part[name.lower()]) is None else f"{value:.1f}" for name in header
            ]
            sections += [f"{title} ({part['protocol']})", markdown(header, [cells])]
    return "\n\n".join(sections)


def _figures(pair: np.ndarray) -> dict[str, float]:
    return {"ap50": float(pair[0]), "ap": float(pair[1])}


def _rename(clips: Sequence[tuple[Run, Labels]], renames: Mapping[str, str]) -> None:
    names = {class_key(old): new for old, new in renames.items()}
    for run, _ in clips if names else ():
        run.found["label"] = [names.get(class_key(name), name) for name in run.found["label"]]


def _warn_of_other_names(clips: Sequence[tuple[Run, Labels]]) -> None:
    """A class that the model calls something else would score 0 in silence."""
    wanted = {class_key(name) for _, truth in clips for name in set(truth.classes[~truth.ignored])}
    reported: Counter[str] = Counter()
    for run, _ in clips:
        reported.update(map(class_key, run.found["label"]))
    missed, spare = (
        sorted(wanted - set(reported)),
        [name for name, _ in reported.most_common() if name not in wanted],
    )
    if missed and spare:
        log.warning(
            "Nothing was detected as %s, and nothing is labelled %s. If two of these are one class, "
            "add --rename DETECTED=LABELLED.",
            *map(first_few, (missed, spare)),
        )


def _has_tracks(clips: Sequence[tuple[Run, Labels]]) -> bool:
    for run, truth in clips:
        found = run.confident
        boxes = [*zip(found["frame"].tolist(), found["track"].tolist(), found["label"], strict=True)]
        if (found["track"] < 0).any() or len(set(boxes)) < len(boxes):
            log.warning(
                "Tracks are not scored: in %s, not every detection has a track of its own.", truth.name
            )
            return False
    return True
