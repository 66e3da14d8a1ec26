import json
import os
from functools import partial

import psutil
import pytest
import torch
from helpers import (
    all_end,
    finish,
    free_port,
    logs_of,
    node,
    read_json,
    read_until,
    start,
    tiny_run,
    weights_of,
)

from t7port import read_log, train
from t7port.config.settings import make_options
from t7port.runtime import ranks
from t7port.training import launch

# Shares are uneven in training, and the last validation batch leaves a rank with nothing.
FLAGS = {"batch_size": 5, "test_batch_size": 11, "sync_bn": True, "precision": "fp64", "test_video": True, "ema": 0.8}
FLAGS |= {"accumulate": 2, "clip_grad": 1, "freeze_epochs": 1, "class_weights": "1,2,3,4", "n_epochs": 3}


@pytest.fixture(scope="module")
def alone(videos, tmp_path_factory):
    return train(**tiny_run(videos, tmp_path_factory.mktemp("alone"), **FLAGS))


def assert_like(folder, alone):
    assert logs_of(folder) == logs_of(alone)
    for name in ("model_3.t7", "model_3_ema.t7"):
        torch.testing.assert_close(weights_of(folder / name), weights_of(alone / name), atol=1e-9, rtol=0)
    assert read_json(folder / "best.json") == pytest.approx(read_json(alone / "best.json"), abs=1e-9)
    assert read_json(folder / "val_accuracy.json") == read_json(alone / "val_accuracy.json")


def test_two_torchrun_nodes_and_only_the_first_writes(videos, alone, tmp_path):
    port = free_port()
    nodes = [node(tiny_run(videos, tmp_path / str(i), **FLAGS), port, "--nnodes=2", f"--node_rank={i}") for i in (0, 1)]
    assert ["TRAINING SUMMARY" in screen for screen in finish(*nodes)] == [True, False]
    assert_like(tmp_path / "0", alone)
    assert not (tmp_path / "1").exists()


def test_model_parallel_and_one_process_resume_each_other(videos, alone, tmp_path):
    flags = tiny_run(videos, tmp_path, **FLAGS, model_parallel=True)
    train(**{**flags, "n_epochs": 1, "test_video": None})
    finish(node(flags, free_port(), "--nproc_per_node=2"))
    assert_like(tmp_path, alone)
    assert weights_of(tmp_path / "checkpoints/epoch_0003.pt").equal(weights_of(tmp_path / "model_3.t7"))
    train(**flags, begin_epoch=3)  # one process, from what the ranks saved after epoch 2
    assert_like(tmp_path, alone)


def test_ranks_that_start_by_themselves_and_one_with_no_clips(videos, tmp_path):
    options = make_options(**tiny_run(videos, tmp_path, batch_size=1, n_epochs=1, n_threads=1))
    ranks.start_team(ranks.Team(2), partial(launch._as_rank, options))
    single = train(**tiny_run(videos, tmp_path / "single", batch_size=1, n_epochs=1))
    assert read_log(tmp_path / "train_batch.log")["loss"].tolist() == pytest.approx(
        read_log(single / "train_batch.log")["loss"].tolist(), rel=1e-3
    )


def test_sagemaker_hosts_a_dying_rank_and_the_rerun(videos, alone, tmp_path, monkeypatch):
    hosts = ["127.0.0.1", "127.0.0.2"]
    folders = {
        "SM_CHANNEL_TRAINING": videos,
        "SM_OUTPUT_DATA_DIR": tmp_path / "out",
        "SM_MODEL_DIR": tmp_path / "model",
    }
    for name, value in {**folders, "SM_NUM_GPUS": 0}.items():
        monkeypatch.setenv(name, str(value))
    flags, team = tiny_run(None, None, **FLAGS), {"SM_HOSTS": json.dumps(hosts), "MASTER_PORT": str(free_port())}
    first, second = (
        start({**flags, "n_epochs": 10**6}, env={**os.environ, **team, "SM_CURRENT_HOST": h}) for h in hosts
    )
    with first, second:
        read_until(first, "training epoch # 2")
        family = psutil.Process(second.pid).children(recursive=True)
        for member in family:
            member.kill()
        assert "another rank has stopped" in first.communicate(timeout=30)[0]
    assert first.returncode == second.returncode == 1 and all_end(family)
    train(**{**flags, "begin_epoch": 2})
    assert_like(tmp_path / "out", alone)
    assert {"model_best.pt", "model_3.t7", "opts.json"} <= {path.name for path in (tmp_path / "model").iterdir()}


@pytest.mark.parametrize(
    "flags, present, expected",
    [
        ({}, 4, [0, 1]),
        ({}, 1, [0]),
        ({"gpu_id": 3, "n_gpus": 8}, 4, [2, 3]),
        ({"gpu_ids": "4,1"}, 4, [3, 0]),
        ({"no_cuda": True}, 4, []),
    ],
)
def test_choice_of_gpus(monkeypatch, flags, present, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: present)
    assert ranks.gpus_for(make_options(**flags)) == expected
    assert ranks.team_to_start(make_options(**flags)) == (ranks.Team(2) if len(expected) == 2 else None)
