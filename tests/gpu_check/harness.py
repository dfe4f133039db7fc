"""Calls the real plugin classes on PyTorch's tensors, through harness.cpp."""

import ctypes
from ctypes import c_char_p, c_float, c_int32, c_int64, c_void_p

import torch

# The values of TensorRT's DataType, TensorFormat and PluginFieldType.
DATA_TYPES = {torch.float32: 0, torch.float16: 1}
LINEAR = 0
CHANNELS_LAST = {torch.float32: 8, torch.float16: 2}
FIELD_TYPES = {c_float: 1, c_int32: 5, c_int64: 10}


class Field(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("data", c_void_p), ("type", c_int32), ("length", c_int32))


class Description(ctypes.Structure):
    _fields_ = (
        ("rank", c_int32),
        ("sides", c_int64 * 8),
        ("type", c_int32),
        ("format", c_int32),
        ("scale", c_float),
    )


class Refused(Exception):
    pass


class Harness:
    def __init__(self, harness, plugins):
        self.plugins = str(plugins).encode()
        self.library = ctypes.CDLL(str(harness))
        self.library.createPlugin.restype = c_void_p
        self.library.preparePlugin.restype = c_int64

    def bind(self, name, fields, inputs, last=(), integer=c_int32):
        """A plugin that is ready to run on `inputs`, of which the positions `last` go channels-last."""
        values = {
            key: (c_float if isinstance(each, float) else integer)(each) for key, each in fields.items()
        }
        table = (Field * len(values))(
            *(
                Field(key.encode(), ctypes.addressof(each), FIELD_TYPES[type(each)], 1)
                for key, each in values.items()
            )
        )
        plugin = self.library.createPlugin(self.plugins, name.encode(), table, len(table))
        if not plugin:
            raise Refused(f"{name} refuses {fields}")
        return Call(self.library, c_void_p(plugin), inputs, last)


class Call:
    def __init__(self, library, plugin, inputs, last):
        self._library, self._plugin = library, plugin
        first, count = inputs[0], len(inputs)
        self.inputs = [_laid_out(tensor, position in last) for position, tensor in enumerate(inputs)]
        self._descriptions = (Description * (count + library.countOutputs(plugin)))()
        for position, tensor in enumerate(inputs):
            layout = CHANNELS_LAST[tensor.dtype] if position in last else LINEAR
            self._descriptions[position] = (
                tensor.ndim,
                tuple(tensor.shape),
                DATA_TYPES[tensor.dtype],
                layout,
                1,
            )
        size = library.preparePlugin(plugin, self._descriptions, count)
        if size < 0:
            raise Refused("The plugin refuses these tensors")
        # NaN everywhere, so that what is never written, or read too soon, shows.
        self.workspace = torch.full([size // 4], torch.nan, device=first.device)
        self.outputs = [
            _laid_out(first.new_full(each.sides[: each.rank], torch.nan), 0 in last)
            for each in self._descriptions[count:]
        ]
        self._data = (c_void_p * len(self._descriptions))(
            *(each.data_ptr() for each in self.inputs + self.outputs)
        )

    def __call__(self):
        stream = torch.cuda.current_stream().cuda_stream if self.workspace.is_cuda else None
        places = c_void_p(self.workspace.data_ptr()), c_void_p(stream)
        if self._library.enqueuePlugin(
            self._plugin, self._descriptions, len(self.inputs), self._data, *places
        ):
            raise RuntimeError("enqueue failed")
        return self.outputs

    def __del__(self):
        self._library.destroyPlugin(self._plugin)


def _laid_out(tensor, last):
    return tensor.contiguous(memory_format=torch.channels_last if last else torch.contiguous_format)
