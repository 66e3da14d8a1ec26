"""Recipes: sets of defaults for a kind of job. Flags that the user gives take precedence."""

from typing import Any

RECIPES: dict[str, dict[str, Any]] = {
    "finetune": {
        "model": "resnet",
        "pretrained_2d": "timm/resnet18.a1_in1k",
        "inflation": "motion",
        # ResNet-18's last two stages and the classifier.
        "freeze_params": 21,
        "freeze_bn": True,
        # The whole frame is stretched to this, and most footage is wider than it is high.
        "sample_size": "160x208",
        "sample_duration": 3,
        "frame_stride": 5,
        "crop": "whole",
        "n_scales": 3,
        "optimizer": "adamw",
        "learning_rate": 1e-3,
        "weight_decay": 0.05,
        "lr_schedule": "cosine",
        "warmup_epochs": 2.0,
        "label_smoothing": 0.1,
        "batch_size": 12,
        "n_epochs": 25,
        "val_every": 5,
        "amp": "auto",
        # A checkpoint with AdamW's state takes 390 MB, and a model 130 MB.
        "keep_checkpoints": 1,
        "checkpoint": 1000,
    },
    "pretrained": {
        "premodel_path": "microsoft/xclip-base-patch32",
        "linear_probe": True,
        "close_up": True,
        "motion_stream": "timm/resnet18.a1_in1k",
        "crop": "whole",
        "spread_frames": True,
        "n_train_views": 1,
        "learning_rate": 0.05,
        "momentum": 0.5,
        "weight_decay": 0.1,
        "lr_schedule": "cosine",
        "label_smoothing": 0.3,
        "batch_size": 16,
        "n_epochs": 40,
        "val_every": 5,
        "amp": "auto",
        "checkpoint": 1000,
    },
}

# When to choose which, for --help.
USES = {
    "pretrained": "The most accurate with few videos, so the first to try. It needs the transformers extra.",
    "finetune": "A small network that labels clips far faster: for long recordings and `t7port events`.",
}
