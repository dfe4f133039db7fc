"""What a fit checks before any slow work."""

from pathlib import Path

from keyhop.errors import KeyhopError
from keyhop.files import refuse_overwriting, require_writable
from keyhop.video.reader import probe

NOT_FOR_PRESETS = "A preset learns from labels. Use keyhop train."


def check_files(videos: list[Path], starting_weights: list[Path], output: Path) -> None:
    refuse_overwriting([*videos, *starting_weights], [output])
    if output.suffix != ".safetensors":
        raise KeyhopError(f"Weights cannot be written to {output}. Name a .safetensors file.")
    for video in videos:
        probe(video)
    require_writable(output)
