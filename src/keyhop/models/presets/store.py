"""Making, saving and loading a preset. A model folder holds its settings and its state dict."""

import os
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present

from keyhop.errors import KeyhopError, first_line
from keyhop.files import replacing
from keyhop.models.initial import seeded
from keyhop.models.presets.faster_rcnn import AggregatingFasterRCNN
from keyhop.models.presets.rfcn import MemoryRFCN
from keyhop.models.presets.two_stage import TwoStage
from keyhop.preset_config import CONFIG_NAME, WEIGHTS_NAME, PresetConfig, read_preset

PathLike = str | os.PathLike[str]


def build_preset(config: PresetConfig, *, pretrained_backbone: bool) -> TwoStage:
    """Untrained, but for a backbone that may have timm's ImageNet weights."""
    kind = MemoryRFCN if config.architecture == "mmnet" else AggregatingFasterRCNN
    return kind(config, pretrained_backbone)


def seeded_preset(config: PresetConfig, seed: int = 0) -> TwoStage:
    """Random weights, for timing and checks. Its detections mean nothing."""
    with seeded(seed):
        return build_preset(config, pretrained_backbone=False).eval()


def preset_files(network: TwoStage) -> dict[str, bytes]:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}
    return {WEIGHTS_NAME: save(tensors), CONFIG_NAME: network.config.to_json().encode()}


def save_preset(network: TwoStage, folder: PathLike) -> None:
    """Other files in the folder are left alone."""
    for name, content in preset_files(network).items():
        with replacing(Path(folder) / name) as draft:
            draft.write_bytes(content)


def load_preset(folder: PathLike) -> TwoStage:
    return load_weights(seeded_preset(read_preset(Path(folder))), Path(folder) / WEIGHTS_NAME)


def load_weights(network: TwoStage, weights: PathLike) -> TwoStage:
    """Load a state dict from a safetensors file, all of it or none."""
    try:
        state = load_file(weights)
    except (OSError, SafetensorError) as error:
        raise KeyhopError(
            f"{weights} cannot be read as safetensors ({first_line(error)}). "
            "Save the state dict with safetensors.torch.save_file."
        ) from error
    # What DistributedDataParallel and torch.compile put before every name.
    for prefix in ("module.", "_orig_mod.", "module."):
        consume_prefix_in_state_dict_if_present(state, prefix)
    wanted = network.state_dict()
    problems = [
        *(f"it lacks {name}" for name in wanted if name not in state),
        *(f"{name} is not a part of it" for name in state if name not in wanted),
        *(
            f"{name} is {list(state[name].shape)}, not {list(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in state and state[name].shape != tensor.shape
        ),
    ]
    if problems:
        config = network.config
        raise KeyhopError(
            f"{weights} does not fit {config.architecture} on {config.backbone}: {problems[0]} "
            f"({len(problems)} in all). Use the {CONFIG_NAME} of its training, or rename its tensors."
        )
    if spoiled := next((name for name, tensor in state.items() if not tensor.isfinite().all()), None):
        raise KeyhopError(f"{weights}: {spoiled} holds NaN or infinity. Use an earlier checkpoint.")
    network.load_state_dict(state)
    return network
