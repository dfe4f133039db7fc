"""Telling whether files still hold what they held."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from keyhop.files import fingerprint, sha256_of
from keyhop.video.sources import Source


class Seal(BaseModel):
    stamp: str
    """Of what the file system says. While it stands, the files need not be read again."""
    digest: str
    """Of the contents, so that a file that was only copied or touched still counts as the same."""

    @classmethod
    def of(cls, paths: Sequence[Path]) -> "Seal":
        stamp = _stamp(paths)  # First, so that a file that changes meanwhile does not keep it.
        names = [path.name for path in paths] if len(paths) > 1 else None  # Results quote a sequence's.
        return cls(stamp=stamp, digest=fingerprint(names, *map(sha256_of, paths)))

    @classmethod
    def of_input(cls, source: Source) -> "Seal | None":
        """None for a pipe or a URL, whose contents cannot be checked later, or if a file cannot be read."""
        try:
            return cls.of(source.paths) if source.rereadable and source.paths else None
        except OSError:
            return None

    def renewed(self, paths: Sequence[Path]) -> "Seal | None":
        """The seal that `paths` have now, if their contents are the same."""
        try:
            now = self if _stamp(paths) == self.stamp else Seal.of(paths)
        except OSError:
            return None
        return now if now.digest == self.digest else None


def _stamp(paths: Sequence[Path]) -> str:
    # Copying tools carry the modification time over, but none can set the change time.
    statuses = (path.stat() for path in paths)
    return fingerprint(
        *((each.st_size, each.st_mtime_ns, each.st_ctime_ns, each.st_ino) for each in statuses)
    )
