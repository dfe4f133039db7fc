"""Run beside a lean TensorRT: load the library into its real registry, and print each plugin's fields."""

import json
import sys
from pathlib import Path

import numpy as np
import tensorrt_lean as tensorrt

from keyhop.backends.tensorrt.machine import load_plugins, logger
from keyhop.operator_names import NAMESPACE, VERSION

TYPES = {
    float: (np.float32, tensorrt.PluginFieldType.FLOAT32),
    int: (np.int32, tensorrt.PluginFieldType.INT32),
}

logger(tensorrt)
load_plugins(tensorrt, Path(sys.argv[1]))
returned = {}
for name, fields in json.loads(sys.argv[2]).items():
    creator = tensorrt.get_plugin_registry().get_creator(name, str(VERSION), NAMESPACE)
    assert [field.name for field in creator.field_names] == list(fields)
    arrays = {key: np.array([value], TYPES[type(value)][0]) for key, value in fields.items()}
    given = [tensorrt.PluginField(key, arrays[key], TYPES[type(value)][1]) for key, value in fields.items()]
    collection, plugins = tensorrt.PluginFieldCollection(given), []
    for phase in (tensorrt.TensorRTPhase.BUILD, tensorrt.TensorRTPhase.RUNTIME):
        plugins.append(creator.create_plugin(name, collection, phase))
        collection = tensorrt.IPluginV3OneRuntime.get_fields_to_serialize(plugins[-1])
    returned[name] = {field.name: field.data.item() for field in collection}
print(json.dumps({"version": tensorrt.__version__, "fields": returned}))
