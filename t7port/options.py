"""Every training flag, documented once."""

from dataclasses import dataclass, field
from typing import Any

from t7port.legacy import Rules

START, DATA, CLIPS, MODEL = "start here", "data", "clips", "model"
OPTIMISER, EXTRAS, TEST = "optimiser and schedule", "regularisation", "validation and test"
RUN, MACHINE, WATCH = "checkpoints and resuming", "hardware", "watching a run"
GROUPS = (START, DATA, CLIPS, MODEL, OPTIMISER, EXTRAS, TEST, RUN, MACHINE, WATCH)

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


def flag(default: Any, group: str, text: str, free: bool = False, **limits: Any) -> Any:
    """A field of `Options`. A `free` flag may change when a run is resumed.

    The limits are `choices`, `least`, `most`, `above` and `below`.
    """
    return field(default=default, metadata={"group": group, "help": text, "free": free, **limits})


@dataclass(frozen=True)
class Options:
    video_path: str = flag("", START, "folder of videos or frame folders, such as DIR/class/video.mp4")
    result_path: str = flag("results", START, "folder for logs and models", free=True)
    annotation_path: str | list[str] = flag(
        "", START, "JSON, CSV, lists, or a folder of them; without it, folder names are the classes"
    )
    recipe: str = flag(
        "", START, "defaults for a job: finetune suits a few hundred videos", True, choices=("", *RECIPES)
    )
    model: str = flag("c3d", START, "the network", choices=("c3d", "resnet"))
    resnet_depth: int = flag(18, START, "layers of the ResNet", choices=(10, 18, 34, 50, 101, 152))
    n_epochs: int = flag(1000, START, "the last epoch; raise it to extend a run", free=True, least=0)
    batch_size: int = flag(40, START, "clips in a batch, over all GPUs", least=1)
    learning_rate: float = flag(1e-3, START, "where no schedule says otherwise", least=0)
    test_video: bool = flag(False, START, "score whole videos after training", free=True)

    root_path: str = flag("", DATA, "joined before the video, annotation, premodel and result paths", free=True)
    dataset: str = flag(
        "",
        DATA,
        "layout of a JSON annotation (default: told from it)",
        True,
        choices=("", "activitynet", "kinetics"),
    )
    split: int = flag(1, DATA, "which of UCF-101's or HMDB-51's splits", choices=(1, 2, 3))
    val_fraction: float = flag(0.2, DATA, "share held out when no subsets are given", least=0, below=1)
    n_classes: int = flag(0, DATA, "outputs (default: the number of labels; 200 with --legacy)", least=0, most=10**6)

    sample_size: str = flag("112", CLIPS, "side of a clip in pixels, or HxW")
    sample_duration: int = flag(16, CLIPS, "frames in a clip", least=1, most=4096)
    frame_stride: int = flag(1, CLIPS, "take every Nth frame", least=1, most=10**5)
    initial_scale: float = flag(1.0, CLIPS, "largest crop, as a part of the shorter side", above=0, most=1)
    n_scales: int = flag(5, CLIPS, "number of crop scales", least=1, most=1000)
    scale_step: float = flag(0.84089641525, CLIPS, "each scale is the one before times this", above=0)
    crop: str = flag("c", CLIPS, "c: corners and centre; r: anywhere", choices=("c", "r"))
    no_hflip: bool = flag(False, CLIPS, "never mirror training clips")

    shortcut_type: str = flag("A", MODEL, "ResNet shortcuts", choices=("A", "B", "C"))
    weight_init: bool = flag(False, MODEL, "redraw a ResNet's convolutions as He et al. do")
    batch_norm: bool = flag(False, MODEL, "batch norm in C3D")
    global_pooling: bool = flag(False, MODEL, "average pooling in place of C3D's hidden linear layers")
    dropout_ratio: float = flag(0.5, MODEL, "dropout in C3D", least=0, below=1)
    premodel_path: str = flag("", MODEL, "a .t7 or checkpoint to fine-tune or, with --no_train, evaluate")
    bgr_premodel: bool = flag(False, MODEL, "the premodel expects BGR")
    pretrained_2d: str = flag("", MODEL, "inflate this ImageNet ResNet: a Hugging Face name, or a file")
    inflation: str = flag(
        "still",
        MODEL,
        "what the inflated ResNet starts by seeing: frames, or their differences",
        choices=("still", "motion"),
    )
    freeze_params: int = flag(0, MODEL, "train only the last N modules that have parameters", least=0)
    freeze_bn: bool = flag(False, MODEL, "batch norm keeps the statistics that it was loaded with")
    freeze_epochs: int = flag(
        0, MODEL, "release the frozen part (default: all but the classifier) after N epochs", least=0
    )

    optimizer: str = flag("sgd", OPTIMISER, "the update rule", choices=("sgd", "adam", "adamw"))
    weight_decay: float = flag(0.0, OPTIMISER, "on every parameter", least=0)
    momentum: float = flag(0.9, OPTIMISER, "of SGD", least=0, most=1)
    dampening: float | None = flag(
        None, OPTIMISER, "of SGD (default: the momentum, as in Torch7; 0 with --nesterov)", least=0, most=1
    )
    nesterov: bool = flag(False, OPTIMISER, "Nesterov momentum")
    lr_path: str = flag("", OPTIMISER, "an lr.lua schedule (default: RESULT_PATH/lr.lua, if it exists)", free=True)
    lr_schedule: str = flag(
        "", OPTIMISER, "how the rate falls", choices=("", "cosine", "exponential", "step", "plateau")
    )
    warmup_epochs: float = flag(0.0, OPTIMISER, "raise the rate linearly over this many epochs", least=0)
    lr_decay_rate: float = flag(0.1, OPTIMISER, "factor of the exponential, step and plateau schedules", above=0)
    lr_decay_steps: int = flag(10000, OPTIMISER, "exponential: batches in which the factor applies once", least=1)
    lr_step_epochs: int = flag(30, OPTIMISER, "step: epochs between falls", least=1)
    lr_patience: int = flag(10, OPTIMISER, "plateau: validations without a lower loss that are borne", least=0)
    clip_grad: float = flag(0.0, OPTIMISER, "limit the gradient's norm to this", least=0)
    accumulate: int = flag(1, OPTIMISER, "batches per update", least=1)
    max_steps_per_epoch: int = flag(0, OPTIMISER, "end each epoch after this many batches", least=0)

    ema: float = flag(0.0, EXTRAS, "also keep an average of the weights, with this decay", least=0, below=1, bare=0.999)
    mixup: float = flag(0.0, EXTRAS, "blend pairs of clips, in shares from Beta(X, X)", least=0)
    cutmix: float = flag(0.0, EXTRAS, "swap a box between pairs of clips, its area from Beta(X, X)", least=0)
    label_smoothing: float = flag(0.0, EXTRAS, "share of each target spread over all classes", least=0, below=1)
    class_weights: str = flag("", EXTRAS, "'balanced', or a weight for each class: 1,2.5,1", bare="balanced")

    no_train: bool = flag(False, TEST, "only evaluate", free=True)
    no_val: bool = flag(False, TEST, "do not validate", free=True)
    n_val_samples: int = flag(3, TEST, "validation clips per video", least=1)
    val_every: int = flag(1, TEST, "validate every N epochs, and after the last", free=True, least=1)
    test_subset: str = flag("val", TEST, "what --test_video scores", free=True, choices=("val", "test"))
    test_batch_size: int = flag(0, TEST, "for validation and test (default: --batch_size)", free=True, least=0)
    test_crops: int = flag(1, TEST, "views of each test clip", free=True, choices=(1, 3, 10))
    test_stride: int = flag(0, TEST, "frames between test clips (default: a clip's length)", free=True, least=0)

    legacy: bool = flag(False, RUN, "repeat the Lua's miscounts too")
    precision: str = flag("fp32", RUN, "fp64 matches the Lua on a CPU", choices=("fp32", "fp64"))
    manual_seed: int = flag(0, RUN, "seeds weights, order and crops")
    begin_epoch: int = flag(1, RUN, "go on from the result folder's model of the epoch before", free=True, least=1)
    continue_from: str = flag("", RUN, "start from the state of another result folder or checkpoint")
    checkpoint: int = flag(10, RUN, "write model_N.t7 every N epochs, and after the last", free=True, least=1)
    keep_checkpoints: int = flag(5, RUN, "resumable checkpoints to keep", free=True, least=1)
    checkpoint_minutes: float = flag(30.0, RUN, "also save in the middle of an epoch this often", True, above=0)
    save_initial_checkpoint: bool = flag(False, RUN, "keep the state before the first step", free=True)

    n_threads: int = flag(4, MACHINE, "loader processes; 0 loads in the main one", free=True, least=0, most=1024)
    job_timeout: float = flag(60.0, MACHINE, "seconds without progress before a loader is replaced", True, above=0)
    start_method: str = flag("", MACHINE, "how loaders start", free=True, choices=("", "fork", "spawn"))
    no_cuda: bool = flag(False, MACHINE, "use the CPU", free=True)
    gpu_id: int = flag(1, MACHINE, "the first GPU, counting from 1", free=True, least=1)
    n_gpus: int = flag(2, MACHINE, "use at most this many GPUs", free=True, least=1, alias="--n_gpu")
    gpu_ids: str = flag("", MACHINE, "the GPUs to use, counting from 1: 1,3", free=True)
    backend: str = flag("", MACHINE, "between ranks (default: by device)", free=True, choices=("", "nccl", "gloo"))
    sync_bn: bool = flag(False, MACHINE, "batch norm over the whole batch, not each rank's part")
    model_parallel: bool = flag(False, MACHINE, "shard the model over the ranks (FSDP)", free=True)
    amp: str = flag(
        "",
        MACHINE,
        "mixed precision, where it is native",
        choices=("", "auto", "bfloat16", "float16"),
        bare="auto",
    )
    compile: bool = flag(False, MACHINE, "train through torch.compile", free=True)

    print_freq: int = flag(1, WATCH, "print every Nth batch", free=True, least=1)
    tensorboard: bool = flag(False, WATCH, "write the meters for TensorBoard too", free=True)
    preview_every: int = flag(0, WATCH, "draw validation clips with their labels every N epochs", True, least=0)
    prof: int = flag(0, WATCH, "write a profiler trace of N steps", free=True, least=0)
    debug: bool = flag(False, WATCH, "a few steps of every phase, in one process, in RESULT_PATH/debug")

    # Not flags: the schedule read from lr.lua, and the names of the flags that the user set.
    regimes: list[list[float]] = field(default_factory=list)
    given: frozenset[str] = frozenset()

    @property
    def rules(self) -> Rules:
        return Rules(self.legacy)

    @property
    def scales(self) -> list[float]:
        scales = [self.initial_scale]
        while len(scales) < self.n_scales:
            scales.append(scales[-1] * self.scale_step)
        return scales

    @property
    def clip_shape(self) -> tuple[int, int, int]:
        """Frames, height and width."""
        height, _, width = self.sample_size.partition("x")
        return self.sample_duration, int(height), int(width or height)

    @property
    def clip_span(self) -> int:
        """How many of a video's frames a clip reaches over."""
        return (self.sample_duration - 1) * self.frame_stride + 1

    @property
    def annotation_paths(self) -> list[str]:
        paths = self.annotation_path
        return [path for path in ([paths] if isinstance(paths, str) else paths) if path]
