"""Where a run starts from: new weights, a premodel, another run, or its own checkpoint."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from t7port.config.options import Options
from t7port.config.settings import inherit
from t7port.console import say
from t7port.errors import InputError
from t7port.models import surgery
from t7port.models.formats.checkpoint import Damaged, State, is_checkpoint, read_checkpoint
from t7port.models.formats.storage import read_saved
from t7port.models.formats.tree import to_tree
from t7port.torch7.random import Torch7RNG
from t7port.training.first_network import first_network
from t7port.training.progress import Progress
from t7port.training.result_folder import Position, ResultFolder
from t7port.training.same_run import differences_from


@dataclass
class Start:
    options: Options  # with nothing left open
    state: State  # as in a checkpoint
    resumed: bool = False  # the same run goes on

    @property
    def progress(self) -> Progress:
        return Progress.from_state(self.state["progress"])


def choose_start(options: Options, labels: list[str]) -> Start:
    folder = ResultFolder(options.result_path)
    if options.no_train:
        return _for_evaluation(options, labels, folder)
    if folder.holds_run():
        record = folder.record()
        differences = differences_from(options, record, len(labels))
        explicit = "begin_epoch" in options.given
        if not differences and not (explicit and record.get("begin_epoch") != options.begin_epoch):
            if start := _resumed(options, labels, folder, record):
                return start
            if len(folder.rows("train.log")) > 1 and not explicit:
                _refuse(folder, "a run without a sound checkpoint")
        elif not explicit:
            _refuse(folder, differences)
    if options.begin_epoch > 1:
        return _at_epoch(options, labels, folder)
    if options.continue_from:
        return _continued(options, labels)
    return _fresh(options, labels)


def _refuse(folder: ResultFolder, what: str) -> None:
    raise InputError(
        f"{folder.path} already holds {what}. Choose another --result_path, or say with --begin_epoch "
        "where to go on; nothing was changed"
    )


def _newest_sound(folder: ResultFolder, earliest: Position, whole_epochs: bool) -> tuple[Path, State] | None:
    for position, path in reversed(folder.checkpoints().items()):
        if position >= earliest and not (whole_epochs and position.batches):
            try:
                return path, read_checkpoint(path)
            except Damaged as error:
                say(f"passing over {error}")
    return None


def _resumed(options: Options, labels: list[str], folder: ResultFolder, record: dict[str, Any]) -> Start | None:
    found = _newest_sound(folder, Position(options.begin_epoch), whole_epochs=False)
    if found is None:
        return None
    start = _from_file(replace(options, begin_epoch=record.get("begin_epoch", 1)), labels, *found)
    say(f"resuming after {start.progress.position}")
    return replace(start, resumed=True)


def _at_epoch(options: Options, labels: list[str], folder: ResultFolder) -> Start:
    before = options.begin_epoch - 1
    own, t7 = folder.checkpoint_path(Position(options.begin_epoch)), folder.path / f"model_{before}.t7"
    state = None
    if own.exists():
        try:
            state = read_checkpoint(own)
        except Damaged as error:
            if not t7.exists():
                raise
            say(f"passing over {error}")
    elif not t7.exists():
        raise InputError(f"{t7}: no such file, nor {own}; --begin_epoch {options.begin_epoch} needs one of them")
    start = _from_file(options, labels, own if state else t7, state, options.begin_epoch)
    say(f"pretrained model at epoch {before} is loaded")
    return start


def _latest(options: Options, labels: list[str], folder: ResultFolder, whole_epochs: bool) -> Start | None:
    if found := _newest_sound(folder, Position(), whole_epochs):
        return _from_file(options, labels, *found)
    if models := folder.t7_models():
        return _from_file(options, labels, models[max(models)], None, max(models) + 1)
    return None


def _continued(options: Options, labels: list[str]) -> Start:
    source = Path(options.continue_from)
    if is_checkpoint(source):
        start: Start | None = _from_file(options, labels, source, read_checkpoint(source))
    else:
        start = _latest(options, labels, ResultFolder(str(source)), whole_epochs=True)
    if start is None:
        raise InputError(f"{source}: holds no checkpoint of a whole epoch and no model_N.t7 (--continue_from)")
    position = start.progress.position
    if position.batches:
        raise InputError(f"{source}: was saved in the middle of an epoch; --continue_from needs the end of one")
    if position.epoch > options.n_epochs and not options.no_train:
        raise InputError(f"{source}: is at {position} already; raise --n_epochs {options.n_epochs} to go on")
    say(f"continuing {source} after {position}")
    return start


def _for_evaluation(options: Options, labels: list[str], folder: ResultFolder) -> Start:
    if options.begin_epoch > 1:
        return _at_epoch(options, labels, folder)
    if options.premodel_path:
        say("load pretrained model")
        return _from_file(options, labels, Path(options.premodel_path), None, swap=options.bgr_premodel)
    if options.continue_from:
        return _continued(options, labels)
    if start := _latest(options, labels, folder, whole_epochs=False):
        say(f"evaluating the model after {start.progress.position}")
        return start
    say(f"there is no --premodel_path and no model in {folder.path}: evaluating untrained weights")
    return _fresh(options, labels)


def _from_file(
    options: Options, labels: list[str], path: Path, state: State | None, epoch: int = 1, swap: bool = False
) -> Start:
    """Go on with a saved network and its classifier. Without a run's `state`, the streams start afresh."""
    saved = read_saved(path, state)
    options = inherit(options, saved.options)
    network = saved.ready_for(options, path, swap)
    outputs = surgery.classifier_of(network).out_features
    if outputs < len(labels):
        raise InputError(f"{path}: has {outputs} outputs, too few for the {len(labels)} labels")
    if saved.labels and (unknown := set(labels) - set(saved.labels)):
        raise InputError(f"{path}: was trained without the class {min(unknown)!r}; fine-tune it with --premodel_path")
    if state is None or "progress" not in state:
        state = {"progress": Progress.starting(epoch, Torch7RNG(options.manual_seed), options.manual_seed).to_state()}
    state = {**state, "network": to_tree(network), "labels": saved.labels or labels}
    return Start(replace(options, n_classes=outputs), state)


def _fresh(options: Options, labels: list[str]) -> Start:
    options = replace(options, n_classes=options.n_classes or options.rules.n_classes(len(labels)))
    main = Torch7RNG(options.manual_seed)
    options, network = first_network(options, main)
    progress = Progress.starting(1, main, options.manual_seed)
    return Start(options, {"network": to_tree(network), "labels": labels, "progress": progress.to_state()})
