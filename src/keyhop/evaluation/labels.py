"""True boxes, from a label file beside the video."""

from pathlib import Path

from keyhop.labels import Labels, read_labels
from keyhop.labels.tables import MOT_SUFFIX, ONE_OBJECT_SUFFIX


def labels_beside(video: Path) -> Labels | None:
    paths = (video.with_suffix(suffix) for suffix in (MOT_SUFFIX, ONE_OBJECT_SUFFIX))
    return next((read_labels(path) for path in paths if path.exists()), None)
