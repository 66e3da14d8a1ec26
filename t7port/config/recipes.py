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
        "sample_size": "160",
        "sample_duration": 3,
        "frame_stride": 5,
        "crop": "r",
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
    },
}
