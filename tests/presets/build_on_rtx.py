"""Run beside TensorRT-RTX: put every graph of some bundles through the real builder."""

import json
import sys
from pathlib import Path

import tensorrt_rtx

from keyhop.bundle import Bundle
from keyhop.export.build_profiles import BuildProfile
from keyhop.export.engine import EngineBuilder
from keyhop.export.install import tensorrt_model

profile = BuildProfile(batches=[2], optimization_level=0)
builder = EngineBuilder(tensorrt_rtx, profile, plugins=False)
sizes = {}
for folder, precision in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
    bundle = Bundle.open(Path(folder))
    for graph in bundle.manifest.graphs:
        model, ranges = tensorrt_model(bundle, graph, precision), profile.shape_ranges(bundle, graph)
        name = f"{bundle.manifest.architecture} {graph} {precision}"
        sizes[name] = len(builder.engine_from_onnx(graph, model, ranges))
print(json.dumps(sizes))
