"""What features.py runs on: red blocks that wander in the cells of a grid, their labels, and a detector.

`python benchmarks/materials.py KIND PATH HEIGHT OBJECTS FRAMES` makes one file or folder.
"""

import json
import sys
from pathlib import Path

import av
import cv2
import numpy as np
import onnx
import onnx.parser

from keyhop.files import replacing

GRID = 10
ARCHIVE_FRAMES = 10
# From pixels to YOLOv8's table, at its usual size: 80 classes, and each object five times among 5,000 boxes.
DETECTOR = """
<ir_version: 8, opset_import: ["" : 17]>
blocks (float[batch,3,360,640] image) => (float[batch,84,5000] output0) {
    wide = Conv <strides = [2, 2]> (image, widen)
    mixed = Conv(wide, keep)
    redness = Conv(mixed, red)
    inside = Greater(redness, half)
    mask = Cast <to = 1> (inside)
    cells = Reshape(mask, grid)
    columns = ReduceMax <axes = [2], keepdims = 0> (cells)
    across = ReduceMax <axes = [4], keepdims = 0> (cells)
    lines = Transpose <perm = [0, 1, 3, 2]> (across)
    seen = ReduceMax <axes = [3]> (lines)
    x1 = ArgMax <axis = 3> (columns)
    y1 = ArgMax <axis = 3> (lines)
    x2 = ArgMax <axis = 3, select_last_index = 1> (columns)
    y2 = ArgMax <axis = 3, select_last_index = 1> (lines)
    whole = Concat <axis = 3> (x1, y1, x2, y2)
    edges = Cast <to = 1> (whole)
    corners = Add(edges, origins)
    centres = MatMul(corners, centring)
    found = Concat <axis = 3> (centres, seen)
    rows = Reshape(found, listed)
    once = Mul(rows, fade)
    again = Mul(once, fade)
    all = Concat <axis = 1> (once, again, again, again, again)
    table = Transpose <perm = [0, 2, 1]> (all)
    output0 = Pad(table, padding)
}"""


def true_boxes(height, objects, frames):
    """[frames, objects, 4], as x1, y1, x2, y2."""
    random = np.random.default_rng(0)
    cell = np.array([height * 16 / 9, height]) / GRID
    places = np.stack(np.divmod((np.arange(objects) + 55) % GRID**2, GRID), axis=1)
    paces, phases = random.uniform((0.05, 0), (0.2, 7), (objects, 2, 2)).transpose(2, 0, 1)
    corners = places + 0.25 + 0.17 * np.sin(paces * np.arange(frames)[:, None, None] + phases)
    return (np.concatenate([corners, corners + 0.5], axis=2) * np.tile(cell, 2)).round().astype(int)


def detector(path, *_):
    model = onnx.parser.parse_model(DETECTOR)
    rows, columns = np.indices((GRID, GRID)) * np.reshape([18, 32], (2, 1, 1))
    floats = {
        "widen": np.eye(32, 3)[..., None, None] * np.full((2, 2), 0.25),
        "keep": np.eye(32)[..., None, None],
        "red": np.pad([1, -0.5, -0.5], (0, 29)).reshape(1, 32, 1, 1),
        "half": 0.4,
        "origins": np.stack([columns, rows, columns + 1, rows + 1], axis=2),
        "centring": [[1, 0, -2, 0], [0, 1, 0, -2], [1, 0, 2, 0], [0, 1, 0, 2]],
        "fade": [1, 1, 1, 1, 0.95],
    }
    whole = {"grid": [-1, GRID, 18, GRID, 32], "listed": [-1, 100, 5], "padding": [0, 0, 0, 0, 79, 4500]}
    for constants, dtype in ((floats, np.float32), (whole, np.int64)):
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(np.array(values, dtype), name) for name, values in constants.items()
        )
    labels = ["person", *(f"class {number}" for number in range(1, 80))]
    settings = {"labels": labels, "color": "rgb", "scale": "1/255", "resize": "stretch", "output": "yolov8"}
    onnx.helper.set_model_props(model, {"keyhop": json.dumps(settings)})
    onnx.save(model, path)


def video(path, height, objects, frames):
    """H.264 as a camera sends it, of ground that drifts."""
    width, random = height * 16 // 9, np.random.default_rng(0)
    grain = random.integers(40, 200, (72, 128), np.uint8)
    ground = cv2.cvtColor(cv2.resize(grain, (width + 40, height)), cv2.COLOR_GRAY2RGB)
    with av.open(path, "w") as container:
        options = {"preset": "superfast", "bf": "0", "refs": "1", "g": "50"}
        stream = container.add_stream("libx264", 25, options, width=width, height=height)
        for frame, boxes in enumerate(true_boxes(height, objects, frames)):
            picture = ground[:, abs(frame % 80 - 40) :][:, :width].copy()
            for left, top, right, bottom in boxes:
                picture[top:bottom, left:right] = ground[: bottom - top, : right - left] // 5 + (200, 0, 0)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())


def first_frame(path, height, objects, _):
    video(path, height, objects, 1)


def archive(path, height, objects, frames):
    """The frames as many short videos."""
    path.mkdir()
    video(path / "0.mp4", height, objects, ARCHIVE_FRAMES)
    for number in range(1, frames // ARCHIVE_FRAMES):
        (path / f"{number}.mp4").write_bytes((path / "0.mp4").read_bytes())


def results(path, *clip):
    """The true boxes, a little off, some of them too weak to count."""
    boxes, random = true_boxes(*clip), np.random.default_rng(1)
    boxes, scores = boxes + random.normal(0, 2, boxes.shape), random.uniform(0.4, 1, boxes.shape[:2])
    with path.open("w") as file:
        for frame, columns in enumerate(zip(boxes.round(1).tolist(), scores.round(4).tolist(), strict=True)):
            found = [
                {"box": box, "score": score, "label": "person", "track": track}
                for track, (box, score) in enumerate(zip(*columns, strict=True), 1)
            ]
            print(json.dumps({"frame": frame, "detections": found}), file=file)


def _rows(*clip):
    for frame, boxes in enumerate(true_boxes(*clip).tolist()):
        for track, (left, top, right, bottom) in enumerate(boxes):
            yield frame, track, [left, top, right - left, bottom - top]


def mot(path, *clip):
    rows = (",".join(map(str, (frame + 1, track + 1, *box, 1, 1, 1))) for frame, track, box in _rows(*clip))
    path.write_text("\n".join(rows))


def coco(path, height, objects, frames):
    annotations = [
        {"category_id": 1, "image_id": frame, "instance_id": track, "bbox": box}
        for frame, track, box in _rows(height, objects, frames)
    ]
    images = [{"id": frame, "frame_id": frame} for frame in range(frames)]
    categories = [{"id": 1, "name": "person"}]
    path.write_text(json.dumps({"categories": categories, "images": images, "annotations": annotations}))


def imagenet(path, *clip):
    path.mkdir()
    form = "<object><trackid>{}</trackid><name>person</name><bndbox>"
    form += "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    for frame, boxes in enumerate(true_boxes(*clip).tolist()):
        objects = "".join(form.format(track, *box) for track, box in enumerate(boxes))
        (path / f"{frame:06}.xml").write_text(f"<annotation>{objects}</annotation>")


def one_object(path, *clip):
    boxes = true_boxes(*clip)[:, 0]
    np.savetxt(path, np.column_stack([np.arange(len(boxes)), boxes]), "%d", ",")


if __name__ == "__main__":
    kind, target, *numbers = sys.argv[1:]
    with replacing(Path(target)) as draft:
        globals()[kind](draft, *map(int, numbers))
