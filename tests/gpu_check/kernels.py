"""Each plugin against PyTorch: for its results, under graph capture, and for speed."""

import statistics
from functools import partial
from importlib.util import find_spec

import torch
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile

from gpu_check.cases import TOLERANCES, awkward_cases, deform_case, warp_case
from keyhop.operator_names import WARP

LAUNCHES = 20
DEFORM_SHAPES = [
    *[(6, 256, 15, 20), (6, 256, 14, 25)],  # Accurate mode.
    *[(2, 1024, 38, 63), (2, 2048, 38, 63)],  # The paper's preset.
    *[(1, 256, 15, 20), (1, 1024, 30, 40), (1, 2048, 38, 63)],
]


def keyhop_cases(dtype):
    """The memory at 800x448, for one stream and for 16, and DeformAlign's shapes."""
    for batch in (1, 16):
        yield warp_case((batch, 16, 28, 50), dtype, "cuda")
    for shape in DEFORM_SHAPES:
        yield deform_case(shape, shape[1], dtype, "cuda")


def check_awkward(harness):
    for name, case, channels_last in awkward_cases("cuda"):
        case.check(case.bind(harness, channels_last)())
        print("  right:", name)


def check_captured(harness):
    """A captured launch must read its inputs when it is replayed, not when it was recorded."""
    for case in (case for dtype in TOLERANCES for case in keyhop_cases(dtype)):
        call = case.bind(harness, channels_last=True)
        graph, _ = _captured(call, 1)
        case.inputs = [tensor.neg_() for tensor in call.inputs]
        graph.replay()
        case.check(call.outputs)
        replayed = [output.clone() for output in call.outputs]
        assert all(map(torch.equal, call(), replayed)), "Two runs differ."
        print("  right when replayed:", _name(case))


def time_kernels(harness):
    rows = []
    for case in keyhop_cases(torch.float16):
        ours = _replay_microseconds(case.bind(harness, channels_last=True))
        theirs, name = min(_time_peer(name, call) for name, call in _peers(case))
        rows.append(
            {
                "kernel": _name(case),
                "plugin_us": ours,
                "pytorch": name,
                "pytorch_us": theirs,
                "speedup": theirs / ours,
            }
        )
    return rows


def _peers(case):
    """PyTorch's best ways to do the same, all in FP16 and in both layouts."""
    for layout in (torch.contiguous_format, torch.channels_last):
        inputs = [
            each.half().contiguous(memory_format=layout) if each.ndim == 4 else each for each in case.inputs
        ]
        if case.plugin == WARP:
            # At its best: the states already joined, and the plain grid kept from frame to frame.
            states, motion = torch.cat(inputs[:2], dim=1), inputs[2].permute(0, 2, 3, 1)
            identity = torch.eye(2, 3).to(states).expand(len(states), -1, -1)
            grid = functional.affine_grid(identity, states.shape, align_corners=False)
            scale = (2 * case.fields["motion_scale"] / torch.tensor(states.shape[:1:-1])).to(states)
            yield "grid_sample", partial(_warp, states, motion, grid, scale)
        else:
            yield "grid_sample and conv2d", partial(case.definition, *inputs, **case.fields)
            if find_spec("torchvision"):
                from torchvision.ops import deform_conv2d

                yield "torchvision", partial(deform_conv2d, *inputs, **case.fields)


def _warp(states, motion, grid, scale):
    return functional.grid_sample(states, torch.addcmul(grid, motion, scale), align_corners=False)


def _captured(call, launches):
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(launches):
            result = call()
    return graph, result


def _time_peer(name, call):
    if _survives_capture(call):
        return _replay_microseconds(call), name
    return _kernel_microseconds(call), f"{name}, its kernels alone"


def _survives_capture(call):
    """torchvision samples on the default stream, so a graph holds only its product, and replays wrongly."""
    graph, replayed = _captured(call, 1)
    torch.cuda.synchronize()
    call.args[0].neg_()
    graph.replay()
    return torch.allclose(replayed, call(), atol=0.02)


def _kernel_microseconds(call):
    """Charges nothing for launches or the gaps between kernels, which even a graph has."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiled:
        for _ in range(LAUNCHES):
            call()
        torch.cuda.synchronize()
    total = sum(event.self_device_time_total for event in profiled.key_averages())
    assert total, "PyTorch's profiler sees no kernels on this GPU."
    return total / LAUNCHES


def _replay_microseconds(call):
    """Inside a CUDA graph, so that neither side is charged for Python."""
    (graph, _), times = _captured(call, LAUNCHES), []
    for _ in range(9):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end) / LAUNCHES)
    return statistics.median(times)


def _name(case):
    return f"{case.plugin} {tuple(case.inputs[0].shape)} {case.inputs[0].dtype}"
