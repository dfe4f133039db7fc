import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from daemon_rig import until
from footage import texture
from keyhop.backends import open_backend
from keyhop.backends.shared import HeavyQueue, SharedBackend
from keyhop.runtime.detector import detect_objects


@pytest.mark.parametrize(
    ("settings", "batched", "runs"),
    [({"batch": 3}, True, 3), ({"batch": 3}, False, 6), ({"batch_seconds": 1e-6}, True, 6)],
)
def test_waiting_streams_share_batches_and_each_gets_its_own_result(small_bundle, settings, batched, runs):
    backend = open_backend(small_bundle, "cpu")
    images = [texture(*small_bundle.sizes[seed // 4], seed) for seed in range(6)]
    alone = [detect_objects(backend, image) for image in images]
    queue, gate = HeavyQueue(backend, ["detector"], **settings), threading.Event()
    detect_objects(SharedBackend(queue, batched=True), images[0])
    queue._worker.submit(gate.wait, 60)
    with ThreadPoolExecutor(6) as streams:
        found = streams.map(
            lambda image: detect_objects(SharedBackend(queue, batched=batched), image), images
        )
        until(lambda: len(queue._jobs) == 6)
        gate.set()
        for shared, expected in zip(found, alone, strict=True):
            np.testing.assert_allclose(shared.boxes, expected.boxes, atol=1e-5)
    assert (queue.runs - 1, queue.items - 1) == (runs, 6)


def test_a_failure_reaches_its_stream_and_the_queue_goes_on(small_bundle):
    shared = SharedBackend(HeavyQueue(open_backend(small_bundle, "cpu"), ["detector"]), batched=True)
    with pytest.raises(Exception, match="image"):
        shared.run("detector", image=np.zeros(3, np.uint8))
    assert len(detect_objects(shared, texture(*small_bundle.sizes[0])))
