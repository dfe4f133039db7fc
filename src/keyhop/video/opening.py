"""Opening a file, a pipe or a URL. Errors leave it to the caller to put the source's name in front."""

import glob
import tempfile
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from types import SimpleNamespace
from typing import Any

import av
from av.codec.hwaccel import HWAccel

from keyhop.errors import KeyhopError
from keyhop.video.containers import open_input
from keyhop.video.pipes import open_pipe
from keyhop.video.sources import Source
from keyhop.video.urls import download, open_url

OPEN_SECONDS = 20.0
READ_SECONDS = 20.0
# FLV and MPEG-PS name their streams so late that the decoders which FFmpeg probes them with get no limits.
LATE_STREAM_SIGNATURES = (b"FLV", b"\0\0\1\xba")


def open_container(
    source: Source, stack: ExitStack, interrupted: Event, device: HWAccel | None = None
) -> av.container.InputContainer:
    """It stays open for as long as `stack` does."""
    try:
        if source.kind == "url":
            return stack.enter_context(_open_remote(source.url, stack, device))
        if source.kind == "pipe":
            pipe = open_pipe(next(iter(source.paths), None), stack, interrupted)
            return stack.enter_context(_open(pipe, device))
        path = source.paths[0]
        _require_content(path)
        if source.kind == "images":
            file = stack.enter_context(path.open("rb"))
            # Given the name, FFmpeg would go by the suffix, and take a % for a pattern.
            return stack.enter_context(_open(SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)))
        return stack.enter_context(open_file(path, device))
    except OSError as error:
        raise KeyhopError(f"{error.strerror}. Check the path.") from error
    except av.FFmpegError as error:
        raise KeyhopError(
            f"it is not a video, or its index is missing ({error.strerror}). Check that it plays."
        ) from error


def is_mp4(container: av.container.InputContainer) -> bool:
    return "mp4" in container.format.name.split(",")


def open_file(path: Path, device: HWAccel | None = None) -> av.container.InputContainer:
    with path.open("rb") as file:
        unprobed = {"codec_whitelist": "none"} if file.read(4).startswith(LATE_STREAM_SIGNATURES) else {}
    # An absolute path, so that FFmpeg takes no colon in the name for a protocol.
    return _open(str(path.absolute()), device, protocol_whitelist="file,crypto,data", **unprobed)


def _open(
    file: Any, device: HWAccel | None = None, protocol_whitelist: str = "none", **options: str
) -> av.container.InputContainer:
    """By default, a playlist can name nothing else to read."""
    return open_input(file, options | {"protocol_whitelist": protocol_whitelist}, device)


def _require_content(path: Path) -> None:
    if path.is_dir():
        next(path.iterdir(), None)  # It may be one that cannot be read.
        raise KeyhopError("it is a folder, and no video was found in it. Name the video files.")
    if not path.exists() and glob.has_magic(str(path)):
        raise KeyhopError("No such file, and no video matches it as a pattern. Check the path.")
    if path.exists() and not path.is_file():
        raise KeyhopError("it is a pipe or a device. Save the video to a file first.")
    if path.stat().st_size == 0:
        raise KeyhopError("the file is empty. Copy or record it again.")


def _open_remote(url: str, stack: ExitStack, device: HWAccel | None) -> av.container.InputContainer:
    container = open_url(url, open_seconds=OPEN_SECONDS, read_seconds=READ_SECONDS, device=device)
    # Opening decodes a picture, which tells the pixel format, unless the server could not go back for it.
    codecs = (each.codec_context for each in container.streams.video)
    if not is_mp4(container) or all(codec.format for codec in codecs if codec):
        return container
    container.close()
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    download(url, copy, read_seconds=READ_SECONDS)
    copy.seek(0)
    return _open(copy, device)
