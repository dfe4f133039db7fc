"""A `tensorrt` module whose engines are ONNX graphs, run by ONNX Runtime on the simulated driver's memory.

Each call is first checked against the signatures of the real bindings, versions 10 and 11.
"""

import ast
import ctypes
import functools
import inspect
import json

import numpy as np
import onnx

from gpu_tools import run_beside
from keyhop.backends.onnx_runtime import open_session

__version__ = "10.3.0"

_LIST_THE_REAL_API = """
import json, tensorrt_lean as trt
classes = {name: each for name, each in vars(trt).items() if isinstance(each, type)}
api = {f"{name}.{key}": str(member.__doc__)
       for name, cls in classes.items() for key, member in vars(cls).items()}
print(json.dumps({**api, **{name: None for name in dir(trt)}}))
"""
_PLAIN_TYPES = {
    "str": str,
    "int": int,
    "SupportsInt": int,
    "Buffer": bytes,
    "buffer": bytes,
    "list": tuple,
    "tuple": tuple,
}


@functools.cache
def real_apis():
    return [json.loads(run_beside(tool, "-c", _LIST_THE_REAL_API)) for tool in ("lean10", "lean11")]


def _accepts(docstring, name, arguments):
    """Whether one of the overloads that pybind11 lists takes these."""
    lines = (line.strip().lstrip("0123456789. ") for line in docstring.splitlines())
    for line in (line for line in lines if line.startswith(f"{name}(self")):
        text = line[: line.rindex(" -> ")].replace("<", '"').replace(">", '"').replace("::", ".")
        signature = ast.parse(f"def {text}: ...").body[0].args
        parameters = signature.args[1:]
        kinds = (_PLAIN_TYPES.get(ast.unparse(each.annotation).split(".")[-1], object) for each in parameters)
        if len(parameters) - len(signature.defaults) <= len(arguments) <= len(parameters) and all(
            map(isinstance, arguments, kinds)
        ):
            return True
    return False


def as_in_the_real_bindings(cls):
    def checked(name, method):
        def call(self, *arguments):
            for api in real_apis():
                assert _accepts(api[f"{cls.__name__}.{name}"], name, arguments), (name, arguments)
            return method(self, *arguments)

        return call

    for name, member in list(vars(cls).items()):
        if not name.startswith("_"):
            assert all(f"{cls.__name__}.{name}" in api for api in real_apis()), name
            if inspect.isfunction(member):
                setattr(cls, name, checked(name, member))
    return cls


def serialize(model, ranges):
    """What the simulated builder makes."""
    model.doc_string = json.dumps(ranges)
    return model.SerializeToString()


@as_in_the_real_bindings
class ILogger:
    ERROR = 1


@as_in_the_real_bindings
class ExecutionContextAllocationStrategy:
    USER_MANAGED = 2


@as_in_the_real_bindings
class IPluginRegistry:
    def load_library(self, path):
        return ctypes.CDLL(path)

    def get_creator(self, name, version, namespace):
        return object()


@as_in_the_real_bindings
class Runtime:
    def __init__(self, logger):
        assert isinstance(logger, ILogger)

    def deserialize_cuda_engine(self, serialized):
        return ICudaEngine(serialized)


@as_in_the_real_bindings
class ICudaEngine:
    device_memory_size_v2 = 1000
    num_io_tensors = num_optimization_profiles = 0

    def __init__(self, serialized):
        model = onnx.load_from_string(serialized)
        self._ranges = json.loads(model.doc_string)
        self._session = open_session(serialized, cuda=False, all_cores=True)
        self._types = {
            each.name: each.type.tensor_type.elem_type for each in (*model.graph.input, *model.graph.output)
        }
        self.num_io_tensors, self.num_optimization_profiles = len(self._types), len(self._ranges)

    def get_tensor_name(self, index):
        return list(self._types)[index]

    def get_tensor_dtype(self, name):
        return self._types[name]

    def get_tensor_profile_shape(self, name, profile):
        return self._ranges[profile][name]

    def create_execution_context(self, strategy):
        return IExecutionContext(self)


@as_in_the_real_bindings
class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._shapes, self._addresses = engine, {}, {}
        self._profile, self._has_memory, self._runs = 0, False, 0
        self._callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: self._compute())

    def set_optimization_profile_async(self, profile, stream):
        self._profile = profile
        return True

    def set_input_shape(self, name, shape):
        assert not self._runs, "A captured context's shapes must not change."
        least, _, most = self._engine._ranges[self._profile][name]
        self._shapes[name] = shape
        return bool(np.less_equal(least, shape).all() and np.less_equal(shape, most).all())

    def set_device_memory(self, address, size):
        self._has_memory = size >= self._engine.device_memory_size_v2

    def get_tensor_shape(self, name):
        if name not in self._shapes:
            zeros = {
                each: np.zeros(shape, nptype(self._engine._types[each]))
                for each, shape in self._shapes.items()
            }
            self._shapes |= {each: values.shape for each, values in self._run(zeros).items()}
        return self._shapes[name]

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return True

    def execute_async_v3(self, stream):
        assert self._has_memory and self._addresses.keys() == self._engine._types.keys()
        self._runs += 1
        return not ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(ctypes.c_void_p(stream), self._callback, None)

    def _compute(self):
        for name, values in self._run({name: self._view(name) for name in self._engine._ranges[0]}).items():
            self._view(name)[...] = values

    def _run(self, inputs):
        names = [each.name for each in self._engine._session.get_outputs()]
        return dict(zip(names, self._engine._session.run(names, inputs), strict=True))

    def _view(self, name):
        element = np.ctypeslib.as_ctypes_type(nptype(self._engine._types[name]))
        return np.ctypeslib.as_array(
            ctypes.cast(self._addresses[name], ctypes.POINTER(element)), self._shapes[name]
        )


nptype = onnx.helper.tensor_dtype_to_np_dtype
get_plugin_registry = IPluginRegistry
assert all({"nptype", "get_plugin_registry"} <= api.keys() for api in real_apis())
