"""The flags that say how a network is trained, on what hardware, and what is kept and shown."""

from dataclasses import field
from typing import Any

from t7port.config.flag import HARDWARE, MODEL, OPTIMISER, REGULARISATION, RUN, START, TEST, WATCH, flag, flag_group


@flag_group
class OptimiserOptions:
    """The update rule, and which layers it changes."""

    optimizer: str = flag("sgd", OPTIMISER, "the update rule", choices=("sgd", "adam", "adamw"))
    momentum: float = flag(0.9, OPTIMISER, "SGD's momentum", least=0, most=1)
    dampening: float | None = flag(
        None, OPTIMISER, "SGD's dampening (default: the momentum, as in Torch7; 0 with --nesterov)", least=0, most=1
    )
    nesterov: bool = flag(False, OPTIMISER, "Nesterov momentum")
    clip_grad: float = flag(0.0, OPTIMISER, "clip the gradient's norm to this", least=0)
    accumulate: int = flag(1, OPTIMISER, "accumulate gradients over N batches", least=1)
    ema: float = flag(
        0.0, REGULARISATION, "also keep a moving average of the weights, with this decay", least=0, below=1, bare=0.999
    )
    freeze_params: int = flag(0, MODEL, "train only the last N modules that have parameters", least=0)
    ft_begin_module: str = flag("", MODEL, "train only from the module of this name on, such as layer4 or fc")
    freeze_bn: bool = flag(False, MODEL, "batch norm keeps the statistics that it was loaded with")
    freeze_epochs: int = flag(
        0, MODEL, "unfreeze the frozen part (default: all but the classifier) after N epochs", least=0
    )


@flag_group
class ScheduleOptions:
    """How long a run lasts, and its learning rate along the way."""

    n_epochs: int = flag(1000, START, "the last epoch; raise it to extend a run", free=True, least=0)
    learning_rate: float = flag(1e-3, START, "the base learning rate", least=0)
    weight_decay: float = flag(0.0, OPTIMISER, "weight decay, on every parameter", least=0)
    lr_path: str = flag("", OPTIMISER, "an lr.lua schedule (default: RESULT_PATH/lr.lua, if it exists)", free=True)
    lr_schedule: str = flag(
        "", OPTIMISER, "how the learning rate decays", choices=("", "cosine", "exponential", "step", "plateau")
    )
    warmup_epochs: float = flag(0.0, OPTIMISER, "raise the learning rate linearly over this many epochs", least=0)
    lr_decay_rate: float = flag(0.1, OPTIMISER, "factor of the exponential, step and plateau schedules", above=0)
    lr_decay_steps: int = flag(10000, OPTIMISER, "exponential: batches for one decay by that factor", least=1)
    lr_step_epochs: int = flag(30, OPTIMISER, "step: epochs between decays", least=1)
    lr_patience: int = flag(10, OPTIMISER, "plateau: patience, in validations", least=0)
    regimes: list[list[float]] = field(default_factory=list)  # not a flag: the rows of lr.lua


@flag_group
class RegularisationOptions:
    """What is done to the batches and the loss against overfitting."""

    mixup: float = flag(0.0, REGULARISATION, "mixup, with weights from Beta(X, X)", least=0)
    cutmix: float = flag(0.0, REGULARISATION, "CutMix, with areas from Beta(X, X)", least=0)
    label_smoothing: float = flag(0.0, REGULARISATION, "label smoothing, as in cross_entropy", least=0, below=1)
    class_weights: str = flag("", REGULARISATION, "'balanced', or a weight for each class: 1,2.5,1", bare="balanced")
    color_jitter: float = flag(
        0.0,
        REGULARISATION,
        "vary each clip's brightness, contrast and saturation by up to X",
        least=0,
        most=1,
        bare=0.4,
    )
    transform: str = flag("", REGULARISATION, "FILE.py:FUNCTION of your own, applied to each training batch")
    own_transform: Any = None  # not a flag: the function or its name, which never comes from a file


@flag_group
class PhaseOptions:
    """Which of training, validation and the test take place."""

    test_video: bool = flag(False, START, "score whole videos after training", free=True)
    no_train: bool = flag(False, TEST, "only evaluate", free=True)
    no_val: bool = flag(False, TEST, "do not validate", free=True)
    val_every: int = flag(1, TEST, "validate every N epochs, and after the last", free=True, least=1)
    test_subset: str = flag("val", TEST, "the subset that --test_video scores", free=True, choices=("val", "test"))


@flag_group
class CheckpointOptions:
    """Where a run starts, and what it saves."""

    result_path: str = flag("results", START, "folder for logs and models", free=True)
    begin_epoch: int = flag(1, RUN, "start at epoch N, from the result folder's model of epoch N-1", free=True, least=1)
    continue_from: str = flag("", RUN, "start from the state of another result folder or checkpoint")
    checkpoint: int = flag(10, RUN, "save model_N every N epochs, and after the last", free=True, least=1)
    keep_checkpoints: int = flag(5, RUN, "resumable checkpoints to keep", free=True, least=1)
    checkpoint_minutes: float = flag(30.0, RUN, "also save in the middle of an epoch this often", free=True, above=0)
    save_initial_checkpoint: bool = flag(False, RUN, "keep the state before the first step", free=True)


@flag_group
class HardwareOptions:
    """Devices, ranks and mixed precision."""

    no_cuda: bool = flag(False, HARDWARE, "use the CPU", free=True)
    gpu_id: int = flag(1, HARDWARE, "the first GPU, counting from 1", free=True, least=1)
    n_gpus: int = flag(2, HARDWARE, "use at most this many GPUs", free=True, least=1, alias="--n_gpu")
    gpu_ids: str = flag("", HARDWARE, "the GPUs to use, counting from 1: 1,3", free=True)
    backend: str = flag(
        "", HARDWARE, "torch.distributed backend (default: by device)", free=True, choices=("", "nccl", "gloo")
    )
    sync_bn: bool = flag(False, HARDWARE, "batch norm over the whole batch, not each rank's part")
    model_parallel: bool = flag(False, HARDWARE, "shard the model over the ranks (FSDP)", free=True)
    amp: str = flag(
        "", HARDWARE, "mixed precision, where it is native", choices=("", "auto", "bfloat16", "float16"), bare="auto"
    )
    compile: bool = flag(False, HARDWARE, "train through torch.compile", free=True)


@flag_group
class LearnerOptions(HardwareOptions, OptimiserOptions):
    """How a step is taken, and where."""


@flag_group
class WatchOptions:
    """What a run shows of itself."""

    print_freq: int = flag(1, WATCH, "print every Nth batch", free=True, least=1)
    tensorboard: bool = flag(False, WATCH, "write the metrics for TensorBoard too", free=True)
    preview_every: int = flag(0, WATCH, "draw validation clips with their labels every N epochs", free=True, least=0)
    prof: int = flag(0, WATCH, "write a profiler trace of N steps", free=True, least=0)
    debug: bool = flag(False, WATCH, "a few steps of every phase, in one process, in RESULT_PATH/debug")
