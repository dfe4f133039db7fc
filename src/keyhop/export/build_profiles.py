"""How to build for a kind of GPU, and the shapes that its engines then take."""

import re
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from keyhop.bundle import Bundle
from keyhop.errors import KeyhopError
from keyhop.options import MOST_BATCH
from keyhop.settings import read_settings
from keyhop.shapes import concrete_shape
from keyhop.video.geometry import Size

PROFILES = Path(__file__).parent / "profiles"
CAMERA_ASPECT = 16 / 9
USUAL_SLOTS = 8


class ShapeRange(NamedTuple):
    least: tuple[int, ...]
    usual: tuple[int, ...]
    """What TensorRT tunes for."""
    most: tuple[int, ...]


class BuildProfile(BaseModel, extra="forbid", frozen=True):
    gpu: str = ""
    """A word in the name of the GPUs that get this profile unasked."""
    batches: list[Annotated[int, Field(ge=1, le=MOST_BATCH)]] = Field(
        default=[1, 8], min_length=1, max_length=8
    )
    """Each is tuned for, and also serves the batches down to the one before it."""
    workspace_megabytes: int = Field(default=2048, ge=64, le=1 << 17)
    optimization_level: int = Field(default=3, ge=0, le=5)

    def shape_ranges(self, bundle: Bundle, graph: str) -> list[dict[str, ShapeRange]]:
        """For each batch size, each input's range over all of the bundle's sizes and slots."""
        sizes, slots = bundle.sizes, bundle.manifest.slots
        usual = min(sizes, key=lambda size: abs(size.width / size.height - CAMERA_ASPECT))
        least, most = (Size(*map(pick, zip(*sizes, strict=True))) for pick in (min, max))
        most_batch = bundle.most_batch(graph)
        batches = sorted({min(batch, most_batch) for batch in self.batches})
        return [
            {
                name: ShapeRange(
                    concrete_shape(shape, least, batch=before + 1, slots=slots[0]),
                    concrete_shape(
                        shape, usual, batch=batch, slots=min(max(USUAL_SLOTS, slots[0]), slots[-1])
                    ),
                    concrete_shape(shape, most, batch=batch, slots=slots[-1]),
                )
                for name, shape in bundle.manifest.graphs[graph].inputs.items()
            }
            for before, batch in zip([0, *batches], batches, strict=False)
        ]


def named_profile(name: str) -> BuildProfile:
    """One of ours, or a YAML file."""
    ours = {path.stem: path for path in sorted(PROFILES.glob("*.yaml"))}
    if name.lower() not in ours and not Path(name).exists():
        raise KeyhopError(
            f"There is no profile {name!r}. Choose from {', '.join(ours)}, or name a YAML file."
        )
    return read_settings(ours.get(name.lower(), Path(name)), BuildProfile)


def profile_for_gpu(gpu: str) -> BuildProfile:
    profiles = (read_settings(path, BuildProfile) for path in PROFILES.glob("*.yaml"))
    return next((each for each in profiles if each.gpu in re.split(r"\W+", gpu)), BuildProfile())
