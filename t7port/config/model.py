"""The flags that say which network a new run starts with."""

import os
import re
from typing import Any

from t7port.config.flag import DATA, MODEL, START, flag, flag_group


@flag_group
class ModelOptions:
    """The architecture, and where its first weights come from."""

    model: str = flag(
        "c3d", START, "c3d, resnet, resnet2p1d, preresnet, wideresnet, resnext, densenet, or FILE.py:FUNCTION"
    )
    resnet_depth: int = flag(
        18, START, "layers: 10, 18, 34, 50, 101, 152 or 200; densenet 121, 169, 201 or 264", least=1
    )
    n_classes: int = flag(0, DATA, "outputs (default: the number of labels; 200 with --legacy)", least=0, most=10**6)
    shortcut_type: str = flag("A", MODEL, "ResNet shortcuts; B for the families beyond resnet", choices=("A", "B", "C"))
    conv1_t_size: int = flag(7, MODEL, "frames that the first convolution spans", least=1, most=99)
    conv1_t_stride: int = flag(1, MODEL, "its stride in time", least=1, most=99)
    no_max_pool: bool = flag(False, MODEL, "no max pooling after it")
    resnet_widen_factor: float = flag(1.0, MODEL, "multiplies a ResNet's channels", least=0.02, most=16)
    wide_resnet_k: int = flag(2, MODEL, "the same for the blocks of a wideresnet", least=1, most=16)
    resnext_cardinality: int = flag(32, MODEL, "groups in the convolutions of a resnext", least=1, most=512)
    weight_init: bool = flag(False, MODEL, "He initialisation for a ResNet's convolutions")
    batch_norm: bool = flag(False, MODEL, "batch norm in C3D")
    global_pooling: bool = flag(False, MODEL, "average pooling in place of C3D's hidden linear layers")
    dropout_ratio: float = flag(0.5, MODEL, "dropout in C3D", least=0, below=1)
    premodel_path: str = flag(
        "", MODEL, "a model to fine-tune or, with --no_train, to evaluate: a file, folder or Hugging Face name"
    )
    bgr_premodel: bool = flag(False, MODEL, "the premodel expects BGR")
    pretrained_2d: str = flag("", MODEL, "inflate this ImageNet ResNet: a Hugging Face name, or a file")
    inflation: str = flag(
        "still", MODEL, "whether the inflated ResNet starts on frames or their differences", choices=("still", "motion")
    )
    linear_probe: bool = flag(False, MODEL, "train only a classifier, on the premodel's features, which are cached")
    close_up: bool = flag(False, MODEL, "the linear probe also looks at a close-up of what moves")
    motion_stream: str = flag("", MODEL, "and at the differences between frames, through this ImageNet ResNet")
    # Not a flag: the user's module, function or function's name. It comes only from the user, never from a file.
    own_model: Any = None


# The flags that name an architecture. A loaded model replaces them with its own.
ARCHITECTURE_FLAGS = (
    "model",
    "resnet_depth",
    "shortcut_type",
    "batch_norm",
    "global_pooling",
    "dropout_ratio",
    "conv1_t_size",
    "conv1_t_stride",
    "no_max_pool",
    "resnet_widen_factor",
    "wide_resnet_k",
    "resnext_cardinality",
)
# Where these families differ from the flags' defaults, which are the Lua's.
FAMILY_DEFAULTS: dict[str, dict[str, Any]] = {
    "resnet2p1d": {"shortcut_type": "B"},
    "preresnet": {"shortcut_type": "B"},
    "wideresnet": {"shortcut_type": "B", "resnet_depth": 50},
    "resnext": {"shortcut_type": "B", "resnet_depth": 50},
    "densenet": {"resnet_depth": 121},
}


def is_hub_name(name: str, root: str = "") -> bool:
    """Whether `name` is OWNER/MODEL on the Hugging Face hub. It is a path if a folder OWNER is in `root`."""
    is_file_name = name.endswith((".t7", ".pt", ".pth", ".tar", ".bin", ".safetensors", ".onnx", ".pt2"))
    if is_file_name or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII):
        return False
    return not os.path.exists(os.path.join(root, name.partition("/")[0]))
