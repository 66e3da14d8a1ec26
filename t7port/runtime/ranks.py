"""Ranks: starting them, and what they say to each other."""

import json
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

from t7port.config.options import Options
from t7port.config.settings import number_list
from t7port.errors import InputError, Interrupted, T7portError
from t7port.runtime.signals import catching_signals

T = TypeVar("T")
SAGEMAKER_PORT = 29500
PATIENCE = timedelta(hours=1)  # a dead rank is noticed at once; this only bounds one that is stuck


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

    def gather(self, value: T) -> list[T]:
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, self.control)
        return values

    def gather_to_first(self, value: T) -> list[T]:
        values = [value] * self.count
        dist.gather_object(value, values if self.first else None, 0, self.control)
        return values

    def add_up(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(tensor)
        return tensor

    def copy_from_first(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors if self.count > 1 else ():
            dist.broadcast(tensor, 0)

    def from_first(self, work: Callable[[], T]) -> T:
        """Do `work` on the first rank only. All get its result, or its error."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.first:
            try:
                outcome[0] = work()
            except (T7portError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, 0, self.control)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]


def gpus_for(options: Options) -> list[int]:
    """torch's numbers of this machine's GPUs to use. Torch7's count from 1."""
    present = 0 if options.no_cuda else torch.cuda.device_count()
    if present == 0:
        return []
    ids = number_list("gpu_ids", options.gpu_ids, int) if options.gpu_ids else [options.gpu_id]
    if max(ids) > present:
        raise InputError(f"there is no GPU {max(ids)}: this machine has {present}, counted from 1")
    if not options.gpu_ids:
        wanted = present if "LOCAL_RANK" in os.environ else options.n_gpus  # torchrun has chosen how many
        ids = list(range(options.gpu_id, present + 1))[:wanted]
    return [number - 1 for number in ids]


@contextmanager
def joined(options: Options) -> Iterator[Ranks]:
    """Join the ranks that the environment describes, as torchrun sets it."""
    gpus, local = gpus_for(options), int(os.environ.get("LOCAL_RANK", 0))
    if gpus and local >= len(gpus):
        raise InputError(f"more ranks were started on this machine than its {len(gpus)} GPUs")
    if options.backend == "nccl" and not gpus:
        raise InputError("--backend nccl needs GPUs; use gloo")
    if options.backend == "gloo" and gpus and options.model_parallel:  # torch would crash
        raise InputError("--model_parallel on GPUs needs --backend nccl")
    device = torch.device("cuda", gpus[local]) if gpus else torch.device("cpu")
    if gpus:
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks(device)
        return
    dist.init_process_group(options.backend or ("nccl" if gpus else "gloo"), timeout=PATIENCE)
    try:
        yield Ranks(device, dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo", timeout=PATIENCE))
    except RuntimeError as error:
        if any(words in str(error) for words in ("Connection closed", "Connection reset", "Broken pipe")):
            raise T7portError("another rank has stopped; the same command resumes the run") from None
        raise
    finally:
        dist.destroy_process_group()


class Team(NamedTuple):
    """The ranks that this machine starts."""

    local_ranks: int
    node: int = 0
    hosts: Sequence[str] = ("127.0.0.1",)
    port: int = 0  # 0: any that is free


def team_to_start(options: Options) -> Team | None:
    """None if this process is a rank already, or the only one."""
    if "WORLD_SIZE" in os.environ:
        return None
    local_ranks = max(len(gpus_for(options)), 1)
    try:
        hosts = sorted(json.loads(os.environ.get("SM_HOSTS", "[]")))
        node = hosts.index(os.environ.get("SM_CURRENT_HOST")) if len(hosts) > 1 else 0
    except (ValueError, TypeError):
        raise InputError("SM_HOSTS must be a JSON list of names that includes SM_CURRENT_HOST") from None
    if len(hosts) > 1 and not options.debug:
        return Team(local_ranks, node, hosts, int(os.environ.get("MASTER_PORT", SAGEMAKER_PORT)))
    return Team(local_ranks) if local_ranks > 1 else None


def start(team: Team, work: Callable[[Options], None], options: Options) -> None:
    """Run `work` in each of the team's ranks. When one fails, the others are ended."""
    if not team.port:
        with socket.create_server((team.hosts[0], 0)) as probe:
            team = team._replace(port=probe.getsockname()[1])
    arguments = (team, work, options)
    ranks = torch.multiprocessing.start_processes(_rank_main, arguments, team.local_ranks, join=False)
    assert ranks is not None
    with catching_signals() as signals:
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


def _rank_main(local: int, team: Team, work: Callable[[Options], None], options: Options) -> None:
    from t7port.cli import exit_status

    os.environ.update(
        MASTER_ADDR=team.hosts[0],
        MASTER_PORT=str(team.port),
        WORLD_SIZE=str(team.local_ranks * len(team.hosts)),
        RANK=str(team.node * team.local_ranks + local),
        LOCAL_RANK=str(local),
    )
    torch.set_num_threads(max(torch.get_num_threads() // team.local_ranks, 1))
    sys.exit(exit_status(lambda: work(options)))
