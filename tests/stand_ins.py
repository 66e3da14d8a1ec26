"""Small models with drawn weights, in the place of those that the recipes download."""

import torch
from safetensors.torch import save_file

from t7port.config.recipes import RECIPES


def write_resnet_2d(path):
    """A ResNet-10 with torchvision's layer names."""
    generator, weights = torch.Generator().manual_seed(0), {}

    def add(conv, norm, inputs, outputs, size):
        weights[f"{conv}.weight"] = torch.randn(outputs, inputs, size, size, generator=generator) / size / inputs**0.5
        for name, value in {"weight": 1.0, "bias": 0.0, "running_mean": 0.0, "running_var": 1.0}.items():
            weights[f"{norm}.{name}"] = torch.full([outputs], value)

    add("conv1", "bn1", 3, 64, 7)
    for stage, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        block = f"layer{stage}.0"
        add(f"{block}.conv1", f"{block}.bn1", inputs, width, 3)
        add(f"{block}.conv2", f"{block}.bn2", width, width, 3)
        if inputs != width:
            add(f"{block}.downsample.0", f"{block}.downsample.1", inputs, width, 1)
    save_file(weights | {"fc.weight": torch.zeros(2, 512), "fc.bias": torch.zeros(2)}, path)
    return path


def write_xclip(folder):
    from transformers import XCLIPConfig, XCLIPModel

    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    integration = {f"mit_{name}": value for name, value in small.items()}
    vision = {**small, **integration, "image_size": 32, "patch_size": 16, "num_frames": 4}
    config = XCLIPConfig(text_config=small, vision_config=vision, projection_dim=16, prompt_num_attention_heads=2)
    XCLIPModel(config).save_pretrained(folder)
    return folder


def without_downloads(patch, folder):
    """Point the recipes at such models in `folder`, and make their runs short."""
    resnet = str(write_resnet_2d(folder / "resnet.safetensors"))
    changes = {
        "finetune": {"pretrained_2d": resnet, "sample_size": "32", "n_epochs": 1},
        "pretrained": {"premodel_path": str(write_xclip(folder / "xclip")), "motion_stream": resnet, "n_epochs": 2},
    }
    for name, values in changes.items():
        patch.setitem(RECIPES, name, RECIPES[name] | values)
