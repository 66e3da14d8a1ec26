"""Running contenders in turn, and putting their figures in a table."""

import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from t7port import read_log

HERE = Path(__file__).parent
T7PORT, PEER, PROBE = ["-m", "t7port"], [HERE / "peers.py"], [HERE / "probes.py"]


def flags(**values):
    return [word for name, value in values.items() for word in [f"--{name}", value][: 1 if value is True else 2]]


def output(*words, allowed=(0,)):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    if done.returncode not in allowed:
        raise RuntimeError(f"{' '.join(map(str, words))} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def number(*words):
    return float(output(*words).split()[-1])


def seconds(*words, allowed=(0,)):
    started = time.perf_counter()
    output(*words, allowed=allowed)
    return time.perf_counter() - started


def memory_of(family):
    """Bytes, with shared pages counted once.

    Shared memory is counted for the whole system: a DataLoader's waiting batches are mapped by no process.
    """
    total = psutil.virtual_memory().shared
    for member in family:
        sizes = dict(re.findall(r"\n(Pss\w*): +(\d+)", Path(f"/proc/{member.pid}/smaps_rollup").read_text()))
        total += (int(sizes["Pss"]) - int(sizes["Pss_Shmem"])) * 1024
    return total


def training(words, batch_size, warm, timed):
    """Clips per second over `timed` batches after `warm`, peak megabytes of the process tree, and share waiting."""
    before = memory_of([])
    with tempfile.TemporaryDirectory() as results:
        words = [*words, "--result_path", results]
        with psutil.Popen([sys.executable, *map(str, words)], stdout=subprocess.PIPE, text=True) as process:
            peak, ends, over = [0], [], threading.Event()

            def watch():
                # Summing shared pages once (PSS) walks the page tables, so do it only when memory reaches a new high.
                highest = 0
                while not over.wait(0.05):
                    with suppress(psutil.Error, OSError):
                        if (resident := process.memory_info().rss) > highest * 1.02:
                            highest, family = resident, [process, *process.children(recursive=True)]
                            peak[0] = max(peak[0], memory_of(family) - before)

            watcher = threading.Thread(target=watch)
            watcher.start()
            try:
                for line in process.stdout:
                    if line.startswith("Epoch: Training"):
                        ends.append(time.perf_counter())
                        if len(ends) == warm + timed:
                            break
            finally:
                over.set()
                watcher.join()
                for member in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
        log = Path(results, "metrics_batch.log")
        waited = read_log(log)["data_wait"][warm : warm + timed].sum() if log.exists() else 0
    elapsed = ends[warm + timed - 1] - ends[warm - 1]
    return batch_size * timed / elapsed, peak[0] / 2**20, waited / elapsed


def in_turn(repeats, **contenders):
    """Each contender's results. They alternate, so that a slow minute hits all alike."""
    results = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, contender in contenders.items():
            results[name].append(contender())
    return results


def spread(values):
    def short(value):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    extremes = f" ({short(min(values))}–{short(max(values))})" if len(values) > 1 else ""
    return short(statistics.median(values)) + extremes


def row(work, unit, ours, peer="", theirs=None, target=""):
    """Print a row of medians and ranges. The ratio is above 1 where t7port is better."""
    against, ratio = "", ""
    if theirs:
        against, ratio = f"{spread(theirs)} {peer}", statistics.median(ours) / statistics.median(theirs)
        ratio = f"{ratio if unit == 'clips/s' else 1 / ratio:.2f}x"
    print(
        f"| {work} | {unit} | {spread(ours) if ours else 'not measured'} | {against or peer} | {ratio} | {target} |",
        flush=True,
    )
