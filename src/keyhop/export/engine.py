"""From one ONNX graph to one serialized TensorRT engine. CI runs this very code on TensorRT-RTX."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx.inliner

from keyhop.backends.tensorrt.machine import failure, logger
from keyhop.errors import KeyhopError
from keyhop.export.build_profiles import BuildProfile, ShapeRange
from keyhop.export.functions import plugin_nodes


class EngineBuilder:
    def __init__(
        self, tensorrt: Any, profile: BuildProfile, timings: bytes = b"", *, plugins: bool = True
    ) -> None:
        """`timings` is an earlier `self.timings`. Without `plugins`, our operators' bodies are built."""
        self._tensorrt = tensorrt
        self._profile = profile
        self._plugins = plugins
        self._builder = tensorrt.Builder(logger(tensorrt))
        self.timings = timings

    def engine_from_onnx(
        self, name: str, model: onnx.ModelProto, ranges: Sequence[Mapping[str, ShapeRange]]
    ) -> bytes:
        """Each of `ranges` becomes an optimization profile."""
        tensorrt = self._tensorrt
        network = self._builder.create_network(
            1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        )
        # The parser owns the weights, so it has to outlive the build.
        parser = tensorrt.OnnxParser(network, logger(tensorrt))
        if self._plugins:
            # With no body to fall back on, every version of the parser takes the plugin or fails.
            del model.functions[:]
        elif model.functions:
            model = onnx.inliner.inline_local_functions(model)
        if not parser.parse(model.SerializeToString()):
            # The log begins with a dump of the node. The parser's own list has the cause.
            logger(tensorrt).errors[:] = [parser.get_error(n).desc() for n in range(parser.num_errors)][:3]
            raise failure(tensorrt, f"parse the {name} graph", "Run keyhop doctor.")
        taken = sum(layer.type == tensorrt.LayerType.PLUGIN_V3 for layer in network)
        if taken != (wanted := len(plugin_nodes(model))):
            raise KeyhopError(
                f"TensorRT used {taken} plugins in the {name} graph, not {wanted}. Run keyhop doctor."
            )

        config = self._configure(ranges)
        cache = config.create_timing_cache(self.timings)
        if cache is None or not config.set_timing_cache(cache, ignore_mismatch=False):
            cache = config.create_timing_cache(b"")  # A spoiled cache only costs time.
            config.set_timing_cache(cache, ignore_mismatch=False)
        logger(tensorrt).errors.clear()  # What TensorRT got over earlier must not be given as the cause.
        engine = self._builder.build_serialized_network(network, config)
        if engine is None:
            raise failure(tensorrt, f"build the {name} engine", "Free the GPU's memory, or lower --batch.")
        self.timings = bytes(cache.serialize())
        return bytes(engine)

    def _configure(self, ranges: Sequence[Mapping[str, ShapeRange]]) -> Any:
        config = self._builder.create_builder_config()
        # TF32 is on by default, and would undo the FP32 that the graph keeps on purpose.
        config.clear_flag(self._tensorrt.BuilderFlag.TF32)
        config.set_memory_pool_limit(
            self._tensorrt.MemoryPoolType.WORKSPACE, self._profile.workspace_megabytes << 20
        )
        config.builder_optimization_level = self._profile.optimization_level
        for inputs in ranges:
            profile = self._builder.create_optimization_profile()
            for name, (least, usual, most) in inputs.items():
                profile.set_shape(name, least, usual, most)
            config.add_optimization_profile(profile)
        return config
