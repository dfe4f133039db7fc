"""COCO-style video labels: COCO-VID and TAO list boxes by image, and YouTube-VIS by track."""

import logging
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, NoReturn

import numpy as np

from keyhop.errors import KeyhopError
from keyhop.labels.coco_schema import Annotation, Id, Image, Video, place, read_document, row_place
from keyhop.labels.truth import Labels, checked, corners
from keyhop.ordering import natural_order

log = logging.getLogger(__name__)


class _Row(NamedTuple):
    annotation: int
    frame: int
    box: list[float]
    name: str
    track: int
    ignored: bool


@dataclass
class _Clip:
    """What has been read so far of one video."""

    video: Video
    pictures: dict[int, Image] = field(default_factory=dict)
    rows: list[_Row] = field(default_factory=list)
    tracks: dict[object, int] = field(default_factory=dict)
    numbered: bool = True


def read_coco(path: Path) -> list[Labels]:
    return _Reader(path).labels()


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        document = read_document(path)
        categories = self._by_id("categories", document["categories"])
        self._names: dict[Id, str] = {key: each["name"].strip() for key, each in categories.items()}
        videos = self._by_id("videos", document.get("videos") or [])
        self._clips: dict[Id | None, _Clip] = {key: _Clip(video) for key, video in videos.items()}
        self._frames: dict[Id, tuple[_Clip, int]] = {}
        for clip in self._clips.values():
            for frame, name in enumerate(clip.video.get("file_names") or []):
                clip.pictures[frame] = {"id": frame, "file_name": name}
        self._add_images(list(self._by_id("images", document.get("images") or []).values()))
        for index, annotation in enumerate(document["annotations"]):
            self._add_annotation(index, annotation)

    def labels(self) -> list[Labels]:
        if not any(clip.rows for clip in self._clips.values()):
            raise KeyhopError(f"{self._path} holds no boxes. Check that it is not a test set's file.")
        return [self._labels_of(clip) for clip in self._clips.values() if clip.pictures]

    def _refuse(self, section: str, index: int, cause: str) -> NoReturn:
        raise KeyhopError(f"{place(self._path, section, index)}: {cause}. Correct or remove it.")

    def _by_id(self, section: str, entries: list[Any]) -> dict[Id, Any]:
        found: dict[Id, Any] = {}
        for index, entry in enumerate(entries):
            if found.setdefault(entry["id"], entry) is not entry:
                self._refuse(section, index, f"the id {entry['id']!r} is used twice")
        return found

    def _add_images(self, images: list[Image]) -> None:
        listed = bool(self._clips)
        only = next(iter(self._clips)) if len(self._clips) == 1 else None
        groups: dict[Id | None, list[int]] = {}
        for index, image in enumerate(images):
            key = only if image.get("video_id") is None else image["video_id"]
            if listed and key not in self._clips:
                self._refuse("images", index, f"its video_id, {key!r}, is not among the videos")
            groups.setdefault(key, []).append(index)
        # MMTracking counts frame_id from 0, and the scripts that convert MOTChallenge from 1.
        firsts = [min(images[index].get("frame_id") or 0 for index in group) for group in groups.values()]
        first_id = int(set(firsts) == {1} and images[0].get("frame_index") is None)
        if first_id:
            log.info(
                "%s: every video starts at frame_id 1, so that is taken for its first frame.", self._path
            )
        for key, group in groups.items():
            clip = self._clips.setdefault(key, _Clip({"id": self._path.stem if key is None else key}))
            numbers = [_frame_number(images[index], first_id) for index in group]
            clip.numbered = any(number is not None for number in numbers)
            if not clip.numbered:
                group.sort(
                    key=lambda index: natural_order(images[index].get("file_name") or images[index]["id"])
                )
                numbers = list(range(len(group)))
            clip.pictures.clear()
            for index, frame in zip(group, numbers, strict=True):
                if frame is None:
                    self._refuse("images", index, "it has no frame_id, though others of its video have")
                if clip.pictures.setdefault(frame, images[index]) is not images[index]:
                    self._refuse("images", index, "another image is the same frame of the same video")
                self._frames[images[index]["id"]] = clip, frame

    def _add_annotation(self, index: int, annotation: Annotation) -> None:
        def refuse(cause: str) -> NoReturn:
            self._refuse("annotations", index, cause)

        if (name := self._names.get(annotation["category_id"])) is None:
            refuse(f"its category_id, {annotation['category_id']!r}, is not among the categories")
        track: object
        if (path := annotation.get("bboxes")) is not None:
            if (clip := self._clips.get(annotation.get("video_id"))) is None:
                refuse(f"its video_id, {annotation.get('video_id')!r}, is not among the videos")
            if not clip.pictures:
                clip.pictures = {
                    frame: {"id": frame} for frame in range(clip.video.get("length") or len(path))
                }
            if len(path) != len(clip.pictures):
                refuse(f"it has {len(path)} bboxes, but its video has {len(clip.pictures)} frames")
            track, boxes = ("annotation", index), [(frame, box) for frame, box in enumerate(path) if box]
        else:
            if (image := annotation.get("image_id")) is None or image not in self._frames:
                refuse(f"its image_id, {image!r}, is not among the images")
            if (box := annotation.get("bbox")) is None:
                refuse("it has no bbox")
            clip, frame = self._frames[image]
            track, boxes = _track_of(annotation), [(frame, box)]
        number = -1 if track in (None, -1) else clip.tracks.setdefault(track, len(clip.tracks))
        ignored = bool(annotation.get("iscrowd") or annotation.get("ignore"))
        clip.rows += [_Row(index, frame, box, name, number, ignored) for frame, box in boxes]

    def _labels_of(self, clip: _Clip) -> Labels:
        video, rows = clip.video, clip.rows
        labelled = sorted(clip.pictures)
        images = [clip.pictures[frame] for frame in labelled]
        files = [(image.get("file_name") or "").replace("\\", "/") for image in images]
        folder = PurePosixPath(files[0]).parent.as_posix().removesuffix("/img1").removeprefix(".")
        ignored = np.array([row.ignored for row in rows], bool)
        sizes = np.array([_size_of(image, video) for image in images])
        absent, incomplete = (
            frozenset(self._names.get(each, "") for each in ids or [])
            for ids in (video.get("neg_category_ids"), video.get("not_exhaustive_category_ids"))
        )
        every_frame = bool(video.get("file_names")) or not clip.numbered
        labels = Labels(
            (video.get("name") or video.get("file_name") or folder or str(video["id"])).replace("\\", "/"),
            self._path,
            "COCO",
            np.array([row.frame for row in rows], int),
            corners(np.array([row.box for row in rows], float)),
            classes=np.array([row.name for row in rows], object),
            tracks=np.array([row.track for row in rows], int),
            ignored=ignored,
            distractors=ignored,
            place=partial(row_place, self._path, [row.annotation for row in rows]),
            labelled=np.array(labelled),
            length=video.get("length") or (len(labelled) if every_frame else None),
            sizes=sizes,
            pictures=files if all(files) else None,
            stills=None in self._clips and not clip.numbered and not clip.tracks,
            searched=None if video.get("neg_category_ids") is None else absent | {row.name for row in rows},
            incomplete=incomplete,
        )
        return checked(labels)


def _frame_number(image: Image, first_id: int) -> int | None:
    index, number = image.get("frame_index"), image.get("frame_id")
    return index if index is not None or number is None else number - first_id


def _size_of(image: Image, video: Video) -> tuple[int, int]:
    return image.get("width") or video.get("width") or 0, image.get("height") or video.get("height") or 0


def _track_of(annotation: Annotation) -> object:
    attributes = annotation.get("attributes")  # Where CVAT puts it.
    nested = attributes.get("track_id") if isinstance(attributes, dict) else None
    ids = (annotation.get("instance_id"), annotation.get("track_id"), nested)
    return next((each for each in ids if isinstance(each, int | str)), None)
