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
# Each batch size takes as long again, so only the light graphs get both, in FP16.
one_batch = profile.model_copy(update={"batches": profile.batches[-1:]})
builder = EngineBuilder(tensorrt_rtx, profile, b"a spoiled timing cache", plugins=False)
sizes, by_content = {}, {}
for precision in ("fp32", "fp16", "int8"):
    for graph in bundle.manifest.graphs:
        gets_both = precision == "fp16" and graph not in bundle.manifest.heavy_graphs
        ranges = (profile if gets_both else one_batch).shape_ranges(bundle, graph)
        model = tensorrt_model(bundle, graph, precision)
        # INT8 leaves some graphs as they are in FP16.
        if (key := hash(model.SerializeToString())) not in by_content:
            by_content[key] = len(builder.engine_from_onnx(graph, model, ranges))
        sizes[f"{graph} {precision}"] = by_content[key]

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
