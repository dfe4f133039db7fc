"""A bundle: the folder that holds all that is needed to run a model, with no PyTorch."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, NonNegativeFloat, PositiveInt, ValidationError

from keyhop.errors import KeyhopError, first_line
from keyhop.files import fingerprint, sha256_of
from keyhop.layout import Architecture, Layout
from keyhop.layout.reading import Reading
from keyhop.layout.sampling import Sampling
from keyhop.options import MOST_BATCH, Mode, Precision
from keyhop.settings import first_problem
from keyhop.shapes import AXIS_PATTERN
from keyhop.video.geometry import Size

FORMAT_VERSION = 3
MANIFEST_NAME = "manifest.json"
REFERENCE_NAME = "reference.npz"
WEIGHTS_NAME = "mmnet.safetensors"
TSFA_WEIGHTS_NAME = "tsfa.safetensors"
ENGINES_NAME = "engines"
OPSET = 19
REMEDY = "Copy the bundle again, or make a new one with keyhop export."


class Graph(BaseModel):
    file: str
    inputs: dict[str, list[PositiveInt | Annotated[str, Field(pattern=AXIS_PATTERN)]]]
    """Each one's `shapes.Shape`."""
    outputs: list[str]
    large_tensors: list[str] = []
    """Those that came near FP16's limit. The layers that write or read them stay FP32."""
    int8_file: str | None = None
    cpu_int8_file: str | None = None
    """With more layers in INT8, which a CPU's finer arithmetic can afford."""
    most_batch: PositiveInt | None = None
    """Where a user's graph has a fixed batch. It also takes any smaller one."""
    fixed_precision: bool = False
    """A user's graph that cannot be rewritten for FP16 or INT8, and runs as it was exported."""

    @property
    def int8_files(self) -> list[str]:
        return [name for name in (self.int8_file, self.cpu_int8_file) if name]


class Preprocessing(BaseModel):
    """Frames are stretched to the closest of `sizes`. The graphs normalize uint8 RGB themselves."""

    sizes: list[tuple[PositiveInt, PositiveInt]] = Field(min_length=1)


class Manifest(BaseModel):
    """The defaults describe the first bundles, which had no such fields."""

    format_version: int = 1
    architecture: Architecture = "detr"
    modes: list[Mode] = Field(default=["fast", "frame"], min_length=1)
    sampling: Sampling | None = None
    reading: Reading | None = None
    labels: list[str]
    preprocessing: Preprocessing
    slots: list[PositiveInt] = Field(min_length=1)
    graphs: dict[str, Graph]
    heavy_graphs: list[str] = Field(default=["detector"], min_length=1)
    """Those that are worth all of the CPU's cores. Every mode runs the first."""
    int8_strays: dict[str, NonNegativeFloat] = {}
    """How far the INT8 graphs were from the reference sequence when they were accepted."""
    cpu_int8_strays: dict[str, NonNegativeFloat] = {}
    provenance: dict[str, str]
    checksums: dict[str, str] = {}

    @property
    def layout(self) -> Layout:
        return Layout(self.slots, self.architecture, self.modes, self.sampling, self.reading)


def least_format(layout: Layout) -> int:
    """A keyhop that knows only format 1 would take any bundle for DETR's with fast mode alone."""
    if layout.architecture == "opaque":
        return 3
    return 1 if layout.architecture == "detr" and "accurate" not in layout.modes else 2


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        """Read the manifest and check every file against it."""
        manifest = read_manifest(folder)
        graphs = [name for graph in manifest.graphs.values() for name in (graph.file, *graph.int8_files)]
        names = sorted({*graphs, REFERENCE_NAME, *manifest.checksums})

        def is_sound(name: str) -> bool:
            path = folder / name
            return (
                path.parent == folder and path.is_file() and sha256_of(path) == manifest.checksums.get(name)
            )

        with ThreadPoolExecutor() as threads:
            for name, sound in zip(names, threads.map(is_sound, names), strict=True):
                if not sound:
                    raise KeyhopError(
                        f"The bundle {folder} is damaged: {name} is missing or changed. {REMEDY}"
                    )
        return cls(folder, manifest)

    @classmethod
    def seal(cls, folder: Path, manifest: Manifest) -> "Bundle":
        """Write the manifest, with a checksum for each other file in the folder."""
        files = sorted(path for path in folder.iterdir() if path.is_file() and path.name != MANIFEST_NAME)
        sealed = manifest.model_copy(update={"checksums": {file.name: sha256_of(file) for file in files}})
        (folder / MANIFEST_NAME).write_text(sealed.model_dump_json(indent=2) + "\n", encoding="utf-8")
        return cls(folder, sealed)

    @property
    def sizes(self) -> list[Size]:
        return [Size(*size) for size in self.manifest.preprocessing.sizes]

    @property
    def has_int8(self) -> bool:
        return any(graph.int8_file for graph in self.manifest.graphs.values())

    def choose_mode(self, mode: Mode | None) -> Mode:
        """With none asked for, the bundle's first."""
        modes = self.manifest.modes
        if mode and mode not in modes:
            refit = ", or export it again: a DETR of your own first needs keyhop fit --mode accurate"
            remedy = refit if self.manifest.architecture == "detr" else ""
            raise KeyhopError(f"This model has no {mode} mode. Choose {' or '.join(modes)}{remedy}.")
        return mode or modes[0]

    def require(self, precision: Precision) -> None:
        if precision == "int8" and not self.has_int8:
            raise KeyhopError(
                "This bundle has no INT8 graphs. Make one that has with: keyhop calibrate VIDEO... -o BUNDLE"
            )

    def most_batch(self, name: str) -> int:
        return self.manifest.graphs[name].most_batch or MOST_BATCH

    def graph_path(self, name: str, precision: Precision = "fp32", *, cpu: bool = False) -> Path:
        """16-bit graphs have no files of their own: they are made from FP32's as that is loaded or built."""
        if name not in self.manifest.graphs:
            raise KeyhopError(f"The bundle {self.folder} has no {name} graph. {REMEDY}")
        graph = self.manifest.graphs[name]
        int8_file = (cpu and graph.cpu_int8_file) or graph.int8_file
        return self.folder / ((precision == "int8" and int8_file) or graph.file)

    def is_lowered(self, name: str, precision: Precision) -> bool:
        """Whether the graph is rewritten as it is loaded or built."""
        return precision != "fp32" and not self.manifest.graphs[name].fixed_precision

    def graphs_key(self, precision: Precision) -> str:
        """Changes with anything that changes what the graphs compute, or the shapes that they take."""
        manifest = self.manifest
        graphs = [
            (
                name,
                manifest.checksums[self.graph_path(name, precision).name],
                precision != "fp32" and each.large_tensors,
            )
            for name, each in sorted(manifest.graphs.items())
        ]
        return fingerprint(precision, graphs, manifest.preprocessing.sizes, manifest.slots)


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
        raise KeyhopError(f"{path} is not a keyhop manifest ({first_problem(error)}). {REMEDY}") from error
    except (ValueError, RecursionError) as error:
        raise KeyhopError(f"{path} is not valid JSON ({first_line(error)}). {REMEDY}") from error


def require_replaceable(folder: Path) -> None:
    """Only a folder that holds nothing but an earlier bundle's own files may be replaced by a new one."""
    if folder.resolve() == Path.cwd() or (folder.exists() and not folder.is_dir()):
        raise KeyhopError(f"{folder} cannot be replaced by a bundle. Name a new folder.")
    names = {path.name for path in folder.glob("*")}
    if MANIFEST_NAME in names:
        names -= {MANIFEST_NAME, *read_manifest(folder).checksums}
    if ENGINES_NAME in names:
        raise KeyhopError(f"{folder} holds built engines, which would be lost. Name a new folder.")
    if names:
        raise KeyhopError(f"{folder} holds {min(names)}, which is not part of a bundle. Name a new folder.")
