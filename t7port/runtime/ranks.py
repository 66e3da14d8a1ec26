"""Ranks: starting them, and what they send to each other."""

import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from t7port.config.settings import number_list
from t7port.config.training import HardwareOptions
from t7port.errors import InputError, Interrupted, T7portError, exit_status
from t7port.runtime import sagemaker
from t7port.runtime.clusters import become_rank, leaving_when_a_rank_fails
from t7port.runtime.signals import Signals

T = TypeVar("T")
# A dead rank is noticed at once. These only bound the wait for one that is stuck, or that scans a huge dataset.
STEP_TIMEOUT, CONTROL_TIMEOUT = timedelta(hours=1), timedelta(hours=24)


@dataclass(frozen=True)
class Ranks:
    """This process among the others. Alone, every method is trivial."""

    device: torch.device
    rank: int = 0
    count: int = 1
    control: Any = None  # a CPU group: agreeing on small things must not wait for the GPU

    @property
    def first(self) -> bool:
        return self.rank == 0

    def share(self, items: Sequence[T]) -> list[T]:
        """This rank's part of a batch. The first rank's is never empty."""
        start, end = (-(-len(items) * rank // self.count) for rank in (self.rank, self.rank + 1))
        return list(items[start:end])

    def all_gather(self, value: T) -> list[T]:
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, self.control)
        return values

    def sum_of_each(self, *tensors: Tensor) -> list[Tensor]:
        """Each small tensor's sum over the ranks, flattened and in float64. It takes one exchange."""
        sums = torch.cat([tensor.detach().double().flatten() for tensor in tensors])
        if self.count > 1:
            dist.all_reduce(sums)
        return list(sums.split([tensor.numel() for tensor in tensors]))

    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        """Copy the first rank's values to the others, in place."""
        if self.count > 1:
            for tensor in tensors:
                dist.broadcast(tensor, 0)

    def send(self, value: Any) -> None:
        """From the first rank to the others, which call `receive`."""
        if self.count > 1:
            dist.broadcast_object_list([value], 0, self.control)

    def receive(self) -> Any:
        """What the first rank sent. An exception is raised."""
        values = [None]
        dist.broadcast_object_list(values, 0, self.control)
        if isinstance(values[0], Exception):
            raise values[0]
        return values[0]

    @contextmanager
    def sending_errors(self) -> Iterator[None]:
        """Around the first rank's work, while the others wait to `receive` its result."""
        try:
            yield
        except (T7portError, OSError) as error:
            self.send(error)
            raise


def gpus_for(options: HardwareOptions) -> list[int]:
    """torch's numbers of this machine's GPUs to use. Torch7's count from 1."""
    present = 0 if options.no_cuda else torch.cuda.device_count()
    if present == 0:
        return []
    ids = number_list("gpu_ids", options.gpu_ids, int) if options.gpu_ids else [options.gpu_id]
    if max(ids) > present:
        raise InputError(f"there is no GPU {max(ids)}: this machine has {present}, counted from 1")
    if not options.gpu_ids:
        wanted = present if "LOCAL_RANK" in os.environ else options.n_gpus  # the launcher has chosen how many
        ids = list(range(options.gpu_id, present + 1))[:wanted]
    return [number - 1 for number in ids]


def device_for(options: HardwareOptions) -> torch.device:
    gpus, local_rank = gpus_for(options), int(os.environ.get("LOCAL_RANK", 0))
    if not gpus:
        return torch.device("cpu")
    if len(gpus) == 1 and "SLURM_PROCID" in os.environ:  # SLURM may show each task only its own GPU
        local_rank = 0
    if local_rank >= len(gpus):
        raise InputError(f"more ranks were started on this machine than its {len(gpus)} GPUs")
    return torch.device("cuda", gpus[local_rank])


@contextmanager
def joined(options: HardwareOptions) -> Iterator[Ranks]:
    """Join the ranks that the environment describes, as torchrun sets it."""
    device = device_for(options)
    on_gpu = device.type == "cuda"
    if options.backend == "nccl" and not on_gpu:
        raise InputError("--backend nccl needs GPUs; use gloo")
    if options.backend == "gloo" and on_gpu and options.model_parallel:  # torch would crash
        raise InputError("--model_parallel on GPUs needs --backend nccl")
    if not on_gpu and options.model_parallel and not hasattr(torch.cpu.Stream, "record_event"):  # which FSDP calls
        raise InputError(f"--model_parallel on CPUs needs a newer PyTorch than {torch.__version__}")
    if on_gpu:
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks(device)
        return
    dist.init_process_group(options.backend or ("nccl" if on_gpu else "gloo"), timeout=STEP_TIMEOUT)
    yield Ranks(device, dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo", timeout=CONTROL_TIMEOUT))
    # Not after a failure: with NCCL this waits for the other ranks, which are waiting for this one.
    dist.destroy_process_group()


class Team(NamedTuple):
    """The ranks that this machine starts."""

    local_ranks: int
    node: int = 0
    hosts: Sequence[str] = ("127.0.0.1",)
    port: int = 0  # 0: any that is free


def team_to_start(options: HardwareOptions) -> Team | None:
    """None if this process is a rank already, or the only one."""
    if "WORLD_SIZE" in os.environ:
        return None
    local_ranks = max(len(gpus_for(options)), 1)
    hosts, node = sagemaker.hosts()
    if len(hosts) > 1:
        return Team(local_ranks, node, hosts, int(os.environ.get("MASTER_PORT", sagemaker.PORT)))
    return Team(local_ranks) if local_ranks > 1 else None


def start_team(team: Team, work: Callable[[], None]) -> None:
    """Run `work` in each of the team's ranks. When one fails, the others are ended."""
    if not team.port:
        with socket.create_server((team.hosts[0], 0)) as probe:
            team = team._replace(port=probe.getsockname()[1])
    ranks = torch.multiprocessing.start_processes(_rank_main, (team, work), team.local_ranks, join=False)
    assert ranks is not None
    signals = Signals()
    with signals.catching():
        try:
            while not ranks.join(0.2, grace_period=5):
                if signals.number and ranks.processes[0].is_alive():  # one rank tells the others
                    os.kill(ranks.processes[0].pid, signal.SIGTERM)
                    break
            while not ranks.join(grace_period=60):
                pass
        except torch.multiprocessing.ProcessExitedException as error:
            if signals.number:
                raise Interrupted(signals.number) from None
            raise T7portError(f"a rank stopped ({error}); the same command resumes the run") from None


def _rank_main(local_rank: int, team: Team, work: Callable[[], None]) -> None:
    count = team.local_ranks * len(team.hosts)
    become_rank(
        team.node * team.local_ranks + local_rank, count, local_rank, team.local_ranks, team.hosts[0], team.port
    )
    torch.set_num_threads(max(torch.get_num_threads() // team.local_ranks, 1))
    sys.exit(exit_status(leaving_when_a_rank_fails()(work)))
