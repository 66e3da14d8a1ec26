import pytest

import opts
from t7port.commands import predict
from t7port.commands.arguments import Parser
from t7port.config.options import FLAGS
from t7port.config.settings import make_options
from t7port.errors import InputError


@pytest.mark.parametrize("name", [name for name, flag in FLAGS.items() if flag.default is False])
def test_every_switch_takes_a_value(name):
    needs = ["--premodel_path", "m.t7"]  # for --bgr_premodel
    if name == "close_up":
        needs.append("--linear_probe")
    for words, expected in {(): True, ("True",): True, ("1",): True, ("false",): False, ("OFF",): False}.items():
        assert getattr(opts.parse([f"--{name}", *words, *needs]), name) is expected


def test_what_a_recipe_turns_on_can_be_turned_off():
    off = ["--amp", "off", "--freeze_bn", "false", "--lr_schedule", "none", "--pretrained_2d", "False"]
    options = opts.parse(["--recipe", "finetune", *off])
    assert (options.amp, options.freeze_bn, options.lr_schedule, options.pretrained_2d) == ("", False, "", "")


@pytest.mark.parametrize("word, decay", [("True", 0.999), ("off", 0), ("0", 0), ("0.9", 0.9)])
def test_a_flag_that_may_stand_alone_takes_those_words_too(word, decay):
    assert opts.parse(["--ema", word]).ema == decay


def test_other_words_are_refused(capsys):
    with pytest.raises(SystemExit):
        opts.parse(["--test_video", "maybe"])
    assert "--test_video takes true or false, not 'maybe'" in capsys.readouterr().err
    with pytest.raises(InputError, match="--no_val must be True or False"):
        make_options(no_val="maybe")


def test_a_switch_does_not_swallow_a_path():
    parser = Parser()
    predict.configure(parser)
    parsed = parser.parse_args(["--no_cuda", "model.t7", "--per_clip", "a.mp4", "b.mp4"])
    assert parsed.no_cuda and parsed.per_clip and parsed.videos == ["a.mp4", "b.mp4"]
