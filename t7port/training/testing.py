"""The end of a run with `--test_video`: scoring its models, and storing the results under their names."""

from dataclasses import replace

from t7port.console import say
from t7port.evaluation.recording_test import RecordingTest
from t7port.evaluation.video_test import VideoScores, VideoTest
from t7port.models.model import Model
from t7port.training.checkpoints.folder import ResultFolder


def test_videos(test: VideoTest, prefix: str, folder: ResultFolder) -> None:
    """`prefix` is "val" or "test". Earlier results stay in place until these are complete."""

    def name(kind: str, model: Model) -> str:
        return f"{prefix}_{kind}{model.file_suffix}.json"

    has_earlier = (folder.path / f"{prefix}_video.json").exists()

    def save_so_far(scores: VideoScores) -> None:
        if not has_earlier:
            folder.write_json(name("video", scores.model), scores.lua_json(), indent=None)

    test.run(save_so_far)
    for scores in test.scores:
        scores.model = replace(scores.model, path=folder.file_of(scores.model))
        folder.write_json(name("video", scores.model), scores.lua_json(), indent=None, keep_old=has_earlier)
        accuracy = test.accuracy_json(scores, folder.name_of(scores.model))
        folder.write_json(name("accuracy", scores.model), accuracy, keep_old=True)
        test.print_accuracy(scores)


def test_recordings(test: RecordingTest, models: list[Model], prefix: str, folder: ResultFolder) -> None:
    if not test.parts:
        say("no held-out recording has labelled segments and a frame rate, so none is scored whole")
        return
    for model in models:
        model = replace(model, path=folder.file_of(model))
        events = test.run(model, folder.name_of(model))
        folder.write_json(f"{prefix}_events{model.file_suffix}.json", events, indent=None, keep_old=True)
