import pytest

import keyhop
from footage import encode, pan
from keyhop.evaluation.cameras import Capacity, advice, concurrent_rate, stream_count
from keyhop.evaluation.latency import Stopwatch
from keyhop.evaluation.variants import Variant


def capacities(**rates):
    return [Capacity(mode, rate, 25, int(rate / 25)) for mode, rate in rates.items()]


@pytest.mark.parametrize(("fast", "words"), [(300, "is no faster"), (440, "is only 10% faster")])
def test_frame_mode_is_advised_where_fast_mode_gains_little(fast, words):
    text = advice(capacities(frame=400, fast=fast), detector_seconds=0.0012)
    assert words in text and "1.2 ms" in text and "--mode frame" in text


@pytest.mark.parametrize("rates", [{"frame": 2, "fast": 18}, {"frame": 9}, {"frame": 9, "accurate": 7}])
def test_and_nowhere_else_even_if_no_mode_holds_a_camera(rates):
    assert advice(capacities(**rates), detector_seconds=0.4) is None


def test_cameras_run_whole_intervals_and_loop_a_short_video(small_bundle, tmp_path):
    class Counting(Stopwatch):
        key_frames = 0

        def run(self, graph, **inputs):
            self.key_frames += len(inputs["image"]) if graph == "detector" else 0
            return super().run(graph, **inputs)

    pipeline = keyhop.Pipeline(bundle=small_bundle.folder, backend="cpu")
    pipeline.backend = Counting(pipeline.backend)
    rate = concurrent_rate(pipeline, [encode(tmp_path / "pan.mp4", pan(4))], Variant(interval=4), seconds=0)
    # Each has one interval to warm up, and one that is timed.
    assert rate > 0 and pipeline.backend.key_frames == 2 * stream_count(pipeline.device)
