import os
import subprocess
import sys
from unittest import mock

import pytest
import torch
from helpers import ROOT, TINY, finish, free_port, logs_of, own, own_run, read_json, start, tiny_run, weights_of

from t7port import train
from t7port.config.settings import make_options
from t7port.runtime import clusters, ranks, sagemaker


def srun(count, flags_of_task):
    step = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": str(count), "SLURM_STEP_NODELIST": "127.0.0.[1-2]"}
    env = {**os.environ, **step, "MASTER_PORT": str(free_port()), "OMP_NUM_THREADS": "1"}
    return [start(flags_of_task(i), env={**env, "SLURM_PROCID": str(i), "SLURM_LOCALID": str(i)}) for i in range(count)]


@pytest.mark.parametrize("count, sharded", [(4, None), (2, True)])
def test_srun_gives_ranks_that_train_a_network_of_one_s_own_like_one_process(videos, tmp_path, count, sharded):
    model = own("without_dropout")
    # With four ranks and three clips, one rank has none.
    flags = {"batch_size": 3, "sync_bn": True, "precision": "fp64", "ema": 0.8, "color_jitter": 0.3, "n_epochs": 1}
    screens = finish(
        *srun(count, lambda i: own_run(videos, tmp_path / "ranks", model, **flags, model_parallel=sharded))
    )
    assert f"{count} ranks" in screens[0]
    alone = train(**own_run(videos, tmp_path / "alone", model, **flags))
    assert logs_of(tmp_path / "ranks") == logs_of(alone)
    for name in ("model_1.pt", "model_1_ema.pt"):
        ours, theirs = weights_of(tmp_path / "ranks" / name, model), weights_of(alone / name, model)
        torch.testing.assert_close(ours, theirs, atol=1e-9, rtol=0)


def test_a_failing_rank_prints_its_error_and_leaves_without_waiting(videos, tmp_path):
    code = """if True:
        import os, time, torch
        torch.distributed.destroy_process_group = lambda: time.sleep(1000)  # as NCCL does
        def fail(clips):
            return clips if os.environ["RANK"] == "0" else 1 / 0"""
    (tmp_path / "failing.py").write_text(code)
    tasks = srun(2, lambda i: tiny_run(videos, tmp_path / "out", transform=f"{tmp_path}/failing.py:fail"))
    screens = [task.communicate(timeout=60)[0] for task in tasks]
    assert [task.returncode for task in tasks] == [1, 1]
    assert "another rank has stopped" in screens[0] and "ZeroDivisionError" in screens[1]


@pytest.mark.parametrize("visible, expected", [(1, 0), (4, 3)])
def test_a_task_takes_the_gpu_that_slurm_shows_it(monkeypatch, visible, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    task = {"SLURM_STEP_ID": "2", "SLURM_NTASKS": "8", "SLURM_PROCID": "7", "SLURM_LOCALID": "3"}
    with mock.patch.dict(os.environ, task, SLURM_JOB_NODELIST="gpu[07-09,12],big"):
        clusters.adopt_slurm_rank()
        assert [os.environ[name] for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR")] == ["7", "8", "gpu07"]
        assert ranks.device_for(make_options()) == torch.device("cuda", expected)


def test_a_batch_script_without_srun_is_one_process():
    with mock.patch.dict(os.environ, SLURM_NTASKS="4", SLURM_PROCID="0"):
        clusters.adopt_slurm_rank()
        assert "WORLD_SIZE" not in os.environ


def test_sagemaker_starts_the_repository_as_a_source_dir(videos, tmp_path):
    """With a setup.py there, SageMaker runs `python -m main`, and gives every hyperparameter a value."""
    values = {"test_video": "True", "no_val": "False", "amp": "False", "ema": "True", "n_epochs": "1", "n_threads": "1"}
    values |= {"premodel_path": str(TINY), "sample_size": "20x24", "sample_duration": "8", "start_method": "spawn"}
    env = {"SM_CHANNEL_TRAINING": str(videos), "SM_MODEL_DIR": str(tmp_path), "SM_NUM_GPUS": "0"}
    words = [word for name, value in values.items() for word in (f"--{name}", value)]
    subprocess.run([sys.executable, "-m", "main", *words], cwd=ROOT, env={**os.environ, **env}, check=True)
    assert read_json(tmp_path / "val_accuracy_ema.json")["videos_scored"] == 4


def test_sagemaker_resumes_from_its_checkpoint_folder(videos, finished, tmp_path, monkeypatch):
    monkeypatch.setattr(sagemaker, "CHECKPOINTS", str(tmp_path))
    for epochs in (1, 3):  # each job has new output folders
        monkeypatch.setenv("SM_OUTPUT_DATA_DIR", str(tmp_path.parent / f"{tmp_path.name}_output_{epochs}"))
        monkeypatch.setenv("SM_MODEL_DIR", str(tmp_path.parent / f"{tmp_path.name}_model_{epochs}"))
        assert train(**tiny_run(videos, None, n_epochs=epochs)) == tmp_path
    assert logs_of(tmp_path.parent / f"{tmp_path.name}_output_3") == logs_of(finished)
    assert "model_3.t7" in os.listdir(os.environ["SM_MODEL_DIR"])
