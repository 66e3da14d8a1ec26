"""The rows that time networks alone, in float32 on the CPU, against the best of the usual ways to run them.

python benchmarks/probes.py network NETWORK train|infer WAY prints one way's clips per second.
"""

import importlib.util
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import peers
import torch
from measure import PROBE, number, row
from torch.nn import functional

BATCH, N_CLASSES, STEPS = 8, 101, 5
OWN = f"{Path(__file__).with_name('own_network.py')}:Network"
NETWORKS = {
    "ResNet-18": {"model": "resnet"},
    "R(2+1)D-18": {"model": "resnet2p1d"},
    "ResNeXt-50": {"model": "resnext", "resnet_depth": 50, "shortcut_type": "B"},
    "a CNN of one's own": {"model": OWN},
}
TRAINING_PEERS = ("plain", "channels-last", "compiled")
RUNTIMES = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}  # each takes part if it is installed


def compare(bench, name):
    installed = [way for way, module in RUNTIMES.items() if importlib.util.find_spec(module)]
    for job, title, ways in (
        ("train", "training", TRAINING_PEERS),
        ("infer", "inference", (*TRAINING_PEERS, *installed)),
    ):
        time_of = partial(partial, number, *PROBE, "network", name, job)
        trial = {way: time_of(way)() for way in ways}  # only the best is then timed in turn with ours
        best = max(trial, key=trial.get)
        rates = bench.in_turn(ours=time_of("t7port"), best=time_of(best))
        others = ", ".join(f"{way} {rate:.3g}" for way, rate in trial.items() if way != best)
        target = "2x" if name == "ResNet-18" else "1.5x"
        row(f"{name} {title}, batch {BATCH}", "clips/s", rates["ours"], f"{best} ({others})", rates["best"], target)


ROWS = {key: partial(compare, name=name) for key, name in zip(("resnet", "resnet2p1d", "resnext", "own"), NETWORKS)}


def our_model(name):
    from t7port.config.settings import make_options
    from t7port.models.architectures import new_model
    from t7port.torch7.random import Torch7RNG

    options = make_options(**NETWORKS[name], n_classes=N_CLASSES)
    return new_model(options, options, Torch7RNG()), options


def our_step(name, job, clips, targets):
    from t7port.evaluation.batches import RankBatch
    from t7port.runtime.hardware import Hardware
    from t7port.runtime.ranks import Ranks
    from t7port.training.learner import Learner

    (model, options), hardware = our_model(name), Hardware(torch.device("cpu"))
    if job == "infer":
        return partial(hardware.evaluate, hardware.scorer(model), clips)
    learner = Learner(model, {}, 1, options, hardware, Ranks(hardware.device))
    batch = RankBatch(clips, targets, list(range(BATCH)), targets.tolist(), [BATCH], 0, 0, 0, 0)

    def step():
        with learner.accumulating(batch, 0, 1):
            learner.backward(functional.nll_loss(learner.forward(clips), targets))
            learner.step(1e-3, 0)

    return step


def peer_step(name, job, way, clips, targets):
    """The peers run the same layers of `torch.nn`, without t7port's rewrites."""
    network = (peers.resnet(18, N_CLASSES) if name == "ResNet-18" else our_model(name)[0].network).train(job == "train")
    if way in RUNTIMES:
        return exported_step(network, way, clips)
    if way != "plain":
        network.to(memory_format=torch.channels_last_3d)
        clips = clips.contiguous(memory_format=torch.channels_last_3d)
    if way == "compiled":
        network = torch.compile(
            network, options={"freezing": job == "infer"}
        )  # which folds batch norm and packs weights
    if job == "infer":
        return torch.no_grad()(partial(network, clips))
    optimiser = torch.optim.SGD(network.parameters(), 1e-3, 0.9, 0.9)

    def step():
        optimiser.zero_grad()
        functional.cross_entropy(network(clips), targets).backward()
        optimiser.step()

    return step


def exported_step(network, way, clips):
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/network.onnx"
        torch.onnx.export(network, (clips,), path, input_names=["clips"], external_data=False, verbose=False)
        if way == "ONNX Runtime":
            import onnxruntime

            return partial(onnxruntime.InferenceSession(path).run, None, {"clips": clips.numpy()})
        import openvino

        compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return partial(compiled, clips.numpy())


def clips_per_second(name, job, way):
    clips, targets = torch.randn(BATCH, 3, 16, 112, 112) * 60, torch.arange(BATCH)
    step = our_step(name, job, clips, targets) if way == "t7port" else peer_step(name, job, way, clips, targets)
    times = []
    for _ in range(2 + STEPS):  # the first two compile, and fill the allocator
        started = time.perf_counter()
        step()
        times.append(time.perf_counter() - started)
    return BATCH / statistics.median(times[2:])
