"""Very small detectors of each transformers family, with seeded weights."""

import torch
import transformers

LABELS = {0: "cat", 1: "dog", 2: "no"}
SIZE = {"height": 96, "width": 128}
HEAD = {"d_model": 16, "num_queries": 6, "decoder_ffn_dim": 16, "decoder_layers": 1, "id2label": LABELS}
HYBRID = {
    **HEAD,
    "encoder_hidden_dim": 16,
    "encoder_ffn_dim": 16,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_in_channels": [8],
    "decoder_in_channels": [16],
    "feat_strides": [16],
    "encode_proj_layers": [0],
    "num_feature_levels": 1,
}
TIED = {"decoder_layers": 2}
"""These families tie later layers' heads to the first's."""


def config_and_processor(family):
    resnet = {"embedding_size": 8, "hidden_sizes": [8] * 3, "depths": [1] * 3, "layer_type": "basic"}
    resnet["out_indices"] = [3]
    own_colours = {"do_normalize": True, "image_mean": [0.3, 0.5, 0.6], "image_std": [0.2, 0.4, 0.3]}
    plain = transformers.RTDetrImageProcessor(size=SIZE)
    if family == "detr":
        config = transformers.DetrConfig(
            backbone_config=transformers.ResNetConfig(**resnet),
            position_embedding_type="learned",
            encoder_layers=1,
            encoder_ffn_dim=16,
            **HEAD,
        )
        return config, transformers.DetrImageProcessor(size=SIZE, **own_colours)
    if family == "rt_detr":
        backbone = transformers.RTDetrResNetConfig(**resnet)
        return transformers.RTDetrConfig(backbone_config=backbone, **HYBRID), plain
    if family == "rt_detr_v2":
        backbone = transformers.RTDetrResNetConfig(**resnet)
        config = transformers.RTDetrV2Config(backbone_config=backbone, decoder_n_levels=1, **HYBRID | TIED)
        return config, transformers.RTDetrImageProcessor(size=SIZE, **own_colours)
    if family == "d_fine":
        backbone = transformers.HGNetV2Config(
            stem_channels=[3, 8, 8],
            **dict.fromkeys(("hidden_sizes", "stage_in_channels", "stage_mid_channels"), (8,)),
            **dict.fromkeys(("depths", "stage_num_blocks", "stage_numb_of_layers"), (1,)),
            stage_out_channels=[8],
            stage_downsample=[True],
            stage_light_block=[False],
            stage_kernel_size=[3],
            out_indices=[1],
        )
        settings = HYBRID | TIED | {"feat_strides": [8], "decoder_n_points": [2]}
        return transformers.DFineConfig(backbone_config=backbone, **settings), plain
    backbone = transformers.RfDetrDinov2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        patch_size=16,
        image_size=64,
        num_windows=2,
        out_indices=[1],
    )
    config = transformers.RfDetrConfig(
        backbone_config=backbone,
        c2f_num_blocks=1,
        group_detr=1,
        decoder_self_attention_heads=2,
        decoder_cross_attention_heads=2,
        **HEAD,
    )
    return config, transformers.RfDetrImageProcessor(size={"height": 96, "width": 96})


def save_seeded(family, folder, config=None, processor=None):
    """Weights keep the signal's size, so that the picture matters and no two scores tie."""
    if config is None:
        config, processor = config_and_processor(family)
    torch.manual_seed(0)
    network = transformers.AutoModelForObjectDetection.from_config(config).eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.normal_(layer.weight, std=layer.weight[0].numel() ** -0.5)
        elif isinstance(layer, torch.nn.Embedding):
            torch.nn.init.normal_(layer.weight, std=3)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return network, processor
