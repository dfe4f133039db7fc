"""Results as a COCO data set, with the fields that COCO-VID adds for videos and tracks."""

import json
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from keyhop.files import writing
from keyhop.outputs.text import TextSink
from keyhop.results import FrameResult

VIDEO_ID = 1


class Coco:
    """Annotations are written as they come. Images wait in a temporary file, so memory stays flat."""

    def __init__(
        self, path: Path | None, video: str, labels: Sequence[str], pictures: Sequence[Path]
    ) -> None:
        """`pictures` are an image sequence's files. A video's frames get the names that FFmpeg would give."""
        self._pictures = pictures
        self._text = TextSink(path)
        self._spill = Path(tempfile.gettempdir())
        with writing(self._spill):
            self._images = tempfile.TemporaryFile("w+", encoding="ascii")  # noqa: SIM115
        self._frames = self._boxes = 0
        head = {
            "info": {"description": "Model-labelled by keyhop"},
            "licenses": [],
            "categories": [{"id": index, "name": label} for index, label in enumerate(labels)],
            "videos": [{"id": VIDEO_ID, "name": video}],
        }
        self._text.emit(json.dumps(head).removesuffix("}") + ',\n"annotations": [')

    def write(self, result: FrameResult) -> None:
        assert result.size is not None, "COCO states each image's size."
        image_id = result.frame + 1
        image = {
            "id": image_id,
            "file_name": self._pictures[result.frame].name if self._pictures else f"{image_id:06d}.jpg",
            "width": result.size[0],
            "height": result.size[1],
            "video_id": VIDEO_ID,
            "frame_id": result.frame,
            "time": result.time,
            "key": result.key,
        }
        with writing(self._spill):
            self._images.write(_after(self._frames) + json.dumps(image))
        self._frames += 1
        annotations, separator = [], _after(self._boxes)
        for found in result.detections:
            self._boxes += 1  # From 1, since COCOeval takes an id of 0 for no match.
            box = found.xywh
            annotation = {
                "id": self._boxes,
                "image_id": image_id,
                "category_id": found.class_id,
                "bbox": box,
                "area": round(box[2] * box[3], 2),
                "iscrowd": 0,
                "score": found.score,
                "track_id": found.track,
            }
            annotations.append(annotation)
        if annotations:  # They hold only numbers, so this puts each on a line of its own.
            self._text.emit(separator + json.dumps(annotations)[1:-1].replace("}, {", "},\n{"))

    def close(self) -> None:
        with closing(self._text), writing(self._spill), self._images:
            self._text.emit('\n],\n"images": [')
            self._images.seek(0)
            while piece := self._images.read(1 << 16):
                self._text.emit(piece)
            self._text.emit("\n]}\n")


def _after(entries: int) -> str:
    return ",\n" if entries else "\n"
