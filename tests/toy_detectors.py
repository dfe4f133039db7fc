"""ONNX detectors that really find a red and a blue block, in each format that exporters write.

They see nothing unless their pixels have the right order and scale, and their boxes are exact.
"""

import json

import av
import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from footage import texture
from keyhop.backends.onnx_runtime import OnnxRuntimeBackend
from keyhop.detectors.settings import gather_settings
from keyhop.export.adapt import adapt
from keyhop.runtime.candidates import detect_opaque
from keyhop.runtime.pictures import fit_frame
from keyhop.video.frame import Frame
from keyhop.video.geometry import Size, View

LABELS = ["red", "blue", "green"]
PLAIN = {"labels": LABELS, "color": "rgb", "scale": "1/255", "resize": "stretch"}
ULTRALYTICS = {
    "author": "Ultralytics",
    "task": "detect",
    "stride": "32",
    "imgsz": "[128, 160]",
    "names": str(dict(enumerate(LABELS))),
}

# From `rgb` [B, 3, H, W] in 0 to 1, to corners and centres [B, 2, 4] and `chances` [B, 2, 3].
_FINDING = """
    wide = Conv(rgb, widen)
    mixed = Conv(wide, keep)
    contrast = Conv(mixed, colours)
    above = Greater(contrast, least)
    below = Less(contrast, most)
    inside = And(above, below)
    mask = Cast <to = 1> (inside)
    columns = ReduceMax <axes = [2], keepdims = 0> (mask)
    lines = ReduceMax <axes = [3], keepdims = 0> (mask)
    seen = ReduceMax <axes = [2]> (lines)
    x1 = ArgMax <axis = 2> (columns)
    y1 = ArgMax <axis = 2> (lines)
    x2 = ArgMax <axis = 2, select_last_index = 1> (columns)
    y2 = ArgMax <axis = 2, select_last_index = 1> (lines)
    whole = Concat <axis = 2> (x1, y1, x2, y2)
    edges = Cast <to = 1> (whole)
    corners = Add(edges, past)
    centres = MatMul(corners, centring)
    chances = Mul(seen, classes)
    best = ReduceMax <axes = [2]> (chances)
    index = ArgMax <axis = 2> (chances)
    label = Cast <to = 1> (index)
"""
# Without NMS each object shows twice, and weaker the second time.
_TWICE = "weaker = Mul(once, fade) \n twice = Concat <axis = 1> (once, weaker, weaker, weaker, weaker)"
_LOGITS = "spread = Mul(chances, ten) \n {} = Sub(spread, five)"
HEADS = {
    "yolov8": (
        "float[?,?,?] output0",
        f"once = Concat <axis = 2> (centres, chances) \n {_TWICE} \n"
        "output0 = Transpose <perm = [0, 2, 1]> (twice)",
    ),
    "yolov5": (
        "float[?,?,?] output0",
        f"once = Concat <axis = 2> (centres, seen, chances) \n {_TWICE} \n output0 = Identity(twice)",
    ),
    "rtdetr": (
        "float[?,?,?] output0",
        "unit = Div(centres, sides) \n output0 = Concat <axis = 2> (unit, chances)",
    ),
    "rows": ("float[?,?,?] output0", "output0 = Concat <axis = 2> (corners, best, label)"),
    "raw rows": (
        "float[?,?,?] output0",
        f"once = Concat <axis = 2> (corners, best, label) \n {_TWICE} \n output0 = Identity(twice)",
    ),
    "detr": (
        "float[?,?,?] logits, float[?,?,?] pred_boxes",
        f"pred_boxes = Div(centres, sides) \n {_LOGITS.format('logits')}",
    ),
    "softmax": (
        "float[?,?,?] logits, float[?,?,?] pred_boxes",
        f"pred_boxes = Div(centres, sides) \n {_LOGITS.format('own')} \n nothing = Sub(seen, seen) \n"
        "logits = Concat <axis = 2> (own, nothing)",
    ),
    "targets": (
        "int64[?,?] labels, float[?,?,?] boxes, float[?,?] scores",
        """target = Cast <to = 1> (orig_target_sizes)
        pair = Concat <axis = 1> (target, target)
        pairs = Unsqueeze(pair, second)
        unit = Div(corners, sides)
        boxes = Mul(unit, pairs)
        scores = Squeeze(best, third)
        labels = Squeeze(index, third)""",
    ),
    "nms": (
        "float[?,?] boxes, int64[?] labels, float[?] scores",
        """by_box = Transpose <perm = [0, 2, 1]> (best)
        chosen = NonMaxSuppression(corners, by_box, third, least, least)
        which = Gather <axis = 1> (chosen, two)
        own_boxes = Reshape(corners, fours)
        own_scores = Reshape(best, flat)
        own_labels = Reshape(index, flat)
        boxes = Gather(own_boxes, which)
        scores = Gather(own_scores, which)
        labels = Gather(own_labels, which)""",
    ),
}


def toy_detector(path, head, *, batch="batch", size=(160, 128), pixels="float", metadata=None):
    """`pixels` is "float", "float16", "uint8" (channels last) or "caffe" (BGR, less a mean, not scaled)."""
    width, height = size or ("width", "height")
    shape = f"{batch},{height},{width},3" if pixels == "uint8" else f"{batch},3,{height},{width}"
    reading = {
        "uint8": "levels = Cast <to = 1> (image) \n planes = Transpose <perm = [0, 3, 1, 2]> (levels) \n"
        "rgb = Div(planes, top)",
        "caffe": "bgr = Add(image, offsets) \n planes = Gather <axis = 1> (bgr, order) \n"
        "rgb = Div(planes, top)",
    }.get(pixels, "rgb = Cast <to = 1> (image)")
    inputs = f"{'float' if pixels == 'caffe' else pixels}[{shape}] image"
    inputs += f", int64[{batch},2] orig_target_sizes" * (head == "targets")
    outputs, nodes = HEADS[head]
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> toy ({inputs}) => ({outputs})'
        f"{{{reading} {_FINDING} {nodes}}}"
    )
    colours = np.zeros((2, 32))
    colours[:, :3] = [[1, -0.5, -0.5], [-0.5, -0.5, 1]]
    columns = {"yolov8": 7, "yolov5": 8}.get(head, 6)
    floats = {
        "widen": np.eye(32, 3)[..., None, None],
        "keep": np.eye(32)[..., None, None],
        "colours": colours[..., None, None],
        "least": 0.5,
        "most": 1.2,
        "past": [0, 0, 1, 1],
        "centring": [[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]],
        "classes": [[0.9, 0, 0], [0, 0.8, 0]],
        "fade": [0.9 if column == 4 or (column == 5 and columns == 7) else 1 for column in range(columns)],
        "sides": [*(size or (1, 1))] * 2,
        "offsets": np.reshape([104, 117, 123], (3, 1, 1)),
        **{"ten": 10, "five": 5, "top": 255},
    }
    whole = {"second": [1], "third": [2], "two": 2, "fours": [-1, 4], "flat": [-1], "order": [2, 1, 0]}
    used = {name for node in model.graph.node for name in node.input}
    for constants, dtype in ((floats, np.float32), (whole, np.int64)):
        model.graph.initializer.extend(
            numpy_helper.from_array(np.array(values, dtype), name)
            for name, values in constants.items()
            if name in used
        )
    texts = {key: json.dumps(each) if key == "keyhop" else each for key, each in (metadata or {}).items()}
    onnx.helper.set_model_props(model, texts)
    onnx.save(model, path)
    return path


def blocks(boxes, size=(320, 180), ground=None):
    """A picture with a red and then a blue block, each with a little grain to follow."""
    picture = np.full((size[1], size[0], 3), 90, np.uint8) if ground is None else ground.copy()
    for (left, top, right, bottom), colour in zip(boxes, [(215, 0, 0), (0, 0, 215)], strict=False):
        picture[top:bottom, left:right] = colour + texture(right - left, bottom - top)[..., :1] // 7
    return picture


def crossing(frames):
    """The true boxes [frames, 2, 4], and the pictures."""
    boxes = np.array([[20, 20, 80, 80], [240, 100, 300, 160]]) + np.arange(frames)[:, None, None] * np.array(
        [[4, 0, 4, 0], [-4, 0, -4, 0]]
    )
    ground = np.repeat(texture(320, 180)[..., :1], 3, axis=2)
    return boxes, [blocks(each, ground=ground) for each in boxes]


def frame_of(picture):
    return Frame(0, 0, View(Size(*picture.shape[1::-1])), av.VideoFrame.from_ndarray(picture, "rgb24"), False)


def adapted(model, settings=None, size=None):
    return adapt(gather_settings(model and str(model), settings, size))


def found_by(detector, picture, weakest=0.3):
    """Pixel boxes, and label names."""
    backend = OnnxRuntimeBackend(lambda _: detector.model, "fp32")
    found = detect_opaque(backend, detector.reading, fit_frame(frame_of(picture), detector.reading), weakest)
    return found.boxes * Size(*picture.shape[1::-1]).box_scale, [detector.labels[n] for n in found.labels]
