"""JPEGs of a camera's latest frame. Nothing here runs unless one is asked for."""

from dataclasses import replace

import cv2

from keyhop.daemon.camera import Sight
from keyhop.video.geometry import Size


def jpeg(sight: Sight, width: int | None, *, boxes: bool = False) -> bytes:
    """No wider than `width`, and never enlarged."""
    whole = sight.frame.view.displayed
    width = min(width or whole.width, whole.width)
    size = Size(width, max(1, round(whole.height * width / whole.width)))
    if boxes:
        from keyhop.outputs.annotated import draw  # Slow to import, and the page draws for itself.

        drawn = draw(replace(sight.result, image=sight.frame.rgb()))
        picture = cv2.resize(drawn, size, interpolation=cv2.INTER_AREA)
    else:
        picture = cv2.cvtColor(sight.frame.rgb(size), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
