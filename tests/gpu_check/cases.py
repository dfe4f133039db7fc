"""Seeded inputs for each plugin, and the answer that its definition in PyTorch gives."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from keyhop.models.operators import deform_conv, warp_states
from keyhop.operator_names import DEFORM_CONV, WARP

WILD_OFFSETS = [torch.nan, torch.inf, -torch.inf, 3e38, -3e9, 2.0**31, -1.0, -0.999, 0.0]
TOLERANCES = {torch.float32: 1e-3, torch.float16: 4e-3}


@dataclass
class Case:
    plugin: str
    definition: Callable
    fields: dict
    inputs: list
    maps: tuple
    """The inputs that may be channels-last."""

    def bind(self, harness, channels_last):
        return harness.bind(self.plugin, self.fields, self.inputs, self.maps if channels_last else ())

    def expected(self):
        outputs = self.definition(*(each.float() for each in self.inputs), **self.fields)
        return [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)

    def check(self, outputs):
        tolerance = TOLERANCES[self.inputs[0].dtype]
        for actual, expected in zip(outputs, self.expected(), strict=True):
            assert actual.dtype == self.inputs[0].dtype
            torch.testing.assert_close(actual.float(), expected, atol=tolerance, rtol=tolerance)


def warp_case(shape, dtype, device="cpu", *, wild=False, seed=0):
    random = torch.Generator(device).manual_seed(seed)
    states = [torch.randn(shape, generator=random, device=device).to(dtype) for _ in range(2)]
    motion = 8 * _offsets(random, (shape[0], 2, *shape[2:]), wild)
    return Case(WARP, warp_states, {"motion_scale": 1 / 8}, [*states, motion], (0, 1))


def deform_case(
    shape, filters, dtype, device="cpu", *, kernel=(3, 3), stride=1, padding=1, dilation=1, wild=False, seed=0
):
    random = torch.Generator(device).manual_seed(seed)
    features, weight, bias = (
        torch.randn(each, generator=random, device=device)
        for each in (shape, (filters, shape[1], *kernel), [filters])
    )
    weight /= weight[0].numel() ** 0.5
    sides = [
        (side + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
        for side, taps in zip(shape[2:], kernel, strict=True)
    ]
    offsets = _offsets(random, (shape[0], 2 * kernel[0] * kernel[1], *sides), wild)
    fields = {"stride": stride, "padding": padding, "dilation": dilation}
    return Case(
        DEFORM_CONV,
        deform_conv,
        fields,
        [features.to(dtype), offsets, weight.to(dtype), bias.to(dtype)],
        (0, 2),
    )


def awkward_cases(device):
    """Small cases with wild offsets that reach every branch, as (name, case, channels_last)."""
    for dtype in TOLERANCES:
        for last, channels in ((True, 40), (False, 11)):
            cases = {
                "warp": warp_case((3, channels, 7, 9), dtype, device, wild=True),
                "ragged tiles": deform_case((2, channels, 9, 8), 24, dtype, device, wild=True),
                "many channels": deform_case((1, channels + 128, 3, 4), 8, dtype, device),
                "many taps": deform_case(
                    (1, channels, 5, 4), 8 if last else 5, dtype, device, kernel=(4, 5), padding=2
                ),
                "many filters": deform_case(
                    (1, channels, 4, 3), 264, dtype, device, kernel=(1, 1), padding=0
                ),
                "strided": deform_case(
                    (1, channels, 9, 8), 8, dtype, device, kernel=(2, 3), stride=2, dilation=2
                ),
            }
            for name, case in cases.items():
                yield f"{name}, {dtype}, channels {'last' if last else 'first'}", case, last


def _offsets(random, shape, wild):
    offsets = 1.5 * torch.randn(shape, generator=random, device=random.device)
    if wild:
        chosen = torch.randint(8 * len(WILD_OFFSETS), shape, generator=random, device=random.device)
        for index, value in enumerate(WILD_OFFSETS):
            offsets[chosen == index] = value
    return offsets
