"""The PyTorch backend on seeded random weights: against its own FP32 on the CPU, and the modes' speeds."""

import time

import numpy as np
import torch
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

from keyhop.backends.batched import Batched
from keyhop.backends.pytorch import TorchBackend
from keyhop.export.reference import TOLERANCES, first_excess, reference_inputs, replay, strays
from keyhop.layout import Layout
from keyhop.models.detr import Detr
from keyhop.models.mmnet import untrained_mmnet
from keyhop.models.sources import detector_source, example_inputs, temporal_sources
from keyhop.video.geometry import Size

SIZES = [Size(800, 448), Size(640, 480)]
SLOTS = [4, 8]
STREAMS = 16
KEY_SHARES = {"fast": 0.106, "fast --no-lookahead": 0.115}
"""As measured on the labelled clips, in docs/figures.md."""


def random_detr(**smaller):
    """DETR-R50's architecture. Residual branches start small, or random activations would overflow FP16."""
    torch.manual_seed(0)
    network = DetrForObjectDetection(
        DetrConfig(**{"backbone_config": ResNetConfig(), "num_labels": 91, **smaller})
    )
    with torch.no_grad():
        for name, scale in network.named_buffers():
            if name.endswith("layer.2.normalization.weight"):
                scale.mul_(0.1)
    return network.eval()


def random_backend(place, precision, **smaller):
    network = untrained_mmnet(0)
    detr = Detr(random_detr(**smaller))
    # An untrained head outputs nothing but its bias.
    torch.nn.init.normal_(network.head.output.weight, std=0.02)
    return TorchBackend([detector_source(detr), *temporal_sources(network)], place, precision)


def check_backend(place, sizes=SIZES, **smaller):
    reference = reference_inputs()
    exact = random_backend("cpu", "fp32", **smaller)
    for size in sizes:
        reference |= replay(exact, Layout(SLOTS), size, reference)
    results = {}
    for precision in ("fp32", "fp16"):
        # The first size comes again, as a captured graph must outlive work at other sizes.
        backend = Batched(random_backend(place, precision, **smaller), 2)
        results[precision] = strays(backend, Layout(SLOTS), [*sizes, sizes[0]], reference)
        excess = first_excess(results[precision], TOLERANCES[precision])
        assert not excess, f"{precision}: {excess}"
    return results


def time_modes(backend, size=SIZES[0], streams=STREAMS, repeats=50):
    """Frames a second over all streams. Uploads and fetches count. Decoding and motion do not.

    The calls are those of `keyhop.runtime`, which steps one stream at a time, with a batch in each.
    """

    def arrays(graph):
        inputs = example_inputs(graph, size, batch=streams, slots=SLOTS[-1])
        return {name: each.numpy() for name, each in inputs.items()}

    picture, key, described, moved, proposed = map(
        arrays, ["detector", "remember", "describe", "advance", "refine"]
    )
    state, fixed = {}, {}

    def detect():
        return backend.run("detector", **picture).values()

    def start():
        outputs = backend.run("remember", **key)
        state.update(cell=outputs["memory"], hidden=outputs["memory"])
        sent = {name: backend.upload(described[name]) for name in ("size", "mask", "boxes")}
        fixed.update(backend.run("describe", atlas=outputs["atlas"], **sent))
        fixed.update(size=sent["size"], mask=sent["mask"], key_boxes=sent["boxes"])
        return []

    def step():
        field = backend.upload(moved["field"])
        now = backend.run("advance", glance=moved["glance"], field=field, residual=moved["residual"], **state)
        sent = {name: proposed[name] for name in ("proposals", "expected")}
        refined = backend.run(
            "refine", atlas=now["atlas"], cell=now["next_cell"], field=field, **sent, **fixed
        )
        return [*refined.values(), now["novelty"]]

    def seconds(work):
        times = []
        for _ in range(repeats + 1):
            started = time.perf_counter()
            for result in work():
                backend.fetch(result)
            backend.wait()
            times.append(time.perf_counter() - started)
        return float(np.median(times[1:]))

    stages = {work.__name__: seconds(work) for work in (detect, start, step)}
    costs = {"frame": stages["detect"]}
    for (mode, share), passes in zip(KEY_SHARES.items(), (2, 1), strict=True):
        on_key_frames = stages["detect"] + passes * stages["start"]
        costs[mode] = share * on_key_frames + (1 + (passes - 1) * (1 - share)) * stages["step"]
    return {
        "batch_ms": {name: 1000 * cost for name, cost in stages.items()},
        **{
            mode: {"frames_per_second": streams / cost, "speedup": costs["frame"] / cost}
            for mode, cost in costs.items()
        },
    }
