import os
import signal
import subprocess
import sys
import time
import traceback
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from helpers import all_end

from t7port import TaskQueue, shared_array
from t7port.tasks import task_queue
from t7port.tasks.task_queue import JobFailed
from t7port.tasks.worker import report_progress

methods = pytest.mark.parametrize("method", ["fork", "spawn"])


@methods
def test_closures_run_in_workers_and_callbacks_in_order(method):
    seen = []
    with TaskQueue(3, lambda number: os.environ.update(WORKER=str(number)), start_method=method) as queue:
        for i in range(12):

            def job(i=i):
                time.sleep((12 - i) / 200)
                return i, os.environ["WORKER"]

            queue.addjob(job, lambda i, worker: seen.append((i, worker)))
            assert i - len(seen) < 6, "the queue is bounded"
        queue.then(lambda: seen.append((12, "1")))
    assert [i for i, _ in seen] == list(range(13))
    assert {worker for _, worker in seen} == {"1", "2", "3"}


def filled(value):
    array = shared_array((300, 300))
    array[:] = value
    return array


def test_slots_are_reused_but_never_under_a_kept_batch():
    addresses, kept = set(), []
    with TaskQueue(2) as queue:
        for i in range(40):
            queue.addjob(lambda i=i: filled(i), lambda array: addresses.add(array.ctypes.data))
        for i in range(40):
            queue.addjob(lambda i=i: (filled(i), np.full(50_000 + i, i)), lambda *arrays: kept.append(arrays))
    assert len(addresses) <= 6
    assert all((a == i).all() and (b == i).all() and len(b) == 50_000 + i for i, (a, b) in enumerate(kept))


def test_large_jobs_and_replies_do_not_deadlock():
    text, lengths = "x" * 3_000_000, []
    with TaskQueue(1) as queue:
        for _ in range(4):
            queue.addjob(lambda: text * 2, lambda reply: lengths.append(len(reply)))
    assert lengths == [6_000_000] * 4


def test_an_exception_arrives_with_its_traceback():
    def divide_by_nothing():
        return 1 / 0

    results = []
    with TaskQueue(2) as queue:
        queue.addjob(divide_by_nothing)
        queue.addjob(lambda: 7, results.append)
        with pytest.raises(ZeroDivisionError) as caught:
            queue.synchronize()
    assert "in divide_by_nothing" in "".join(traceback.format_exception(caught.value))
    assert results == [7]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_hung_worker_is_replaced(fault, tmp_path):
    def job(i):
        if i == 2 and not (tmp_path / "once").exists():
            (tmp_path / "once").touch()
            os.kill(os.getpid(), fault)
        return filled(i)

    seen = []
    with TaskQueue(2, timeout=1) as queue:
        first = queue.pids
        for i in range(8):
            queue.addjob(lambda i=i: job(i), lambda array: seen.append(array.mean()))
        queue.synchronize()
        assert len(set(first) & set(queue.pids)) == 1
    assert seen == list(range(8))


def test_workers_outlive_a_hangup_and_a_closed_output():
    def lose_the_terminal():
        reading, writing = os.pipe()
        os.close(reading)
        sys.stdout = open(writing, "w")  # noqa: SIM115

    def job():
        os.kill(os.getpid(), signal.SIGHUP)
        print("nobody reads this")
        return os.getpid()

    seen = []
    with TaskQueue(1, lose_the_terminal) as queue:
        first = queue.pids
        for _ in range(2):
            queue.addjob(job, seen.append)
    assert seen == first * 2


def test_workers_are_not_forked_on_macos(monkeypatch):
    seen = []
    monkeypatch.setattr(task_queue, "sys", SimpleNamespace(platform="darwin"))
    with TaskQueue(1) as queue:
        queue.addjob(lambda: task_queue.sys.platform, seen.append)
    assert seen == [sys.platform], "a forked worker would have inherited the patch"


def test_a_job_that_keeps_failing_names_its_video():
    def crash():
        report_progress("clips/cursed.mp4")
        os._exit(1)

    with pytest.raises(JobFailed, match="clips/cursed.mp4: the worker died, 3 times"), TaskQueue(1) as queue:
        queue.addjob(crash)


SCRIPT = """
import sys, time, t7port
if __name__ == "__main__":
    queue = t7port.TaskQueue(2, start_method=sys.argv[1])
    for late_global in (1, 2):
        queue.addjob(lambda: (late_global, "torch" in sys.modules), print)
    queue.synchronize()
    queue.addjob(lambda: time.sleep(100))
    print(*queue.pids, flush=True)
    time.sleep(100)
"""


@methods
def test_nothing_outlives_a_killed_parent(method, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py", method], stdout=subprocess.PIPE, text=True
    ) as parent:
        assert [parent.stdout.readline() for _ in range(2)] == ["1 False\n", "2 False\n"]
        os.kill(int(parent.stdout.readline().split()[1]), signal.SIGSTOP)
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(family) >= 2 and all_end(family)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a mount namespace")
def test_a_batch_of_128_needs_no_room_in_dev_shm(drawn):
    small_shm = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"', "-"]
    if subprocess.run(["env", *small_shm, "true"], capture_output=True).returncode:
        pytest.skip("mount namespaces are not allowed here")
    script = f"""if True:
        from t7port import TaskQueue, open_video
        from t7port.data.batches import batch_job, ClipPlan, LoaderOptions
        from t7port.video.crops import Crop
        video = open_video({str(drawn / "activitynet/v_KG4M3Y3CGl3")!r}).describe()
        with TaskQueue(2) as queue:
            job = batch_job([ClipPlan(video, range(16), Crop(), 0)] * 128, LoaderOptions())
            queue.addjob(job, lambda batch: print(batch.inputs.nbytes, batch.inputs[127].any()))"""
    assert subprocess.check_output([*small_shm, sys.executable, "-c", script], text=True) == "308281344 True\n"
