"""Run beside a lean TensorRT: load the library into its real registry, and print each plugin's fields."""

import ctypes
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


def created(creator, fields, phase):
    arrays = {key: np.array([value], TYPES[type(value)][0]) for key, value in fields.items()}
    given = [tensorrt.PluginField(key, arrays[key], TYPES[type(value)][1]) for key, value in fields.items()]
    return creator.create_plugin(creator.name, tensorrt.PluginFieldCollection(given), phase)


def serialized(creator, plugin):
    """The bindings cannot ask a C++ plugin for its fields, so the harness does."""
    # pybind11 keeps an object's C++ pointer just after Python's own header.
    pointer = ctypes.c_void_p.from_address(id(plugin) + object.__basicsize__)
    dtypes = {field_type: dtype for dtype, field_type in TYPES.values()}
    fields = {}
    for index, field in enumerate(creator.field_names):
        value = np.zeros(1, dtypes[field.type])
        name = harness.serializedField(pointer, index, value.ctypes).decode()
        fields[name] = value.item()
    return fields


harness = ctypes.CDLL(sys.argv[2])
harness.serializedField.restype = ctypes.c_char_p
logger(tensorrt)
load_plugins(tensorrt, Path(sys.argv[1]))
returned = json.loads(sys.argv[3])
for name in returned:
    creator = tensorrt.get_plugin_registry().get_creator(name, str(VERSION), NAMESPACE)
    for phase in (tensorrt.TensorRTPhase.BUILD, tensorrt.TensorRTPhase.RUNTIME):
        returned[name] = serialized(creator, created(creator, returned[name], phase))
print(json.dumps({"version": tensorrt.__version__, "fields": returned}))
