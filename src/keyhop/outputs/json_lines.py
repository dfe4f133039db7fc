"""Results as JSON Lines: one whole line for each frame."""

from keyhop.outputs.text import TextSink
from keyhop.results import FrameResult


class JsonLines(TextSink):
    def write(self, result: FrameResult) -> None:
        self.emit(result.to_json() + "\n")
