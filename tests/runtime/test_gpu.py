"""The CUDA paths against the CPU's. They are skipped where there is no GPU."""

import json
import signal

import numpy as np
import pytest
import replay as replaying
import torch
from helpers import (
    REFERENCE,
    finish,
    free_port,
    logs_of,
    node,
    read_json,
    read_until,
    start,
    t7port,
    tiny_run,
    weights_of,
)
from replay import replay
from test_speed_rewrites import assert_trains_alike

from t7port import TaskQueue, read_run, train
from t7port.models.architectures.lua import resnet
from t7port.models.initialisation import draw_weights
from t7port.runtime.transfer import Uploader
from t7port.tasks.worker import shared_array
from t7port.torch7.random import Torch7RNG

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def flags_for(videos, tmp_path, without_dropout):
    """Flags of a run without dropout, whose masks differ between devices."""

    def make(name, **flags):
        device = {"no_cuda": name == "cpu" or None, "n_gpus": 1}
        return tiny_run(videos, tmp_path / name, premodel_path=without_dropout, **device, **flags)

    return make


def assert_alike(ours, theirs, model="model_2.t7"):
    assert logs_of(ours) == logs_of(theirs)
    torch.testing.assert_close(weights_of(ours / model), weights_of(theirs / model), atol=1e-9, rtol=1e-9)


@pytest.mark.parametrize("name", ["activitynet", "finetune", "resnet50_weight_init", "resume"])
def test_recorded_runs_match_on_a_gpu_too(name, tmp_path, monkeypatch):
    lay_out = replaying.lay_out
    monkeypatch.setattr(
        replaying, "lay_out", lambda *run: [*(w for w in lay_out(*run) if w != "--no_cuda"), "--n_gpus=1"]
    )
    assert max(replay(REFERENCE, name, tmp_path)) <= 1e-9
    assert not read_json(tmp_path / "results/opts.json")["no_cuda"]


def test_the_whole_recipe_in_float64(flags_for, capsys):
    flags = {"precision": "fp64", "ema": 0.8, "accumulate": 2, "clip_grad": 1, "freeze_epochs": 1, "mixup": 1}
    flags |= {"cutmix": 1, "class_weights": "1,2,3,4", "label_smoothing": 0.1, "test_video": True, "n_threads": 2}
    cpu, gpu = (train(**flags_for(name, **flags, preview_every=1, prof=2)) for name in ("cpu", "gpu"))
    assert f"using {torch.cuda.get_device_name()}" in capsys.readouterr().out
    assert_alike(gpu, cpu, "model_2_ema.t7")
    assert read_json(gpu / "val_accuracy.json") == read_json(cpu / "val_accuracy.json")
    assert any(event.get("cat") == "kernel" for event in read_json(gpu / "trace.json")["traceEvents"])


@pytest.mark.parametrize(
    "flags, tolerance",
    [
        ({"legacy": True, "n_classes": 4}, 2e-4),
        ({}, 0.01),
        ({"optimizer": "adamw", "learning_rate": 1e-3}, 0.01),
        ({"compile": True}, 0.01),
        ({"amp": "bfloat16"}, 0.05),
        ({"amp": "float16"}, 0.05),
    ],
    ids=str,
)
def test_single_and_half_precision_follow_the_cpu(flags_for, flags, tolerance):
    flags = {"learning_rate": 0.01, "batch_size": 7, **flags}
    gpu = read_run(train(**flags_for("gpu", **flags)))
    cpu = read_run(train(**flags_for("cpu", **{**flags, "amp": "", "compile": False, "precision": "fp64"})))
    np.testing.assert_allclose(gpu.train_batch["loss"], cpu.train_batch["loss"], rtol=tolerance)
    np.testing.assert_allclose(gpu.val["loss"], cpu.val["loss"], rtol=tolerance)


def test_a_run_moves_between_devices(flags_for):
    flags = {"precision": "fp64", "n_epochs": 3, "ema": 0.8}
    for epoch, no_cuda in enumerate((False, True, False), 1):
        moved = train(**{**flags_for("moved", **flags), "n_epochs": epoch, "no_cuda": no_cuda})
    assert_alike(moved, train(**flags_for("cpu", **flags)), "model_3_ema.t7")


def test_a_run_with_dropout_resumes_after_a_signal(videos, tmp_path):
    flags = {"no_cuda": None, "n_gpus": 1, "precision": "fp64", "n_epochs": 4, "n_threads": 2}
    process = start(tiny_run(videos, tmp_path / "stopped", **flags))
    read_until(process, "Training [1][2/")
    process.send_signal(signal.SIGTERM)
    assert "the same command resumes" in process.communicate(timeout=60)[0]
    stopped, whole = (train(**tiny_run(videos, tmp_path / name, **flags)) for name in ("stopped", "whole"))
    assert_alike(stopped, whole, "model_4.t7")


@pytest.mark.parametrize("sharded", [None, True])
def test_two_ranks(flags_for, sharded, tmp_path):
    flags = {"precision": "fp64", "sync_bn": True, "batch_size": 5, "ema": 0.8, "test_video": True, "n_threads": 1}
    ours = flags_for("gpu", **flags, model_parallel=sharded)
    if torch.cuda.device_count() > 1:
        processes = [start({**ours, "n_gpus": 2})]
    elif sharded:
        pytest.skip("needs two GPUs")
    else:  # NCCL wants a GPU for each rank
        port = free_port()
        processes = [node({**ours, "backend": "gloo"}, port, "--nnodes=2", f"--node_rank={i}") for i in (0, 1)]
    assert f"{torch.cuda.get_device_name()}, 2 ranks" in finish(*processes)[0]
    assert_alike(tmp_path / "gpu", train(**flags_for("cpu", **flags)))


def test_sharding_over_gloo_is_refused(flags_for, capsys):
    assert t7port("train", **flags_for("gpu", model_parallel=True, backend="gloo")) == 1
    assert "needs --backend nccl" in capsys.readouterr().err


@pytest.mark.parametrize("shape", [(16, 32, 32), (3, 30, 45)], ids=str)
def test_rewrites_of_a_resnet_in_float64(shape):
    plain = resnet(10, "A", 3, shape).double()
    draw_weights(plain, Torch7RNG())
    plain[1].weight.data[::2] *= -1
    assert_trains_alike(plain.cuda(), torch.randn(4, 3, *shape, dtype=torch.float64, device="cuda"), 1e-8)


def test_predict(finished, videos, tmp_path):
    for name, flags in {"cpu": {"no_cuda": True}, "gpu": {}}.items():
        assert t7port("predict", finished / "model_3.t7", videos, output=tmp_path / f"{name}.json", **flags) == 0
    cpu, gpu = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("cpu", "gpu"))
    for ours, theirs in zip(gpu, cpu, strict=True):
        scores = [{found["label"]: found["score"] for found in result["labels"]} for result in (ours, theirs)]
        assert scores[0] == pytest.approx(scores[1], abs=0.01)


def test_batches_arrive_whole_from_slots_that_grow_and_are_reused():
    def job(i):
        array = shared_array([(i // 10 + 1) << 20])
        array[:] = i
        return array

    # The second finds every slot pinned already, and is refused.
    uploaders, arrived = [Uploader(torch.device("cuda", 0)) for _ in range(2)], []

    def take(array):
        arrived.append(sum(uploader.put(array) for uploader in uploaders))
        pinned.append(torch.from_numpy(array).is_pinned())

    pinned = []
    with TaskQueue(2) as queue:
        for i in range(30):
            queue.addjob(lambda i=i: job(i), take)
    assert [tensor.unique().tolist() for tensor in arrived] == [[2 * i] for i in range(30)] and all(pinned)
