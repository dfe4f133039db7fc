"""Small scenes whose true boxes are known, written in each of the layouts that keyhop reads."""

import json
from dataclasses import dataclass

import cv2
import numpy as np

from footage import encode, texture

SYNSETS = {"car": "n02958343", "dog": "n02084071", "sofa": "n04256520"}
COLOURS = {"car": (230, 40, 40), "dog": (40, 60, 240), "person": (240, 220, 30), "sofa": (30, 30, 30)}


@dataclass
class Scene:
    name: str
    size: tuple
    frames: list
    """For each frame, a list of (track, class, box)."""
    seed: int = 0

    def pictures(self):
        ground = texture(*self.size, self.seed) // 2 + 64
        pictures = [ground.copy() for _ in self.frames]
        for picture, objects in zip(pictures, self.frames, strict=True):
            for _, name, (x1, y1, x2, y2) in objects:
                picture[y1:y2, x1:x2] = COLOURS[name]
        return pictures


def scene(name, seed, frames=6, size=(128, 96), classes=("car", "dog"), speed=3):
    """Coloured boxes that drift, each in a strip of its own so that none hides another."""
    random, (width, height) = np.random.default_rng(seed), size
    paths, strip = [], width // len(classes)
    for track, kind in enumerate(random.permutation(classes).tolist()):
        extent = (random.uniform(0.4, 0.7, 2) * (strip, min(height, strip * 1.2))).astype(int)
        room = np.array([strip, height]) - extent
        travel = random.uniform(0, room) + np.arange(frames)[:, None] * random.uniform(-speed, speed, 2)
        origins = np.abs((travel + room) % (2 * room) - room).astype(int) + np.array([track * strip, 0])
        paths.append([(track, kind, (*origin.tolist(), *(origin + extent).tolist())) for origin in origins])
    return Scene(name, size, [list(objects) for objects in zip(*paths, strict=True)], seed)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_picture(path, picture):
    return write(path, cv2.imencode(".jpg", picture[..., ::-1])[1].tobytes())


def write_video(path, scene, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    return encode(path, scene.pictures(), **settings)


def xywh(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def xml(size, objects, tracks=True):
    lines = ["<annotation>", "<size><width>{}</width><height>{}</height></size>".format(*size)]
    for track, name, box in objects:
        corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
        identity = f"<trackid>{track}</trackid>" * tracks
        lines += [f"<object>{identity}<name>{SYNSETS[name]}</name>", f"<bndbox>{corners}</bndbox></object>"]
    return "\n".join([*lines, "</annotation>\n"])


def write_vid(root, part, scenes, pictures=True):
    """`part` is such as VID/val."""
    for each in scenes:
        for index, objects in enumerate(each.frames):
            write(root / "Annotations" / part / each.name / f"{index:06d}.xml", xml(each.size, objects))
        for index, picture in enumerate(each.pictures() if pictures else []):
            write_picture(root / "Data" / part / each.name / f"{index:06d}.JPEG", picture)
    return root / "Annotations" / part


def write_det(root, part, scenes):
    for each in scenes:
        write(root / "Annotations" / part / f"{each.name}.xml", xml(each.size, each.frames[0], tracks=False))
        write_picture(root / "Data" / part / f"{each.name}.JPEG", each.pictures()[0])
    return root / "Annotations" / part


def mot_rows(scene, tail="1,-1,-1,-1"):
    return "".join(
        "{},{},{},{},{},{},{}\n".format(frame, track + 1, *xywh(box), tail)
        for frame, objects in enumerate(scene.frames, 1)
        for track, _, box in objects
    )


def write_mot(root, scenes, pictures=True):
    for each in scenes:
        write(root / each.name / "gt/gt.txt", mot_rows(each, "1,1,1.0"))
        facts = "[Sequence]\nimDir=img1\nseqLength={}\nimWidth={}\nimHeight={}\n"
        write(root / each.name / "seqinfo.ini", facts.format(len(each.frames), *each.size))
        for index, picture in enumerate(each.pictures() if pictures else [], 1):
            write_picture(root / each.name / f"img1/{index:06d}.jpg", picture)
    return root


def coco(scenes, style="coco-vid"):
    """In the style of coco-vid, tao, youtube-vis, or mot: COCO-VID with frames from 1."""
    names = list(COLOURS)
    videos, images, annotations = [], [], []
    for video, each in enumerate(scenes, 1):
        files = [f"{each.name}/{index:05d}.jpg" for index in range(len(each.frames))]
        size = dict(zip(("width", "height"), each.size, strict=True))
        if style == "youtube-vis":
            videos.append({"id": video, "file_names": files, "length": len(files), **size})
            for path in zip(*each.frames, strict=True):
                boxes = [xywh(box) for *_, box in path]
                annotations.append(
                    {"video_id": video, "category_id": names.index(path[0][1]), "bboxes": boxes}
                )
            continue
        videos.append({"id": video, "name": each.name})
        for index, objects in enumerate(each.frames):
            frame = {"frame_index": index} if style == "tao" else {"frame_id": index + (style == "mot")}
            images.append({"id": len(images), "video_id": video, "file_name": files[index], **frame, **size})
            for track, name, box in objects:
                identity = {"instance_id" if style == "coco-vid" else "track_id": track}
                where = {"image_id": len(images) - 1, "bbox": xywh(box)}
                annotations.append({**where, "category_id": names.index(name), **identity})
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    return {"videos": videos, "images": images, "annotations": annotations, "categories": categories}


def write_results(path, frames):
    """`frames` holds a list of (track, class, box) or (track, class, box, score) for each frame."""
    lines = []
    for index, objects in enumerate(frames):
        found = [
            {"box": list(box), "score": score[0] if score else 0.9, "label": name, "track": track + 1}
            for track, name, box, *score in objects
        ]
        lines.append(
            json.dumps({"frame": index, "time": index / 25, "key": True, "detections": found}) + "\n"
        )
    return write(path, "".join(lines))
