"""Other projects' trackers, carrying the detector's boxes between key frames as their users would.

Every peer reports the detector's own boxes on a key frame, weak ones too, and keeps each box and its
score until the next. So none loses a box to a delay or a threshold. docs/bench.md lists the settings.
"""

import shlex
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import Any, Protocol

import cv2
import joblib
import numpy as np

from keyhop.boxes import sizes
from keyhop.errors import first_line
from keyhop.evaluation.orders import peers_folder
from keyhop.evaluation.variants import Peer
from keyhop.runtime.objects import CONFIDENT, Objects
from keyhop.runtime.streams import Answer
from keyhop.video.frame import Frame
from keyhop.video.geometry import Size

Picture = np.ndarray | None


class Follower(Protocol):
    def look(self, frame: Frame) -> Picture:
        """The pixels that it needs, if any. This runs on the decoding thread."""

    def correct(self, picture: Picture, found: Objects) -> None:
        """Take a key frame's objects."""

    def predict(self, picture: Picture) -> np.ndarray:
        """The unit boxes of those objects, one frame later."""


class PeerStream:
    """Track ids last until the next key frame only, as nothing is measured on them."""

    def __init__(self, peer: Peer, detect: Callable[[Frame], Objects], interval: int, rate: float) -> None:
        self._detect = detect
        self._start = partial(FOLLOWERS[peer], interval, rate)
        self._interval = interval
        self._follower = self._start()
        self._found = Objects.none()
        self._age = self._ids = 0

    def prepare(self, frame: Frame) -> Picture:
        return self._follower.look(frame)

    def push(self, frame: Frame, prepared: Picture) -> Iterator[Answer]:
        self._age = (self._age + 1) % self._interval if frame.continues else 0
        if self._age:
            boxes = self._follower.predict(prepared).clip(0, 1)
            yield Answer(frame, False, replace(self._found, boxes=np.nan_to_num(boxes)))
            return
        if not frame.continues:
            self._follower = self._start()
        found = self._detect(frame)
        self._found = replace(found, tracks=self._ids + np.arange(len(found)))
        self._ids += len(found)
        self._follower.correct(prepared, found)
        yield Answer(frame, True, self._found)

    def finish(self) -> Iterator[Answer]:
        yield from ()


class _KalmanFollower(ABC):
    """Moves each detection as far as its track's filter has moved. The filter's own box lags behind."""

    SIDE = 320
    """It works in the pixels of a square picture of this side."""

    def look(self, frame: Frame) -> Picture:
        return None

    def correct(self, picture: Picture, found: Objects) -> None:
        self._boxes = found.boxes
        self._tracks = self._associate(picture, found.boxes.astype(float) * self.SIDE, found)
        self._origins = self._estimates()

    def predict(self, picture: Picture) -> np.ndarray:
        self._step(picture)
        boxes = self._boxes.copy()
        boxes[list(self._tracks)] += (self._estimates() - self._origins) / self.SIDE
        return boxes

    def _estimates(self) -> np.ndarray:
        return np.reshape([self._estimate(track) for track in self._tracks.values()], (-1, 4))

    @abstractmethod
    def _associate(self, picture: Picture, boxes: np.ndarray, found: Objects) -> dict[int, Any]:
        """The track of each detection that has one, by the detection's place."""

    @abstractmethod
    def _step(self, picture: Picture) -> None: ...

    @abstractmethod
    def _estimate(self, track: Any) -> np.ndarray: ...


class Norfair(_KalmanFollower):
    """Updated on every frame and given the period, as its manual says for skipped frames."""

    def __init__(self, interval: int, rate: float, *, camera_motion: bool = False) -> None:
        import norfair
        from norfair.camera_motion import MotionEstimator

        self._detection = norfair.Detection
        self._interval = interval
        self._camera = MotionEstimator() if camera_motion else None
        self._tracker = norfair.Tracker(
            *(("iou", 0.9) if camera_motion else ("euclidean", 0.1 * self.SIDE)),
            hit_counter_max=interval,
            initialization_delay=0,
            past_detections_length=0,
        )

    def look(self, frame: Frame) -> Picture:
        return _pixels(frame, Size(self.SIDE, self.SIDE), cv2.COLOR_RGB2BGR) if self._camera else None

    def _associate(self, picture: Picture, boxes: np.ndarray, found: Objects) -> dict[int, Any]:
        places = {
            self._detection(boxes[place].reshape(2, 2), label=found.labels[place]): place
            for place in np.flatnonzero(found.scores >= CONFIDENT).tolist()
        }
        tracks = self._update(picture, list(places))
        return {places[track.last_detection]: track for track in tracks if track.last_detection in places}

    def _step(self, picture: Picture) -> None:
        self._update(picture, [])

    def _update(self, picture: Picture, detections: list[Any]) -> list[Any]:
        return self._tracker.update(detections, self._interval, self._camera and self._camera.update(picture))

    def _estimate(self, track: Any) -> np.ndarray:
        return track.estimate.ravel()


class ByteTrack(_KalmanFollower):
    def __init__(self, interval: int, rate: float) -> None:
        import supervision
        from trackers import ByteTrackTracker
        from trackers.utils.iou import BIoU

        self._detections = supervision.Detections
        self._tracker = ByteTrackTracker(
            frame_rate=rate / interval,  # It counts a lost track's age in updates, which key frames make.
            minimum_consecutive_frames=1,
            iou=BIoU(0.5),
            minimum_iou_threshold=0.5,
        )

    def _associate(self, picture: Picture, boxes: np.ndarray, found: Objects) -> dict[int, Any]:
        given = self._detections(boxes, confidence=found.scores, data={"place": np.arange(len(found))})
        tracked: Any = self._tracker.update(given)
        tracks = {track.tracker_id: track for track in self._tracker.tracks}
        pairs = zip(tracked.data.get("place", ()), tracked.tracker_id, strict=True)
        return {place: tracks[number] for place, number in pairs if number >= 0}

    def _step(self, picture: Picture) -> None:
        """The filters alone, since an update with no detections would count as a miss for every track."""
        for track in self._tracker.tracks:
            track.state_estimator.predict()

    def _estimate(self, track: Any) -> np.ndarray:
        return track.get_state_bbox()


class OpenCv:
    """One of OpenCV's trackers for each box, started afresh on each key frame.

    A box whose tracker cannot start, or loses it, stays where it was last seen. So does a weak box,
    which saves most of the work.
    """

    LEAST_SIDE = 4
    LEAST_SCORE = 0.4

    def __init__(self, create: Callable[[], Any], long_side: int, conversion: int) -> None:
        """It sees the picture shrunk to `long_side`, in the colours that `conversion` makes from RGB."""
        create()  # So that an OpenCV that lacks it fails now, and not on a key frame.
        self._create = create
        self._long_side = long_side
        self._conversion = conversion

    def look(self, frame: Frame) -> Picture:
        displayed = frame.view.displayed
        factor = min(1, self._long_side / max(displayed))
        return _pixels(frame, Size(*(max(1, round(side * factor)) for side in displayed)), self._conversion)

    def correct(self, picture: Picture, found: Objects) -> None:
        assert picture is not None
        self._scale = Size(*picture.shape[1::-1]).box_scale
        self._boxes = found.boxes * self._scale
        large = (sizes(self._boxes) >= self.LEAST_SIDE).all(-1)
        places = np.flatnonzero(large & (found.scores >= self.LEAST_SCORE))
        self._followed = list(filter(None, _cores().map(partial(self._start, picture), places)))

    def predict(self, picture: Picture) -> np.ndarray:
        list(_cores().map(lambda followed: self._update(picture, *followed), self._followed))
        return self._boxes / self._scale

    def _start(self, picture: np.ndarray, place: int) -> tuple[int, Any, np.ndarray] | None:
        """With the rounding of the box, which is given back to each result."""
        whole, tracker = self._boxes[place].round(), self._create()
        try:
            tracker.init(picture, [int(each) for each in (*whole[:2], *sizes(whole))])
        except cv2.error:
            return None
        return place, tracker, self._boxes[place] - whole

    def _update(self, picture: Picture, place: int, tracker: Any, rounding: np.ndarray) -> None:
        try:
            seen, (left, top, width, height) = tracker.update(picture)
        except cv2.error:  # As when a box leaves the picture.
            return
        if seen:
            self._boxes[place] = rounding + np.array([left, top, left + width, top + height])


@cache
def _cores() -> ThreadPoolExecutor:
    """A peer gets every core, as keyhop does, and OpenCV's own threads, which keyhop turns off."""
    cv2.setNumThreads(joblib.cpu_count())
    return ThreadPoolExecutor(joblib.cpu_count())


def _pixels(frame: Frame, size: Size, conversion: int) -> np.ndarray:
    return cv2.cvtColor(frame.rgb(size), conversion)


def _quick_csrt() -> Any:
    settings = _contrib.TrackerCSRT_Params()
    settings.template_size, settings.use_segmentation = 100, False
    return _contrib.TrackerCSRT_create(settings)


_contrib: Any = cv2
_GREY, _COLOUR = cv2.COLOR_RGB2GRAY, cv2.COLOR_RGB2BGR
FOLLOWERS: dict[Peer, Callable[[int, float], Follower]] = {
    "Norfair": Norfair,
    "ByteTrack": ByteTrack,
    "Norfair, camera motion": partial(Norfair, camera_motion=True),
    "MOSSE": lambda *_: OpenCv(_contrib.legacy.TrackerMOSSE_create, 640, _GREY),
    "MedianFlow": lambda *_: OpenCv(_contrib.legacy.TrackerMedianFlow_create, 480, _GREY),
    "KCF": lambda *_: OpenCv(_contrib.TrackerKCF_create, 320, _COLOUR),
    "CSRT": lambda *_: OpenCv(_quick_csrt, 320, _COLOUR),
}
"""Each is made from the interval and the frame rate."""
PACKAGES = ("norfair", "filterpy<2", "rich", "trackers", "opencv-contrib-python-headless")


def why_missing(peer: Peer) -> str | None:
    try:
        FOLLOWERS[peer](1, 25)
    except (ImportError, AttributeError) as error:
        install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", str(peers_folder())]
        return (
            f"{peer} cannot run ({first_line(error)}). Install it with: {shlex.join([*install, *PACKAGES])}"
        )
    return None
