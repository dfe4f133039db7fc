"""Standard input and named pipes, as files that FFmpeg can read."""

import io
import select
import shutil
import struct
import tempfile
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Any

from keyhop.errors import KeyhopError

MOST_PREAMBLE_BYTES = 1 << 20
POLL_SECONDS = 0.2


def open_pipe(path: Path | None, stack: ExitStack, interrupted: Event) -> Any:
    """A file object for as long as `stack` is open. Once `interrupted` is set, it has ended."""
    file = stack.enter_context(io.FileIO(path) if path else io.FileIO(0, closefd=False))
    if file.isatty():
        raise KeyhopError("it is a terminal. Pipe a video into it, or name a file.")
    if file.seekable():
        return file
    pipe = _Pipe(file, interrupted)
    if not pipe.peek(1):
        raise KeyhopError("it is empty. Check the command that should write to it.")
    if not _index_comes_last(pipe):
        return pipe
    try:
        spool = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(pipe, spool)
        spool.seek(0)
    except OSError as error:
        raise KeyhopError(
            f"it cannot be stored: {error.strerror}. Set TMPDIR to a place with room."
        ) from error
    return spool


class _Pipe:
    """A pipe has no deadline, as its writer may be slow. So a wait for it can be interrupted."""

    def __init__(self, file: io.FileIO, interrupted: Event) -> None:
        self._file = file
        self._interrupted = interrupted
        self._peeked = b""

    def peek(self, size: int) -> bytes:
        while len(self._peeked) < size and (more := self._receive(size - len(self._peeked))):
            self._peeked += more
        return self._peeked[:size]

    def read(self, size: int = io.DEFAULT_BUFFER_SIZE) -> bytes:
        taken, self._peeked = self._peeked[:size], self._peeked[size:]
        return taken or self._receive(size)

    def _receive(self, size: int) -> bytes:
        while not self._interrupted.is_set():
            if select.select([self._file], [], [], POLL_SECONDS)[0]:
                return self._file.read(size)
        return b""


def _index_comes_last(pipe: _Pipe) -> bool:
    """Whether it is an MP4 whose pictures come before the index that is needed to read them."""
    position = 0
    while len(header := pipe.peek(position + 8)[position:]) == 8:
        size, kind = struct.unpack(">I4s", header)
        if kind not in (b"ftyp", b"free", b"skip", b"wide", b"uuid"):
            return kind == b"mdat"
        if not 8 <= size <= MOST_PREAMBLE_BYTES - position:
            return True
        position += size
    return False
