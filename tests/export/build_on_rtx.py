"""Run beside TensorRT-RTX: put a bundle's graphs, and a deformable convolution, through the real builder."""

import json
import sys
from pathlib import Path

import onnx
import tensorrt_rtx

from keyhop import KeyhopError
from keyhop.bundle import Bundle
from keyhop.export.build_profiles import named_profile
from keyhop.export.engine import EngineBuilder
from keyhop.export.install import tensorrt_model
from keyhop.graph_edits.half import lower_to_half

bundle, deform_path = Bundle.open(Path(sys.argv[1])), sys.argv[2]
profile = named_profile("orin")
builder = EngineBuilder(tensorrt_rtx, profile, b"a spoiled timing cache", plugins=False)
sizes = {}
for precision in ("fp32", "fp16", "int8"):
    for graph in bundle.manifest.graphs:
        model, ranges = tensorrt_model(bundle, graph, precision), profile.shape_ranges(bundle, graph)
        sizes[f"{graph} {precision}"] = len(builder.engine_from_onnx(graph, model, ranges))

deform = onnx.load(deform_path)
ranges = [
    {
        name: [(1, channels, 15, 20), (2, channels, 30, 40), (6, channels, 38, 63)]
        for name, channels in (("input0", 256), ("input1", 18))
    }
]
sizes["deform fp32"] = len(builder.engine_from_onnx("deform", deform, ranges))
lower_to_half(deform, [])
sizes["deform fp16"] = len(builder.engine_from_onnx("deform", deform, ranges))

try:
    EngineBuilder(tensorrt_rtx, profile).engine_from_onnx("deform", deform, ranges)
except KeyhopError as error:
    print(json.dumps({"sizes": sizes, "without the plugin": str(error)}))
