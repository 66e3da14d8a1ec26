import os
import shutil
import tarfile

import pytest
import torch
from helpers import REFERENCE, TINY, tiny_run
from hypothesis import settings

import t7port
from t7port.commands.demo.drawing import draw_videos

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["T7PORT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """Tiny networks gain nothing from more, and tests that run side by side would wait for each other's threads."""
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(params=[1, 2])
def threads(request):
    """With two, the rewrites share their work out to lanes."""
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(1)


@pytest.fixture(scope="module", autouse=True)
def cpu_only(request):
    """Outside test_gpu.py, expected values are the CPU's, here and in the processes that tests start."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.name != "test_gpu.py":
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
            patch.setattr(torch.cuda, "device_count", lambda: 0)
        yield


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """The frame folders and annotations of the recorded Lua runs."""
    root = tmp_path_factory.mktemp("drawn")
    with tarfile.open(REFERENCE / "drawn.tar.xz") as archive:
        archive.extractall(root, filter="data")
    return root


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """Four classes of five MP4s of 24 frames: 16 for training and 4 for validation."""
    root = tmp_path_factory.mktemp("videos")
    draw_videos(root, 5, size=(48, 36))
    return root


@pytest.fixture(scope="session")
def finished(videos, tmp_path_factory):
    """A result folder of three epochs and the test. Copy it before changing it."""
    return t7port.train(**tiny_run(videos, tmp_path_factory.mktemp("finished"), n_epochs=3, test_video=True))


@pytest.fixture
def without_dropout(tmp_path):
    """The tiny network's file, with a dropout ratio of 0."""
    network = t7port.load_t7(TINY)
    network["modules"][-3].fields["p"] = 0
    t7port.save_t7(tmp_path / "start.t7", network)
    return tmp_path / "start.t7"


@pytest.fixture
def run(finished, tmp_path):
    """A copy of the finished run, to change."""
    return shutil.copytree(finished, tmp_path / "run")
