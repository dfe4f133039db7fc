"""The PyTorch backend on seeded random weights: against its own FP32 on the CPU, and the modes' speeds."""

import tempfile
import time

import numpy as np
import torch
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

from keyhop.backends.batched import Batched
from keyhop.backends.pytorch import TorchBackend
from keyhop.export.reference import TOLERANCES, first_excess, reference_inputs, replay, strays
from keyhop.layout import Layout
from keyhop.layout.sampling import Sampling
from keyhop.models.detr import load_detr
from keyhop.models.mmnet import untrained_mmnet
from keyhop.models.sources import detector_source, example_inputs, temporal_sources
from keyhop.models.tsfa import untrained_tsfa
from keyhop.models.tsfa_graphs import accurate_sources
from keyhop.options import DEFAULT_REACH
from keyhop.video.geometry import Size

SIZES = [Size(800, 448), Size(640, 480)]
SLOTS = [4, 8]
LAYOUT = Layout(SLOTS, sampling=Sampling(DEFAULT_REACH, 1, (), (1,)))
BUFFERED = ("features", "queries", "earlier", "later", "proposal")
STREAMS = 16
KEY_SHARES = {"fast": 0.072, "fast --no-lookahead": 0.094}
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


def random_tsfa(detr):
    network = untrained_tsfa(detr.identity, detr.channels, DEFAULT_REACH, 0)
    # Untrained, its offsets and votes are all zero, which would hide their faults.
    for parameter in network.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.01)
    return network


def random_sources(**smaller):
    """The detector goes through a folder, so that it is set up as a user's is."""
    with tempfile.TemporaryDirectory() as folder:
        random_detr(**smaller).save_pretrained(folder)
        detr = load_detr(folder)
    network = untrained_mmnet(0)
    # An untrained head outputs nothing but its bias.
    torch.nn.init.normal_(network.head.output.weight, std=0.02)
    return [detector_source(detr), *temporal_sources(network), *accurate_sources(detr, random_tsfa(detr))]


def check_backend(place, sizes=SIZES, **smaller):
    sources, reference = random_sources(**smaller), reference_inputs()
    for size in sizes:
        reference |= replay(TorchBackend(sources), LAYOUT, size, reference)
    results = {}
    for precision in ("fp32", "fp16"):
        # The first size comes again, as a captured graph must outlive work at other sizes.
        backend = Batched(TorchBackend(sources, place, precision), 2)
        results[precision] = strays(backend, LAYOUT, [*sizes, sizes[0]], reference)
        excess = first_excess(results[precision], TOLERANCES[precision])
        assert not excess, f"{precision}: {excess}"
    return results


def time_accurate(backend, sources, size=SIZES[0], streams=STREAMS, repeats=50):
    """Each graph's time for a batch, with the buffer on the device, and their sum over the detector's."""
    stages = {}
    for source in (each for each in sources if each.name in ("detector", "stride", "fuse", "relate")):
        inputs = source.example_inputs(size, batch=streams, slots=SLOTS[0])
        held = {
            name: backend.upload(each.numpy()) if name.startswith(BUFFERED) else each.numpy()
            for name, each in inputs.items()
        }

        def work(source=source, held=held):
            outputs = backend.run(source.name, **held)
            fetched = [name for name in outputs if name not in BUFFERED and source.name != "fuse"]
            return [outputs[name] for name in fetched]

        stages[source.name] = 1000 * _seconds(backend, work, repeats)
    return {"batch_ms": stages, "cost": sum(stages.values()) / stages["detector"]}


def _seconds(backend, work, repeats):
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        for result in work():
            backend.fetch(result)
        backend.wait()
        times.append(time.perf_counter() - started)
    return float(np.median(times[1:]))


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
        outputs = backend.run("detector", **picture)
        return [outputs[name] for name in ("boxes", "scores", "labels")]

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

    stages = {work.__name__: _seconds(backend, work, repeats) for work in (detect, start, step)}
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
