"""A user's ONNX file: loading it, and what its inputs are."""

from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, external_data_helper

from keyhop.errors import KeyhopError, first_line
from keyhop.files import fingerprint, sha256_of
from keyhop.options import MOST_BATCH

LEAST_OPSET = 11
MOST_BYTES = 1900 << 20
"""A bundle's graph is one file, and ONNX's limit for that is 2 GB."""
PIXEL_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.UINT8)
MASK = "pixel_mask"
TARGET_SIZES = "orig_target_sizes"

Dims = list[int | None]


@dataclass(frozen=True)
class Picture:
    """The input that takes the frame. A free axis is None."""

    name: str
    element_type: int
    channels_first: bool
    batch: int | None
    width: int | None
    height: int | None


def load_onnx(path: Path, *, weights: bool = True) -> onnx.ModelProto:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise KeyhopError(f"{path} is over the limit of {MOST_BYTES >> 20} MB. Give a smaller model.")
        model = onnx.load(path, format="protobuf", load_external_data=weights)
    except OSError as error:
        raise KeyhopError(f"{error.filename or path}: {error.strerror}. Check the path.") from error
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise KeyhopError(
            f"{path} is not a whole ONNX model ({first_line(error)}). Export or copy it again."
        ) from error
    if not model.graph.node:
        raise KeyhopError(f"{path} holds no ONNX graph. Export or copy it again.")
    if (opset := opset_of(model)) < LEAST_OPSET:
        raise KeyhopError(f"{path} has opset {opset}. Export it at {LEAST_OPSET} or later, best at 19.")
    return model


def opset_of(model: onnx.ModelProto) -> int:
    return max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)


def digest_of(path: Path) -> str:
    """Of the file, and of any that hold its weights."""
    weights = load_onnx(path, weights=False).graph.initializer
    places = {
        external_data_helper.ExternalDataInfo(each).location
        for each in weights
        if external_data_helper.uses_external_data(each)
    }
    files = [path, *(path.parent / place for place in sorted(places))]
    if missing := [file for file in files if not file.is_file()]:
        raise KeyhopError(f"{path} keeps its weights in {missing[0]}, which is missing. Copy that too.")
    if sum(file.stat().st_size for file in files) > MOST_BYTES:
        raise KeyhopError(f"{path} has over {MOST_BYTES >> 20} MB of weights. Give a smaller model.")
    return fingerprint(list(map(sha256_of, files)))


def true_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old exporters list the weights too."""
    weights = {each.name for each in graph.initializer}
    return [each for each in graph.input if each.name not in weights]


def dims_of(value: onnx.ValueInfoProto) -> Dims:
    return [each.dim_value if each.dim_value > 0 else None for each in value.type.tensor_type.shape.dim]


def find_picture(model: onnx.ModelProto, path: Path) -> Picture:
    inputs = [each for each in true_inputs(model.graph) if each.name not in (MASK, TARGET_SIZES)]
    if len(inputs) != 1:
        raise KeyhopError(
            f"{path} takes {', '.join(each.name for each in inputs) or 'no picture'}. Export it with one "
            f"input for the picture, and no others but {MASK} or {TARGET_SIZES}."
        )
    (picture,) = inputs
    dims, element_type = dims_of(picture), picture.type.tensor_type.elem_type
    if len(dims) != 4 or element_type not in PIXEL_TYPES:
        raise KeyhopError(
            f"{path} takes {picture.name} as {TensorProto.DataType.Name(element_type)} {shown(dims)}. "
            "Export it to take float or uint8 pictures, as [batch, 3, height, width]."
        )
    # transformers' exporter leaves even the channels free, and they come first.
    channels_first = dims[1] == 3 or (dims[1] is None and picture.name == "pixel_values")
    if not (channels_first or dims[3] == 3):
        raise KeyhopError(f"{path} takes {shown(dims)}, which has no axis of 3 colours. Export it with one.")
    if (dims[0] or 1) > MOST_BATCH:
        raise KeyhopError(f"{path} has a fixed batch of {dims[0]}. Export it with {MOST_BATCH} at most.")
    height, width = dims[2:] if channels_first else dims[1:3]
    return Picture(picture.name, element_type, channels_first, dims[0], width, height)


def shown(dims: Dims | tuple[int, ...]) -> str:
    return f"[{', '.join('?' if each is None else str(each) for each in dims)}]"
