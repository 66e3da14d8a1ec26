"""Making the result folder ready for a start. All checks have passed; only now does anything in it change."""

from dataclasses import replace
from itertools import count
from pathlib import Path

from t7port.config.options import Options
from t7port.config.records import to_record
from t7port.console import say
from t7port.data.dataset import Dataset
from t7port.data.samples import left_out_table
from t7port.data.split_record import SPLIT_FILE
from t7port.files import write_text
from t7port.models.formats.run_folder import Position, epoch_of, run_folder_of
from t7port.models.model import Model
from t7port.training.checkpoints.folder import ResultFolder
from t7port.training.checkpoints.same_run import has_same_data, is_same_place
from t7port.training.checkpoints.saver import restore_best
from t7port.training.checkpoints.start import Start


def open_folder(start: Start, dataset: Dataset) -> Start:
    """Returns the start with the `result_path` that it is to write to."""
    options = start.options
    if options.no_train:
        options = replace(options, result_path=str(_evaluation_folder(options, start.model)))
    folder = ResultFolder(options.result_path)
    trains = not options.no_train and start.progress.position.epoch <= options.n_epochs
    if trains:
        _rewind(folder, start, dataset.fingerprint)
    # Where nothing will be trained, the record of what was trained stays as it is.
    suffix = "_eval" if not trains and folder.holds_run() else ""
    folder.write_json(f"opts{suffix}.json", to_record(options))
    if (split := dataset.split_json()) and not (suffix and (folder.path / SPLIT_FILE).exists()):
        folder.write_json(SPLIT_FILE, split)
    left_out = folder.path / f"left_out{suffix}.tsv"
    if dataset.left_out or left_out.exists():
        write_text(left_out, left_out_table(dataset.left_out))
    say(dataset.summary() + (f" (listed in {left_out})" if dataset.left_out else ""))
    for note in dataset.notes:
        say(note)
    return replace(start, options=options)


def _rewind(folder: ResultFolder, start: Start, data_fingerprint: int) -> None:
    """Set aside whatever lies after the start."""
    if start.resumed and start.state.get("data", data_fingerprint) != data_fingerprint:
        say("the training videos have changed since the checkpoint; going on with those there are now")
    if not start.resumed and (folder.holds_run() or folder.record().get("no_train")):
        folder.set_aside(folder.path / "opts.json", copy=True)
    builds_on_folder = start.resumed or start.options.begin_epoch > 1
    folder.rewind(start.progress.position if builds_on_folder else Position(0), start.progress.metrics.batches)
    folder.set_aside_scores()
    restore_best(folder, start.model, start.options.own_model)


def _evaluation_folder(options: Options, model: Model) -> Path:
    """The result folder, unless its results are those of another model or other data. Then a folder inside it."""
    assert model.path is not None
    name = f"{run_folder_of(model.path).resolve().name}_{model.path.stem}"
    inside = (Path(options.result_path, "evaluations", name if n == 1 else f"{name}_{n}") for n in count(1))
    path = Path(options.result_path)
    while not _can_take(ResultFolder(path), replace(options, result_path=str(path)), model):
        path = next(inside)
    return path


def _can_take(folder: ResultFolder, options: Options, model: Model) -> bool:
    assert model.path is not None
    record = folder.record()
    if not folder.holds_run() and not record:
        return True
    if not has_same_data(options, record):
        return False
    if not folder.holds_run():  # it holds an earlier evaluation
        ours = to_record(options)
        return all(is_same_place(name, record, ours) for name in ("premodel_path", "continue_from"))
    if not folder.owns(model.path):
        return False
    if not options.test_video or not (folder.path / f"{options.test_subset}_video.json").exists():
        return True
    scored = folder.json(f"{options.test_subset}_accuracy.json")
    newest = folder.newest_model()
    return not model.is_ema and model.epoch == scored.get("epoch", newest and epoch_of(newest))
