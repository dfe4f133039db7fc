"""Results as a MOTChallenge tracker's file."""

from keyhop.outputs.text import TextSink
from keyhop.results import FrameResult


class MotChallenge(TextSink):
    """Frames count from 1. The last three columns are world coordinates, which 2D trackers leave at -1."""

    def write(self, result: FrameResult) -> None:
        rows = (
            ",".join(map(str, (result.frame + 1, found.track, *found.xywh, found.score, -1, -1, -1))) + "\n"
            for found in result.detections
        )
        self.emit("".join(rows))
