"""One camera, from its packets to its results and events. It shares no thread with another."""

import json
import logging
import threading
import time
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from typing import Any

from keyhop.daemon.backlog import Arrival, Backlog
from keyhop.daemon.config import CameraConfig
from keyhop.daemon.feed import Feed
from keyhop.daemon.live import STALE
from keyhop.daemon.model import Model
from keyhop.daemon.places import Places
from keyhop.daemon.scene import KEEP_SHARE, Event, Scene
from keyhop.daemon.sinks import Sinks
from keyhop.daemon.status import Status
from keyhop.daemon.store import Store
from keyhop.daemon.view import ViewWatch
from keyhop.errors import KeyhopError, first_line
from keyhop.results import FrameResult
from keyhop.runtime.report import Reporter
from keyhop.runtime.streams import Answer
from keyhop.video.frame import Frame

log = logging.getLogger(__name__)

BUSY_SAVE_SECONDS, CALM_SAVE_SECONDS = 2, 60
OFFLINE_SECONDS = 2
"""A source that is back sooner than this is not worth an event."""


@dataclass(frozen=True)
class Sight:
    """A result, and its frame for previews, which stays as it was decoded until one is asked for."""

    frame: Frame
    result: FrameResult
    facts: dict[str, Any]

    def record(self) -> dict[str, Any]:
        return self.facts | self.result.to_record()


class Camera:
    def __init__(self, name: str, config: CameraConfig, model: Model, store: Store, sinks: Sinks) -> None:
        self.name = name
        self.config = config
        self.mode = model.bundle.choose_mode(config.mode)
        self.status = Status(config.max_gap)
        self.latest: Sight | None = None
        self._model = model
        self._store = store
        self._sinks = sinks
        self._scene = Scene(Places(config.zones, config.lines), config.threshold, store.scene(name))
        self._view = ViewWatch()
        self._backlog = Backlog(2 * STALE * model.deadline)
        self._feed = Feed(name, config, self.status, self._backlog, vectors=self.mode == "fast")
        self._worker = threading.Thread(target=self._work, name="keyhop-camera", daemon=True)
        self._started_at = self._saved_at = self._heard_at = time.monotonic()
        # An alarm that was raised before a reload or a restart is still owed its end.
        degraded = store.last_type(name, "degraded", "recovered") == "degraded"
        self._told: dict[str, bool | None] = {"online": None, "degraded": degraded, "ended": False}
        self._results_when_down = 0
        self._speaking = threading.Lock()
        self._closed = False
        self._start_afresh()

    def start(self) -> None:
        threading.Thread(target=self._feed.run, name="keyhop-feed", daemon=True).start()
        self._worker.start()

    def stop(self) -> None:
        """Read no more, but answer what has come."""
        self._feed.stop()

    def close(self, seconds: float = 0) -> None:
        """After this it says nothing, so that a camera of the same name can take over its scene."""
        self.stop()
        self._worker.join(seconds)
        with self._speaking:
            self._closed = True
            self._store.put(self.name, [], self._scene.stored())

    def report_health(self) -> None:
        """Called often, from outside: a camera that has stalled cannot speak for itself."""
        status, now = self.status, time.monotonic()
        if status.fault:
            self._results_when_down = status.results
        else:
            self._heard_at = now
        events: list[Event] = []
        if status.fault and now - self._heard_at > OFFLINE_SECONDS and self._changed("online", False):
            events.append({"type": "offline", "reason": status.fault})
        elif status.results > self._results_when_down and self._changed("online", True):
            events.append({"type": "online"})
        if self._changed("ended", status.ended):
            events.append({"type": "ended"})
        degraded = status.degraded
        if (degraded or status.results) and not status.ended and self._changed("degraded", degraded):
            kind = "degraded" if degraded else "recovered"
            events.append({"type": kind, "detector_age": round(status.detector_age(), 3)})
        for event in events:
            log.info("%s: %s", self.name, event["type"])
        self._tell(events, self._facts(time.time()))

    def _changed(self, condition: str, holds: bool) -> bool:
        told, self._told[condition] = self._told[condition], holds
        return told != holds

    def _start_afresh(self) -> None:
        self._stream = self._model.stream(self.config, self.status)
        weakest = KEEP_SHARE * self.config.threshold
        self._reporter = Reporter(
            self._model.bundle.manifest.labels, weakest, images=False, classes=self.config.classes or None
        )

    def _work(self) -> None:
        for arrival in self._backlog:
            if self._closed:
                return
            try:
                self._decode(arrival)
            except Exception as error:
                if self._model.fault:
                    return
                if (fault := first_line(error)) != self.status.frame_fault:
                    log.error("%s: %s", self.name, fault, exc_info=not isinstance(error, KeyhopError))
                self.status.frame_fault = fault
                self._start_afresh()
        self.status.ended, self.status.connected = not self._feed.stopped, False

    def _decode(self, arrival: Arrival) -> None:
        status = self.status
        if arrival.dropped:
            arrival.decoder.restart()
            status.frames, status.shed = status.frames + arrival.dropped, status.shed + arrival.dropped
        for decoded in arrival.decoder.decode(arrival.packet):
            # By our own clock, which neither jumps nor starts again with each connection.
            frame = replace(decoded, index=status.frames, time=arrival.at - self._started_at)
            status.frames, status.decoder = status.frames + 1, frame.decoder
            self._feed.choice.note(frame.decoder)
            if answer := self._stream.push(frame, arrival.at, newest=not self._backlog):
                self._publish(Answer(frame, answer.key, answer.objects), arrival)
            else:
                status.shed += 1

    def _publish(self, answer: Answer, arrival: Arrival) -> None:
        frame, status = answer.frame, self.status
        seen = self._reporter.report(answer)
        size = frame.view.displayed
        moving = self._view.is_moving(self._stream.glance(frame), frame.time)
        with self._speaking:
            if self._closed:
                return
            events = self._scene.update(seen.detections, size, frame.time, key=answer.key, view_moving=moving)
            if moving != status.view_moving:
                status.view_moving = moving
                events.insert(0, {"type": "view_changed" if moving else "view_settled"})
            facts = self._facts(arrival.utc)
            self._tell(events, facts | {"frame": frame.index}, self._scene_to_store(changed=bool(events)))

        latency, age = time.monotonic() - arrival.at, status.detector_age(arrival.at)
        status.answered(latency, key=answer.key)
        facts |= {
            "size": size,
            "latency": round(latency, 4),
            "detector_age": round(age, 3),
            "degraded": age > status.max_gap,
        }
        confident = [each for each in seen.detections if each.score >= self.config.threshold]
        self.latest = sight = Sight(frame, replace(seen, detections=confident), facts)
        self._sinks.offer(self.name, lambda: json.dumps(sight.record()))

    def _scene_to_store(self, *, changed: bool) -> str | None:
        unsaved = time.monotonic() - self._saved_at
        if changed or unsaved > (BUSY_SAVE_SECONDS if self._scene.is_busy else CALM_SAVE_SECONDS):
            self._saved_at = time.monotonic()
            return self._scene.stored()
        return None

    def _facts(self, utc: float) -> dict[str, Any]:
        stamp = datetime.fromtimestamp(utc, timezone.utc).isoformat(timespec="milliseconds")
        return {"camera": self.name, "utc": stamp.replace("+00:00", "Z"), "bundle": self._model.id}

    def _tell(self, events: list[Event], facts: dict[str, Any], scene: str | None = None) -> None:
        if events or scene:
            self._store.put(self.name, [{"type": event["type"]} | facts | event for event in events], scene)
