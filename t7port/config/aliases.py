"""The flags of 3D-ResNets-PyTorch, the Lua program's successor, in terms of ours."""

from typing import Any, NamedTuple

from t7port.errors import InputError


class Alias(NamedTuple):
    ours: str = ""  # empty where the flag asks for what happens anyway
    values: dict[str, Any] | None = None  # ours for each of theirs; without it, the value stays as it is
    otherwise: str = ""  # what to do about a value that has no equal here
    is_switch: bool = False


def _lacking(advice: str) -> Alias:
    return Alias(values={}, otherwise=advice)


NORMALISATION = _lacking("a --premodel_path brings its own normalisation, from the opts.json beside it")
RANKS = _lacking("--n_gpus starts the ranks of one machine, and torchrun those of several")
SCHEDULE = "the nearest is --lr_schedule step with --lr_step_epochs, or any steps in an --lr_path file"
STAGES = {"0": "", "1": "layer1", "2": "layer2", "3": "layer3", "4": "layer4", "5": "fc"}

ALIASES = {
    "model_depth": Alias("resnet_depth"),
    "resnet_shortcut": Alias("shortcut_type"),
    "pretrain_path": Alias("premodel_path"),
    "resume_path": Alias("continue_from"),
    "n_finetune_classes": Alias("n_classes"),
    "n_pretrain_classes": Alias(),
    "ft_begin_index": Alias("ft_begin_module", STAGES, "--ft_begin_module takes a layer's name"),
    "sample_t_stride": Alias("frame_stride"),
    "train_crop": Alias("crop", {"random": "r", "corner": "c"}, "the nearest is --crop r --n_scales 1"),
    "train_t_crop": Alias("", {"random": ""}, "the nearest is --n_train_views 1"),
    "colorjitter": Alias("color_jitter", is_switch=True),
    "lr_scheduler": Alias("lr_schedule", {"plateau": "plateau"}, SCHEDULE),
    "plateau_patience": Alias("lr_patience"),
    "batchnorm_sync": Alias("sync_bn", is_switch=True),
    "inference": Alias("test_video", is_switch=True),
    "test": Alias("test_video", is_switch=True),
    "inference_subset": Alias("test_subset"),
    "inference_stride": Alias("test_stride"),
    "inference_batch_size": Alias("test_batch_size"),
    "inference_crop": Alias("", {"center": ""}, "the nearest are --test_crops 3 and --crop whole"),
    "output_topk": Alias("", {str(k): "" for k in range(1, 11)}, "the best 10 are kept; `predict --top` gives more"),
    "file_type": Alias("", {"jpg": ""}, "--video_path takes video files and folders of frames"),
    "input_type": Alias("", {"rgb": ""}, "the nearest are --inflation motion and --motion_stream"),
    **dict.fromkeys(("multistep_milestones", "overwrite_milestones"), _lacking(SCHEDULE)),
    **dict.fromkeys(("mean_dataset", "no_mean_norm", "no_std_norm", "std_norm"), NORMALISATION),
    **dict.fromkeys(("value_scale", "norm_value"), NORMALISATION),
    **dict.fromkeys(("distributed", "dist_url", "world_size"), RANKS),
    "train_crop_min_scale": _lacking("the nearest are --n_scales and --scale_step"),
    "train_crop_min_ratio": _lacking("crops keep their shape; the nearest is --crop r"),
    "scale_in_test": _lacking("the nearest is --test_crops"),
    "crop_position_in_test": _lacking("the nearest is --test_crops"),
    "inference_no_average": _lacking("the nearest is `predict --per_clip`"),
    "no_softmax_in_test": _lacking("--test_video always averages log-probabilities"),
    "accimage": _lacking("frames are decoded by libjpeg-turbo; --n_threads sets how many processes do that"),
}
# Values of our own --dataset, whose annotations are recognised by their content.
DETECTED_DATASETS = ("ucf101", "hmdb51", "mit")


def translated(flags: dict[str, Any]) -> dict[str, Any]:
    """`flags` with ours in place of the aliases."""
    ours = {name: value for name, value in flags.items() if name not in ALIASES}
    if ours.get("dataset") in DETECTED_DATASETS:
        ours["dataset"] = ""
    if "n_finetune_classes" in flags:  # beside it, --n_classes is that of the premodel
        ours.pop("n_classes", None)
    for name, value in flags.items():
        if name not in ALIASES:
            continue
        alias = ALIASES[name]
        if alias.values is not None:
            if str(value) not in alias.values:
                subject = f"--{name} {value}" if alias.values else f"--{name}"
                raise InputError(f"{subject} of 3D-ResNets-PyTorch has no equal here: {alias.otherwise}")
            value = alias.values[str(value)]
        # With nothing to train, there is no run to continue, only a model to evaluate.
        flag = "premodel_path" if name == "resume_path" and flags.get("no_train") else alias.ours
        if flag and ours.setdefault(flag, value) != value:
            raise InputError(f"--{name} is another name for --{flag}, which has a different value; keep one")
    if "model_depth" in flags and not ours.get("premodel_path") and not ours.get("continue_from"):
        ours = {"model": "resnet", "shortcut_type": "B"} | ours  # that program's defaults
    return ours
