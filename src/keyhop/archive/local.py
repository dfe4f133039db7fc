"""Running jobs on this machine, several at a time on one loaded model."""

import copy
import threading

from keyhop.archive.jobs import Job, Outcome, write_sealed_results
from keyhop.backends.shared import HeavyQueue, SharedBackend
from keyhop.pipeline import Pipeline


class LocalRunner:
    """Each of `lanes` threads may call `run`. Their key frames share the detector's batches."""

    def __init__(self, pipeline: Pipeline, lanes: int, stop: threading.Event) -> None:
        self.lanes = lanes
        self.queue = HeavyQueue(pipeline.backend, pipeline.bundle.manifest.heavy_graphs, batch=lanes)
        self._pipeline = pipeline
        self._stop = stop

    def run(self, job: Job) -> Outcome:
        pipeline = copy.copy(self._pipeline)
        if self.lanes > 1:
            # Accurate mode and the presets keep the detector's features on the device.
            batched = job.options.mode != "accurate" and "detector" in self.queue.heavy
            pipeline.backend = SharedBackend(self.queue, batched=batched)
        return write_sealed_results(pipeline, job, self._stop)
