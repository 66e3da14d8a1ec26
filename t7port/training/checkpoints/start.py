"""Where a run starts from: new weights, a premodel, another run, or its own checkpoint."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from t7port.config.model import ARCHITECTURE_FLAGS
from t7port.config.options import Options
from t7port.config.records import is_lua_record, to_record
from t7port.config.settings import with_model_flags
from t7port.console import say
from t7port.data.dataset import Dataset
from t7port.data.split_record import SplitRecord
from t7port.errors import InputError, naming
from t7port.evaluation.events import EventSettings
from t7port.models.architectures import linear_probe, new_model
from t7port.models.architectures.successors import with_stem
from t7port.models.formats.checkpoint import Damaged, State, state_of
from t7port.models.formats.description import model_from
from t7port.models.formats.reading import is_checkpoint, read_model_and_state
from t7port.models.formats.run_folder import Position, run_folder_of
from t7port.models.model import Model, with_weights, without_weights
from t7port.models.surgery import adapted, with_new_classifier
from t7port.torch7.random import Torch7RNG
from t7port.training.checkpoints.folder import ResultFolder
from t7port.training.checkpoints.progress import Progress
from t7port.training.checkpoints.same_run import as_it_began, continuing, differences


@dataclass
class Start:
    options: Options
    progress: Progress
    loaded: Model | None = None  # none for new weights, until the number of classes is known
    state: State = field(default_factory=dict)  # of the optimiser and the moving average
    resumed: bool = False  # the same run goes on
    fine_tunes: bool = False  # the loaded model is to get a new classifier
    earlier_splits: list[SplitRecord] = field(default_factory=list)  # what the model or the folder has trained on

    @property
    def model(self) -> Model:
        assert self.loaded is not None
        return self.loaded

    def models(self, with_ema: bool) -> list[Model]:
        """The model, then its moving average if that is wanted and was saved."""
        if not with_ema or "ema_state_dict" not in self.state:
            return [self.model]
        averaged = with_weights(self.model.network, self.state["ema_state_dict"])
        dtype = next(self.model.network.parameters()).dtype
        return [self.model, replace(self.model, network=averaged.to(dtype), is_ema=True)]

    def hand_over(self) -> tuple[Model, State]:
        """The model and state, of which no copy stays here to take up memory."""
        model, state = self.model, self.state
        self.loaded, self.state = replace(model, network=without_weights(model.network)), {}
        return model, state

    def to_plain(self) -> dict[str, Any]:
        """For the other ranks. The user's code cannot be sent; each has its own."""
        options = replace(self.options, own_model=None, own_transform=None)
        return {"start": replace(self, options=options, loaded=None), **state_of(self.model)}

    @staticmethod
    def from_plain(plain: dict[str, Any], own: Options) -> "Start":
        """`own` are this rank's options, whose data may lie elsewhere."""
        local = {name: getattr(own, name) for name in ("own_model", "own_transform", "video_path", "annotation_path")}
        model = model_from(plain["description"], plain["state_dict"], own.own_model)
        options = replace(plain["start"].options, **local)
        return replace(plain["start"], options=options, loaded=adapted(model, options))


def find_start(options: Options) -> Start:
    """Read whatever the run starts from. Nothing is written."""
    folder = ResultFolder(options.result_path)
    start = _for_evaluation(options, folder) if options.no_train else _for_training(options, folder)
    if start.loaded is not None:
        start.options = with_model_flags(start.options, start.loaded.options, start.fine_tunes)
        if stored := start.loaded.extras.get("split"):
            start.earlier_splits = [SplitRecord.from_plain(stored, start.loaded.path or "")]
        elif start.loaded.path and (record := SplitRecord.of_run(run_folder_of(start.loaded.path))):
            start.earlier_splits = [record]
    return start


def _for_training(options: Options, folder: ResultFolder) -> Start:
    if folder.holds_folds():
        raise _refusal(folder, "a run with --folds")
    if folder.holds_run():
        record = folder.record()
        says_where = "begin_epoch" in options.given  # which allows any flags, and setting later epochs aside
        stored_options = as_it_began(options, record)
        if other := _other_run(stored_options, record):
            if not says_where:
                raise _refusal(folder, other)
        elif not says_where or record.get("begin_epoch") == options.begin_epoch:
            if start := _newest_checkpoint(stored_options, folder, Position(options.begin_epoch)):
                say(f"resuming after {start.progress.position}")
                began = record.get("begin_epoch", 1)
                return replace(start, options=replace(start.options, begin_epoch=began), resumed=True)
            if len(folder.rows("train.log")) > 1 and not says_where:
                raise _refusal(folder, "a run without a sound checkpoint")
        if options.begin_epoch > 1:
            options = stored_options
    if options.begin_epoch > 1:
        return _at_epoch(options, folder)
    if options.continue_from:
        return _continued(options)
    if options.premodel_path:
        premodel = _premodel(options).model
        return Start(options, Progress.starting(1, options.manual_seed), premodel, fine_tunes=True)
    return Start(options, Progress.starting(1, options.manual_seed))


def _for_evaluation(options: Options, folder: ResultFolder) -> Start:
    if options.begin_epoch > 1:
        return _at_epoch(options, folder)
    if options.premodel_path:
        return _premodel(options)
    if options.continue_from:
        return _continued(options)
    if start := _newest(options, folder):
        return start
    raise InputError(f"{folder.path}: holds no model for --no_train to evaluate, and there is no --premodel_path")


def _other_run(options: Options, record: dict[str, Any]) -> str:
    """What the folder holds, if that is not this run."""
    if not record:
        return "a run without its opts.json"
    found = differences(options, record)
    listed = f" ({'; '.join(found)})" if found else ""
    if is_lua_record(record):
        return "a run of 3D-ResNets-PyTorch" if "arch" in record else f"a run of the Lua program{listed}"
    return f"a different run{listed}" if found else ""


def _refusal(folder: ResultFolder, what: str) -> InputError:
    return InputError(
        f"{folder.path} already holds {what}. Choose another --result_path, or say with --begin_epoch "
        "where to go on; nothing was changed"
    )


def _from_file(options: Options, path: Path | str, next_epoch: int = 0) -> Start:
    """Without the state of a run in the file, the generators start afresh: at `next_epoch`, or after the model's."""
    model, state = read_model_and_state(path, options.own_model)
    if "progress" not in state:
        model = with_stem(model, {name: getattr(options, name) for name in options.given})
        next_epoch = next_epoch or (model.epoch or 0) + 1
        return Start(options, Progress.starting(next_epoch, options.manual_seed), model)
    return Start(options, Progress.from_plain(state["progress"]), model, state)


def _premodel(options: Options) -> Start:
    say("load pretrained model")
    return _from_file(options, options.premodel_path, 1)


def _newest_checkpoint(
    options: Options, folder: ResultFolder, earliest: Position, whole_epochs: bool = False
) -> Start | None:
    for position, path in reversed(folder.checkpoints().items()):
        if position >= earliest and not (whole_epochs and position.batches):
            try:
                return _from_file(options, path)
            except Damaged as error:
                say(f"passing over {error}")
    return None


def _newest(options: Options, folder: ResultFolder, whole_epochs: bool = False) -> Start | None:
    if start := _newest_checkpoint(options, folder, Position(), whole_epochs):
        return start
    models = folder.models()
    return _from_file(options, models[max(models)], max(models) + 1) if models else None


def _at_epoch(options: Options, folder: ResultFolder) -> Start:
    """Exactly from the checkpoint of the epoch before, or else as the Lua would from its model."""
    before = options.begin_epoch - 1
    checkpoint, model = folder.checkpoint_path(Position(options.begin_epoch)), folder.models().get(before)
    if model is None and not checkpoint.exists():
        missing = folder.path / f"model_{before}.t7"
        raise InputError(f"{missing}: no such file, nor {checkpoint}; --begin_epoch {before + 1} needs one of them")
    try:
        start = _from_file(options, checkpoint if checkpoint.exists() or model is None else model, before + 1)
    except Damaged as error:
        if model is None:
            raise
        say(f"passing over {error}")
        start = _from_file(options, model, before + 1)
    say(f"pretrained model at epoch {before} is loaded")
    return start


def _continued(options: Options) -> Start:
    source = Path(options.continue_from)
    if not os.path.exists(source):
        raise InputError(f"{source}: no such file or folder (--continue_from)")
    start = _from_file(options, source) if is_checkpoint(source) else _newest(options, ResultFolder(source), True)
    if start is None:
        raise InputError(f"{source}: holds no checkpoint of a whole epoch and no model_N.t7 (--continue_from)")
    position = start.progress.position
    if position.batches:
        raise InputError(f"{source}: was saved in the middle of an epoch; --continue_from needs the end of one")
    if position.epoch > options.n_epochs and not options.no_train:
        raise InputError(f"{source}: is at {position} already; raise --n_epochs {options.n_epochs} to go on")
    say(f"continuing {source} after {position}")
    with naming(source):
        record = start.model.options if is_checkpoint(source) else ResultFolder(source).record()
        start.options = continuing(options, record)
    if not start.state:  # the generators start afresh, from the seed that has just been settled
        start.progress = Progress.starting(position.epoch, start.options.manual_seed)
    return start


def with_classes(start: Start, dataset: Dataset) -> Start:
    """The start with a model for the dataset's classes, which are renumbered to match a loaded model's."""
    options, labels = start.options, dataset.labels
    if start.loaded is None or start.fine_tunes:
        options = replace(options, n_classes=options.n_classes or options.rules.n_classes(len(labels)))
        rng = Torch7RNG(options.manual_seed)
        if start.loaded is None:
            model = new_model(options, options, rng)
            options = _with_inflated_architecture(options, model)
        elif options.linear_probe or start.loaded.kind == linear_probe.KIND:
            if options.motion_stream and "sample_duration" not in options.given:
                options = replace(options, sample_duration=max(options.sample_duration, linear_probe.LEAST_FRAMES))
            model = linear_probe.new_probe(adapted(start.loaded, options, options.bgr_premodel), options)
        else:
            model = with_new_classifier(adapted(start.loaded, options, options.bgr_premodel), options.n_classes, rng)
        start.progress.rng_state = rng.state()
    else:
        is_premodel = options.no_train and options.begin_epoch == 1
        model = adapted(start.loaded, options, options.bgr_premodel and is_premodel)
    source = model.path or options.model
    if model.n_classes < len(labels):
        raise InputError(f"{source}: has {model.n_classes} outputs, too few for the {len(labels)} labels")
    if model.labels and (unknown := set(labels) - set(model.labels)):
        raise InputError(f"{source}: was trained without the class {min(unknown)!r}; fine-tune it with --premodel_path")
    dataset.relabel(model.labels or labels)
    options = replace(options, n_classes=model.n_classes)
    model = replace(model, labels=dataset.labels)
    if not options.no_train:
        extras = model.extras | {"split": dataset.record.to_plain(), "events": EventSettings.learn(dataset).to_plain()}
        model = replace(model, options=to_record(options), extras=extras)
    return replace(start, options=options, loaded=model)


def _with_inflated_architecture(options: Options, model: Model) -> Options:
    """`--pretrained_2d` settles the architecture. Flags that ask for another are a mistake."""
    if not options.pretrained_2d:
        return options
    settled = {name: model.options[name] for name in ARCHITECTURE_FLAGS if name in model.options}
    for name, value in settled.items():
        if name in options.given and getattr(options, name) != value:
            raise InputError(f"{options.pretrained_2d}: needs --{name} {value}, not {getattr(options, name)}")
    return replace(options, **settled)
