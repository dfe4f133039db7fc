"""A bundle: the folder that holds all that is needed to run a model, with no PyTorch."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from keyhop.errors import KeyhopError, first_line
from keyhop.files import sha256_of
from keyhop.video.geometry import Size

FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"
REFERENCE_NAME = "reference.npz"
OPSET = 19
REMEDY = "Copy the bundle again, or make a new one with keyhop export."


class Graph(BaseModel):
    file: str
    inputs: list[str]
    outputs: list[str]


class Preprocessing(BaseModel):
    """Frames are stretched to the closest of `sizes`. The graphs normalize uint8 RGB themselves."""

    sizes: list[tuple[PositiveInt, PositiveInt]] = Field(min_length=1)


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    labels: list[str]
    preprocessing: Preprocessing
    slots: list[PositiveInt] = Field(min_length=1)
    """The box counts that a batch is padded to, rising."""
    graphs: dict[str, Graph]
    provenance: dict[str, str]
    checksums: dict[str, str]


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        """Read the manifest and check every file against it."""
        manifest = read_manifest(folder)
        for name in {graph.file for graph in manifest.graphs.values()} | set(manifest.checksums):
            path = folder / name
            if path.parent != folder or not path.is_file() or sha256_of(path) != manifest.checksums.get(name):
                raise KeyhopError(f"The bundle {folder} is damaged: {name} is missing or changed. {REMEDY}")
        return cls(folder, manifest)

    @property
    def sizes(self) -> list[Size]:
        return [Size(*size) for size in self.manifest.preprocessing.sizes]

    def graph_path(self, name: str) -> Path:
        if name not in self.manifest.graphs:
            raise KeyhopError(f"The bundle {self.folder} has no {name} graph. {REMEDY}")
        return self.folder / self.manifest.graphs[name].file


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_NAME
    try:
        fields = json.loads(path.read_bytes())
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise KeyhopError(f"The bundle {folder} has format {version}, which is too new. Upgrade keyhop.")
        return Manifest.model_validate(fields)
    except OSError as error:
        raise KeyhopError(
            f"{folder} is not a bundle ({MANIFEST_NAME}: {error.strerror}). {REMEDY}"
        ) from error
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"])) or "the top level"
        raise KeyhopError(f"{path} is not a keyhop manifest ({field}: {problem['msg']}). {REMEDY}") from error
    except (ValueError, RecursionError) as error:
        raise KeyhopError(f"{path} is not valid JSON ({first_line(error)}). {REMEDY}") from error
