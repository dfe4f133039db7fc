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


def time_modes(backend, size=SIZES[0], streams=STREAMS, repeats=30):
    """Frames a second over all streams. Uploads and fetches count. Decoding and motion do not."""
    # What the runtime sends on each call. The rest is already on the device.
    sent = {"image", "glance", "coverage", "field", "residual", "proposals", "expected"}
    fetched = {"boxes", "scores", "labels", "novelty", "presence", "error"}

    def seconds(graph):
        arrays = {
            name: each.numpy()
            for name, each in example_inputs(graph, size, batch=streams, slots=SLOTS[-1]).items()
        }
        inputs = {name: array if name in sent else backend.upload(array) for name, array in arrays.items()}
        times = []
        for _ in range(repeats + 1):
            started = time.perf_counter()
            outputs = backend.run(graph, **inputs)
            for name in fetched & outputs.keys():
                backend.fetch(outputs[name])
            backend.wait()
            times.append(time.perf_counter() - started)
        return float(np.median(times[1:]))

    detector, start = seconds("detector"), seconds("remember") + seconds("describe")
    step = seconds("advance") + seconds("refine")
    costs = {"frame": detector}
    for (mode, share), passes in zip(KEY_SHARES.items(), (2, 1), strict=True):
        costs[mode] = share * (detector + passes * start) + (1 + (passes - 1) * (1 - share)) * step
    return {
        mode: {"frames_per_second": streams / cost, "speedup": detector / cost}
        for mode, cost in costs.items()
    }
