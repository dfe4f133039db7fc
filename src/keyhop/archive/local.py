"""Running jobs on this machine, several at a time on one loaded model."""

import copy
import threading

from keyhop.archive.jobs import Job, Outcome, write_sealed_results
from keyhop.backends.shared import HeavyQueue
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
            pipeline.backend = self.queue.backend_for(job.options.mode)
        return write_sealed_results(pipeline, job, self._stop)
