"""Bodies in standard operators for our two ONNX nodes, so that one file runs with or without plugins.

They follow `models.operators`, and sample in FP32 whatever the type of the maps.
"""

import onnx
import onnx.parser

from keyhop.bundle import OPSET
from keyhop.operator_names import DEFORM_CONV, NAMESPACE, WARP

# From `maps`, and `x` and `y` [B, h, w] in cells, to `samples` [B, C, h, w].
_SAMPLING = """
    three = Constant <value = float {3}> ()
    two = Constant <value = float {2}> ()
    last_axis = Constant <value = int64[1] {3}> ()
    map_rows = Shape <start = 2, end = 3> (maps)
    map_columns = Shape <start = 3> (maps)
    map_sides = Concat <axis = 0> (map_columns, map_rows)
    extent = Cast <to = 1> (map_sides)
    x_column = Unsqueeze(x, last_axis)
    y_column = Unsqueeze(y, last_axis)
    points = Concat <axis = 3> (x_column, y_column)
    doubled = Mul(points, two)
    centres = Add(doubled, one)
    shares = Div(centres, extent)
    any_grid = Sub(shares, one)
    reach = Abs(any_grid)
    is_near = Less(reach, three)
    grid = Where(is_near, any_grid, three)
    float_maps = Cast <to = 1> (maps)
    float_samples = GridSample(float_maps, grid)
    samples = CastLike(float_samples, maps)
"""
_CONSTANTS = """
    one = Constant <value = float {1}> ()
    first = Constant <value = int64 {0}> ()
    second = Constant <value = int64 {1}> ()
"""


def _counting(name: str, tensor: str, axis: int, trailing_axes: int) -> str:
    """0, 1, 2... along an axis of `tensor`, shaped to broadcast over the axes that follow."""
    return f"""
    {name}_shape = Shape({tensor})
    {name}_axis = Constant <value = int64 {{{axis}}}> ()
    {name}_size = Gather({name}_shape, {name}_axis)
    {name}_steps = Range(first, {name}_size, second)
    {name}_flat = Cast <to = 1> ({name}_steps)
    {name}_view = Constant <value = int64[{trailing_axes + 1}] {{-1{", 1" * trailing_axes}}}> ()
    {name} = Reshape({name}_flat, {name}_view)
    """


def _setting(name: str) -> str:
    return f"""
    whole_{name} = Constant <value_int: int = @{name}> ()
    {name} = Cast <to = 1> (whole_{name})
    """


_BODIES = {
    WARP: f"""
    <motion_scale, plugin_namespace, plugin_version> (cell, hidden, motion) => (next_cell, next_hidden) {{
        {_CONSTANTS} {_counting("rows", "cell", 2, 1)} {_counting("columns", "cell", 3, 0)}
        scale = Constant <value_float: float = @motion_scale> ()
        offsets = Mul(motion, scale)
        dx = Gather <axis = 1> (offsets, first)
        dy = Gather <axis = 1> (offsets, second)
        x = Add(columns, dx)
        y = Add(rows, dy)
        maps = Concat <axis = 1> (cell, hidden)
        {_SAMPLING}
        next_cell, next_hidden = Split <axis = 1, num_outputs = 2> (samples)
    }}""",
    DEFORM_CONV: f"""
    <stride, padding, dilation, plugin_namespace, plugin_version> (maps, offsets, weight, bias) => (result) {{
        {_CONSTANTS} {_setting("stride")} {_setting("padding")} {_setting("dilation")}
        {_counting("rows", "offsets", 2, 1)} {_counting("columns", "offsets", 3, 0)}
        {_counting("tap_rows", "weight", 2, 3)} {_counting("tap_columns", "weight", 3, 2)}
        batch = Shape <end = 1> (offsets)
        sides = Shape <start = 2> (offsets)
        width = Shape <start = 3> (offsets)
        kernel = Shape <start = 2> (weight)
        pair = Constant <value = int64[1] {{2}}> ()
        rest = Constant <value = int64[1] {{-1}}> ()
        by_tap = Concat <axis = 0> (batch, kernel, pair, sides)
        padded = Sub(offsets, padding)
        moves = Reshape(padded, by_tap)
        dy = Gather <axis = 3> (moves, first)
        dx = Gather <axis = 3> (moves, second)
        lefts = Mul(columns, stride)
        tops = Mul(rows, stride)
        rightwards = Mul(tap_columns, dilation)
        downwards = Mul(tap_rows, dilation)
        plain_x = Add(lefts, rightwards)
        plain_y = Add(tops, downwards)
        tap_x = Add(plain_x, dx)
        tap_y = Add(plain_y, dy)
        stacked = Concat <axis = 0> (batch, rest, width)
        x = Reshape(tap_x, stacked)
        y = Reshape(tap_y, stacked)
        {_SAMPLING}
        as_rows = Constant <value = int64[2] {{0, -1}}> ()
        filters = Reshape(weight, as_rows)
        depth = Shape <start = 1> (filters)
        as_columns = Concat <axis = 0> (batch, depth, rest)
        matrix = Reshape(samples, as_columns)
        sums = MatMul(filters, matrix)
        bias_column = Reshape(bias, rows_view)
        biased = Add(sums, bias_column)
        count = Shape <end = 1> (weight)
        as_maps = Concat <axis = 0> (batch, count, sides)
        result = Reshape(biased, as_maps)
    }}""",
}


def attach_bodies(model: onnx.ModelProto) -> None:
    header = f'<domain: "{NAMESPACE}", opset_import: ["" : {OPSET}]>'
    for name in sorted(set(plugin_nodes(model))):
        model.functions.append(onnx.parser.parse_function(f"{header} {name} {_BODIES[name]}"))


def plugin_nodes(model: onnx.ModelProto) -> list[str]:
    """The operator of each node that a plugin should take."""
    return [node.op_type for node in model.graph.node if node.domain == NAMESPACE]
