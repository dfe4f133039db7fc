"""DeepStream's nvinfer config, in its INI or YAML form, as keyhop's settings."""

import configparser
import re
from pathlib import Path
from typing import Any

from keyhop.errors import KeyhopError, first_line
from keyhop.layout.reading import Output
from keyhop.settings import parse_yaml

Groups = dict[str, dict[str, str]]

DEFAULT_NMS = "0.3"
ROW_PARSERS = ("NvDsInferParseYolo", "NvDsInferParseYoloCuda")
"""DeepStream-Yolo's, which read rows of corners, score and class."""


def nvinfer_groups(text: str, path: Path) -> Groups | None:
    """None if this is not such a config."""
    if re.search(r"^property *:", text, re.MULTILINE):
        groups = parse_yaml(text.encode(), path)
        return {name: _flat_group(groups, name, path) for name in ("property", "class-attrs-all")}
    if not re.search(r"^[ \t]*\[property\]", text, re.MULTILINE):
        return None
    # As in GLib, which nvinfer reads it with, the last of two equal keys wins, and indents mean nothing.
    parser = configparser.ConfigParser(
        strict=False, interpolation=None, delimiters=("=",), inline_comment_prefixes=("#",)
    )
    try:
        parser.read_string(re.sub(r"(?m)^[ \t]+", "", text), path.name)
    except configparser.Error as error:
        cause = " ".join(str(error).split()[:24]) or first_line(error)
        raise KeyhopError(f"{path}: {cause}. Correct that line.") from error
    return {name: dict(parser[name]) for name in parser.sections()}


def _flat_group(groups: Any, name: str, path: Path) -> dict[str, str]:
    keys = groups.get(name) or {} if isinstance(groups, dict) else None
    if not isinstance(keys, dict) or not all(isinstance(each, str) for each in keys.values()):
        raise KeyhopError(f"{path}: {name} holds more than keys with plain values. Write lists as 1;2;3.")
    return keys


def nvinfer_settings(groups: Groups, path: Path) -> tuple[dict[str, Any], Output | None]:
    """Where a key is left out, nvinfer's default holds."""
    keys = groups["property"]

    def choice(key: str, meanings: dict[str, Any], default: str = "0") -> Any:
        if (value := keys.get(key, default)) not in meanings:
            raise KeyhopError(f"{path}: keyhop cannot follow {key}={value}. Give {' or '.join(meanings)}.")
        return meanings[value]

    def numbers(key: str, default: str) -> list[float]:
        try:
            return [float(each) for each in keys.get(key, default).strip("; ").split(";")]
        except ValueError as error:
            raise KeyhopError(f"{path}: {key} is {keys[key]!r}. Give numbers, parted by ;") from error

    choice("network-type", dict.fromkeys(("0", "100")))
    if "mean-file" in keys:
        raise KeyhopError(f"{path}: keyhop cannot follow mean-file. Give offsets instead.")
    switch = {"0": False, "1": True}
    letterbox = "letterbox" if choice("symmetric-padding", switch) else "letterbox-corner"
    scale = numbers("net-scale-factor", "1")[0]
    fields = {
        "model": keys.get("onnx-file"),
        "labels": keys.get("labelfile-path"),
        "resize": letterbox if choice("maintain-aspect-ratio", switch) else "stretch",
        "pad": 0,
        "color": choice("model-color-format", {"0": "rgb", "1": "bgr"}),
        "scale": scale,
        # nvinfer subtracts first, and then scales.
        "mean": [scale * offset for offset in numbers("offsets", "0")],
        "std": 1,
    }
    if "infer-dims" in keys:
        if len(sides := numbers("infer-dims", "")) != 3 or 3 not in (sides[0], sides[2]):
            raise KeyhopError(f"{path}: infer-dims is {keys['infer-dims']!r}. Give 3;HEIGHT;WIDTH.")
        height, width = sides[1:] if sides[0] == 3 else sides[:2]
        fields["size"] = f"{width:g}x{height:g}"
    if "cluster-mode" in keys:
        overlap = groups.get("class-attrs-all", {}).get("nms-iou-threshold", DEFAULT_NMS)
        fields["nms"] = choice("cluster-mode", {"2": overlap, "4": "off"})
    return fields, "rows" if keys.get("parse-bbox-func-name") in ROW_PARSERS else None
