"""One network on several ranks: DDP or FSDP, and batch norm over all their clips."""

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from t7port.config.training import HardwareOptions
from t7port.errors import InputError
from t7port.models.layers import BATCH_NORMS, is_plain, scale_and_shift, update_running_statistics
from t7port.models.model import CUSTOM, TORCH7, Model
from t7port.models.surgery import called_modules
from t7port.runtime.ranks import Ranks


def whole(tensor: Any) -> Tensor:
    """A tensor, joined from the ranks if it is sharded."""
    return tensor.detach().full_tensor() if hasattr(tensor, "full_tensor") else tensor.detach()


def laid_out_like(example: Any, values: Tensor) -> Tensor:
    """A copy of `values` with the type, device, memory format and sharding of `example`."""
    if hasattr(example, "device_mesh"):
        from torch.distributed.tensor import distribute_tensor

        return distribute_tensor(values.to(example.dtype, copy=True), example.device_mesh, example.placements)
    return torch.empty_like(example, requires_grad=False).copy_(values.detach())


class Parallel:
    """Runs `network`, which has the layers of `model`, on this rank's clips. Alone, it only calls it."""

    def __init__(self, network: nn.Module, model: Model, ranks: Ranks, options: HardwareOptions) -> None:
        self._network, self._wrapped = network, network
        self._takes_empty_batches = model.kind == TORCH7
        if ranks.count > 1 and options.sync_bn:
            _synchronise_batch_norms(network)
        if ranks.count > 1 and options.model_parallel:
            _shard(network, model, ranks)
        elif ranks.count > 1:
            # Running statistics are sent once an epoch, not at every step. The argument's name depends on the release.
            known = inspect.signature(DistributedDataParallel.__init__).parameters
            settings: Any = {"forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers": False}
            self._wrapped = DistributedDataParallel(network, find_unused_parameters=model.kind == CUSTOM, **settings)
        self._forward: Any = torch.compile(self._wrapped) if options.compile else self._wrapped

    def exchanging_gradients(self, wanted: bool) -> AbstractContextManager[Any]:
        """Around a forward and backward pass."""
        if isinstance(self._wrapped, DistributedDataParallel) and not wanted:
            return self._wrapped.no_sync()
        return nullcontext()

    def forward(self, clips: Tensor) -> Tensor:
        if len(clips) or self._takes_empty_batches:
            return self._forward(clips)
        # A rank without clips must still take part, and few networks accept none. It gets one that counts for nothing.
        with self._ignoring_statistics():
            return self._forward(clips.new_zeros(1, *clips.shape[1:]))[:0]

    @contextmanager
    def _ignoring_statistics(self) -> Iterator[None]:
        def ignore(on: bool) -> None:
            for norm in norms:
                if isinstance(norm, SyncBatchNorm):
                    norm.ignores_own_clips = on
                else:
                    norm.train(not on)

        norms = [m for m in self._network.modules() if isinstance(m, (*BATCH_NORMS, SyncBatchNorm)) and m.training]
        ignore(True)
        try:
            yield
        finally:
            ignore(False)


def _shard(network: nn.Module, model: Model, ranks: Ranks) -> None:
    """Each block that the network calls is gathered by itself; the remaining layers together."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh, called = init_device_mesh(ranks.device.type, (ranks.count,)), called_modules(model)
    for name, block in network.named_children():
        if name in called and any(True for child in block.children() for _ in child.parameters()):
            fully_shard(block, mesh=mesh, reshard_after_forward=True)
    fully_shard(network, mesh=mesh, reshard_after_forward=True)


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.apply(gradient)


class SyncBatchNorm(nn.Module):
    """The class that a batch norm takes on with `--sync_bn`. torch's own refuses the CPU."""

    running_mean: Tensor
    running_var: Tensor
    ignores_own_clips = False

    def forward(self, x: Tensor) -> Tensor:
        dtype, x = x.dtype, x.to(self.running_mean.dtype)
        other_axes, per_channel = [0, *range(2, x.dim())], [1, -1] + [1] * (x.dim() - 2)
        mean, variance = self.running_mean, self.running_var
        if self.training:
            own = x[:0] if self.ignores_own_clips else x
            sums = _SumOverRanks.apply(torch.cat([own.sum(other_axes), x.new_full([1], own.numel() // x.shape[1])]))
            count = sums[-1].detach()
            mean = sums[:-1] / count.clamp(min=1)
            variance = _SumOverRanks.apply((own - mean.view(per_channel)).square().sum(other_axes)) / count.clamp(min=1)
            # One value has no variance, so the running statistics stand in. Deciding that on the device saves a wait.
            mean, variance = mean.where(count > 1, self.running_mean), variance.where(count > 1, self.running_var)
        scale, shift = scale_and_shift(self, mean, variance)
        if self.training:
            update_running_statistics(self, mean, variance, count.where(count > 1, 1e30))
        return torch.addcmul(shift.view(per_channel), x, scale.view(per_channel)).to(dtype)


def _synchronise_batch_norms(network: nn.Module) -> None:
    for name, layer in network.named_modules():
        if isinstance(layer, BATCH_NORMS):
            if not is_plain(layer, *BATCH_NORMS) or layer.running_mean is None:
                raise InputError(f"--sync_bn needs plain batch norms with running statistics, which {name} is not")
            cast(Any, layer).__class__ = SyncBatchNorm
