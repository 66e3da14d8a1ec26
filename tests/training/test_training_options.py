"""Each option against a loop written with torch's own parts."""

import numpy as np
import pytest
import torch
from helpers import TINY, read_json, tiny_run, weights_of
from torch import nn
from torch.optim import SGD, Adam, AdamW, lr_scheduler, swa_utils

from t7port import load_model, read_run, train
from t7port.config.options import Options
from t7port.evaluation.metrics import count_correct
from t7port.models.model import Model
from t7port.runtime import hardware
from t7port.training import loop, schedules
from t7port.training.augmentation import mix_clips
from t7port.training.checkpoints.progress import Plateau, Progress
from t7port.training.criterion import Criterion, class_weights


@pytest.fixture
def recorded(videos, tmp_path, without_dropout, monkeypatch):
    """Train without dropout in float64. Gives the run, its first network, and the batches that it saw."""

    def run(**flags):
        batches, make = [], loop.Trainer._train_batch_for

        def noting(self, plan):
            train_batch = make(self, plan)

            def note(batch):
                batches.append((batch.inputs.clone(), batch.targets.clone()))
                train_batch(batch)

            return note

        monkeypatch.setattr(loop.Trainer, "_train_batch_for", noting)
        settings = {"premodel_path": without_dropout, "precision": "fp64", "save_initial_checkpoint": True}
        out = train(**tiny_run(videos, tmp_path / "out", **{**settings, **flags}))
        return read_run(out), load_model(out / "model_0.t7", weights_of(out / "model_0.t7").dtype).train(), batches

    return run


def flat(model):
    return torch.cat([tensor.flatten() for tensor in model.state_dict().values()])


def lua_sgd(parameters):
    return SGD(parameters, 0.05, 0.9, 0.9)


CASES = {
    "dampening": ({"dampening": 0.2, "weight_decay": 0.1}, lambda p: SGD(p, 0.05, 0.9, 0.2, 0.1), None),
    "nesterov": ({"nesterov": True}, lambda p: SGD(p, 0.05, 0.9, nesterov=True), None),
    "adam": ({"optimizer": "adam", "weight_decay": 0.1}, lambda p: Adam(p, 0.05, weight_decay=0.1), None),
    "adamw": ({"optimizer": "adamw", "weight_decay": 0.1}, lambda p: AdamW(p, 0.05, weight_decay=0.1), None),
    "cosine": ({"lr_schedule": "cosine"}, lua_sgd, lambda o: lr_scheduler.CosineAnnealingLR(o, 8)),
    "exponential": (
        {"lr_schedule": "exponential", "lr_decay_rate": 0.25, "lr_decay_steps": 2},
        lua_sgd,
        lambda o: lr_scheduler.ExponentialLR(o, 0.5),
    ),
    "step": ({"lr_schedule": "step", "lr_step_epochs": 1}, lua_sgd, lambda o: lr_scheduler.StepLR(o, 4)),
    "warmup": ({"warmup_epochs": 1}, lua_sgd, lambda o: lr_scheduler.LinearLR(o, 1 / 4, total_iters=3)),
    "clip_grad": ({"clip_grad": 0.1}, lua_sgd, None),
    "accumulate": ({"accumulate": 3}, lua_sgd, None),
    "label_smoothing": ({"label_smoothing": 0.2, "class_weights": "1,2,3,4"}, lua_sgd, None),
    "freeze_epochs": ({"freeze_epochs": 1, "weight_decay": 0.1}, lambda p: SGD(p, 0.05, 0.9, 0.9, 0.1), None),
    "ema": ({"ema": 0.7}, lua_sgd, None),
    "max_steps_per_epoch": ({"max_steps_per_epoch": 2}, lua_sgd, None),
}


@pytest.mark.parametrize("name", CASES)
def test_against_plain_torch(recorded, name):
    flags, make_optimiser, make_schedule = CASES[name]
    run, model, batches = recorded(**flags)
    assert len(batches) == 2 * flags.get("max_steps_per_epoch", 4)
    optimiser = make_optimiser(model.parameters())
    schedule = make_schedule and make_schedule(optimiser)
    weights = torch.tensor([1.0, 2, 3, 4], dtype=torch.float64) if "class_weights" in flags else None
    criterion = nn.CrossEntropyLoss(weights, label_smoothing=flags.get("label_smoothing", 0))
    groups = [[0, 1, 2], [3], [4, 5, 6], [7]] if name == "accumulate" else [[i] for i in range(len(batches))]
    losses, norms = [], []
    for group in groups:
        model[:-2].requires_grad_(name != "freeze_epochs" or group[0] >= 4)
        for i in group:
            loss = criterion(model(batches[i][0]), batches[i][1])
            (loss / len(group)).backward()
            losses.append(loss.item())
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), flags.get("clip_grad", np.inf)).item())
        optimiser.step()
        optimiser.zero_grad()
        if schedule:
            schedule.step()
    np.testing.assert_allclose(run.train_batch["loss"], losses, rtol=1e-4)
    np.testing.assert_allclose(run.metrics_batch["grad_norm"].dropna(), norms, rtol=1e-4)
    # Adam turns the rounding noise in a bias that batch norm cancels into steps of about 1e-9.
    torch.testing.assert_close(
        weights_of(run.path / "model_2.t7"), flat(model), atol=1e-6 if "adam" in name else 1e-10, rtol=1e-9
    )


def test_ema_is_torchs_average_of_the_weights_after_each_update(recorded):
    run, model, _ = recorded(ema=0.7, max_steps_per_epoch=1, n_epochs=8, checkpoint=1)
    average = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.7), use_buffers=True)
    for epoch in range(1, 9):
        average.update_parameters(load_model(run.path / f"model_{epoch}.t7", torch.float64))
        assert weights_of(run.path / f"model_{epoch}_ema.t7").equal(flat(average.module))
    assert read_json(run.path / "best_ema.json")["loss"] == pytest.approx(run.metrics["val_ema_loss"].min(), rel=1e-4)


@pytest.mark.parametrize("flags", [{}, {"compile": True}, {"amp": "bfloat16"}, {"amp": "float16"}], ids=str)
def test_fast_paths_follow_the_plain_float32_loop(recorded, flags, monkeypatch):
    monkeypatch.setattr(hardware, "native_half_types", lambda device: [torch.bfloat16, torch.float16])
    compiled, compile = [], torch.compile
    # Tracing is ours to get right; generating C++ would only add minutes.
    monkeypatch.setattr(torch, "compile", lambda model: compiled.append(model) or compile(model, backend="aot_eager"))
    run, model, batches = recorded(precision="fp32", n_epochs=1, batch_size=8, learning_rate=0.01, **flags)
    optimiser, losses = SGD(model.parameters(), 0.01, 0.9, 0.9), []
    for inputs, targets in batches:
        loss = nn.functional.nll_loss(model(inputs), targets)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    np.testing.assert_allclose(run.train_batch["loss"], losses, rtol=0.05 if "amp" in flags else 1e-4)
    assert len(compiled) == ("compile" in flags)
    assert bool(torch.load(run.path / "checkpoints/epoch_0001.pt")["scaler"]) == (flags.get("amp") == "float16")


def test_amp_stays_in_float32_where_it_is_not_native(videos, finished, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(hardware, "native_half_types", lambda device: [])
    train(**tiny_run(videos, tmp_path, n_epochs=3, amp=True))
    assert "staying in float32" in capsys.readouterr().err
    assert weights_of(tmp_path / "model_3.t7").equal(weights_of(finished / "model_3.t7"))


def test_plateau(recorded):
    run, _, _ = recorded(lr_schedule="plateau", lr_patience=0, lr_decay_rate=0.5, n_epochs=6, learning_rate=0.5)
    optimiser, rates = SGD([torch.zeros(1)], 0.5), []
    schedule = lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=0)
    for loss in run.val["loss"]:
        rates.append(optimiser.param_groups[0]["lr"])
        schedule.step(loss)
    assert run.train["lr"].tolist() == pytest.approx(rates, rel=1e-4) and rates[-1] < 0.5
    ours = schedules.Schedule(Options(lr_patience=2), Progress.starting(1, 0))
    for loss in (3, 2, 2, 2, 2, 2, 1):
        ours.note_validation(loss)
    assert ours.progress.plateau == Plateau(best=1, waited=0, falls=1)


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_mixing_gives_each_label_its_share_of_the_pixels(kind):
    targets = torch.tensor([0, 1, 2, 3, 1])
    inputs = nn.functional.one_hot(targets).double().view(5, 4, 1, 1, 1).repeat(1, 1, 2, 9, 11)
    outputs = torch.randn(5, 4, dtype=torch.float64).log_softmax(1)
    for seed in range(10):
        mixed, mix = mix_clips(inputs, kind == "mixup", kind == "cutmix", np.random.default_rng(seed))
        expected = nn.functional.cross_entropy(outputs, mixed.mean((2, 3, 4)), label_smoothing=0.1)
        torch.testing.assert_close(Criterion(None, 0.1)(outputs, targets, targets.tolist(), mix), expected)
        assert (set(mixed.unique().tolist()) <= {0, 1}) == (kind == "cutmix")
    assert not mixed.equal(inputs)


def test_balanced_class_weights():
    assert class_weights("balanced", [0, 0, 0, 1], Model(nn.Identity(), {}, 3, ["a", "b"])) == [2 / 3, 2, 0]


def test_a_tie_goes_to_the_lower_class_and_nan_is_never_right():
    outputs = torch.tensor([[1, 1 + 1e-12, 0], [1, 1 + 1e-12, 0], [np.nan] * 3], dtype=torch.float64)
    top1 = [count_correct(row[None], torch.tensor([target]))[0] for row, target in zip(outputs, [0, 1, 0])]
    assert top1 == [1, 0, 0]


def test_debug_takes_a_few_steps_of_every_phase(videos, tmp_path):
    for batch_size in (2, 1):
        run = read_run(train(**tiny_run(videos, tmp_path, debug=True, n_epochs=1000, batch_size=batch_size)))
    assert run.path == tmp_path / "debug" and (len(run.train_batch), len(run.val)) == (3, 1)
    assert run.accuracy["val"]["videos_scored"] == 3


def test_freeze_bn_keeps_the_statistics(videos, tmp_path):
    trained = load_model(train(**tiny_run(videos, tmp_path, freeze_bn=True, learning_rate=1e-3)) / "model_2.t7")
    loaded = load_model(TINY)
    assert all(map(torch.equal, trained.buffers(), loaded.buffers())) and not trained[1].weight.equal(loaded[1].weight)


def test_a_batch_of_one(videos, tmp_path):
    assert weights_of(train(**tiny_run(videos, tmp_path, batch_size=1, n_epochs=1)) / "model_1.t7").isfinite().all()
