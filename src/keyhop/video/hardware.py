"""Decoding on an NVIDIA GPU, and telling whether that really happened.

PyAV copies each picture to main memory, mostly as NV12 and never with motion vectors. Where the GPU
cannot take a stream, FFmpeg decodes it on the CPU and says nothing, while `is_hwaccel` stays true.
"""

import logging

import av
from av.codec.hwaccel import HWAccel, hwdevices_available

from keyhop.options import DecoderName

log = logging.getLogger(__name__)

# One CUDA context for all streams saves GPU memory, but FFmpeg refuses one that another library started.
CONTEXTS = ({"primary_ctx": "1"}, {"primary_ctx": "0"})


def decoder_of(codec: av.VideoCodecContext) -> DecoderName:
    """What made the picture that `codec` has just given. Before one, the format is only PyAV's wish."""
    return "nvdec" if codec.pix_fmt == "cuda" else "cpu"


class DecoderChoice:
    """One stream's wish for a decoder. If that is NVDEC, it logs what the stream got, and any change."""

    def __init__(self, asked: DecoderName, stream_name: str) -> None:
        self._asked = asked
        self._stream_name = stream_name
        self._obstacle: str | None = None
        self._got: DecoderName | None = None

    def device(self) -> HWAccel | None:
        """For `av.open`, which would fail on a device that does not open, and so use up a pipe."""
        if self._asked == "cpu":
            return None
        self._obstacle = "this PyAV has no CUDA. Install its wheel from PyPI"
        for options in CONTEXTS if "cuda" in hwdevices_available() else ():
            device = HWAccel("cuda", allow_software_fallback=True, options=dict(options))
            try:
                av.CodecContext.create("h264", "r", device)
            except av.FFmpegError:
                self._obstacle = "no NVIDIA GPU can be opened. Check its driver and its free memory"
            else:
                self._obstacle = None
                return device
        return None

    def note(self, got: DecoderName) -> None:
        """Takes each frame's decoder."""
        before, self._got = self._got, got
        if self._asked == "cpu" or got == before:
            return
        if got == "nvdec":
            log.info("%s: decoded by NVDEC", self._stream_name)
            return
        cause = self._obstacle or "NVDEC did not take it. Check its codec, profile and size against the GPU's"
        log.warning("%s: decoded on the CPU, as %s.", self._stream_name, cause)
