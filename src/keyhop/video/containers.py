"""The one call that has FFmpeg open an input, so that every source gets the same limits."""

from typing import Any

import av
from av.codec.hwaccel import HWAccel

from keyhop.video.decoder import DECODER_LIMITS

# Before 19, PyAV refuses a file whose tags are not UTF-8 unless told otherwise. Python 3.10 has only 17.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


def open_input(
    file: Any, options: dict[str, str], device: HWAccel | None, timeout: tuple[float, float] | None = None
) -> av.container.InputContainer:
    """`timeout` is in seconds, for opening and for each read."""
    return av.open(file, "r", options=options | DECODER_LIMITS, timeout=timeout, hwaccel=device, **_ANY_TAGS)
