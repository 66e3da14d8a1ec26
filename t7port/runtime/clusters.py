"""How a process becomes a rank, and how it leaves when it fails. This module imports no torch."""

import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from t7port.errors import T7portError, exit_status


def become_rank(rank: int, count: int, local_rank: int, local_count: int, address: str, port: int) -> None:
    """Describe this process in the variables that `torchrun` sets, and `torch.distributed` reads."""
    numbers = {
        "RANK": rank,
        "WORLD_SIZE": count,
        "LOCAL_RANK": local_rank,
        "LOCAL_WORLD_SIZE": local_count,
        "MASTER_PORT": port,
    }
    os.environ.update({name: str(number) for name, number in numbers.items()}, MASTER_ADDR=address)


def adopt_slurm_rank() -> None:
    """Make each task of `srun -n N` a rank. A batch script sees SLURM_NTASKS too, but is in no step and runs once."""
    env = os.environ
    step = env.get("SLURM_STEP_ID", env.get("SLURM_STEPID"))
    count = int(env.get("SLURM_STEP_NUM_TASKS", env.get("SLURM_NTASKS", 1) if step else 1))
    if "WORLD_SIZE" in env or count == 1:
        return
    nodes = env.get("SLURM_STEP_NODELIST") or env.get("SLURM_JOB_NODELIST") or env.get("SLURM_NODELIST") or "localhost"
    port = 20000 + (int(env.get("SLURM_JOB_ID", 0)) * 10 + int(step or 0)) % 10000  # jobs may share a node
    become_rank(
        int(env["SLURM_PROCID"]),
        count,
        int(env.get("SLURM_LOCALID", 0)),
        1,  # SLURM gives each task cores of its own
        env.get("MASTER_ADDR", first_host(nodes)),
        int(env.get("MASTER_PORT", port)),
    )


def first_host(nodes: str) -> str:
    """Of a SLURM list such as `gpu[07-09,12],login`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).partition(",")[0]


@contextmanager
def leaving_when_a_rank_fails() -> Iterator[None]:
    """For a process of our own: print the error and exit at once.

    An orderly exit would wait, for as long as NCCL's timeout, for operations that the other ranks never join.
    """
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        distributed = sys.modules.get("torch.distributed")
        if distributed is None or not distributed.is_available() or not distributed.is_initialized():
            raise
        status = 1
        try:
            status = exit_status(lambda error=error: _raise_for_users(error))  # type: ignore[misc]
            with suppress(OSError):
                sys.stdout.flush()
        finally:
            os._exit(status)


def _raise_for_users(error: BaseException) -> None:
    if isinstance(error, T7portError | OSError | KeyboardInterrupt):
        raise error
    traceback.print_exception(error)
    # torch raises the same RuntimeError for a lost connection as for a fault of this rank's.
    raise T7portError("this rank failed, or another rank has stopped; the same command resumes the run")
